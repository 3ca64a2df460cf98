"""A client of the gateway that puts runs into the states which the tests need."""

import hmac
import time

import requests

SIGNING_SECRET = "a secret of the tests"
GOOD_ORDER = {"order_id": "A-1", "amount": 20}


def signature(signed: bytes) -> str:
    return "sha256=" + hmac.new(SIGNING_SECRET.encode(), signed, "sha256").hexdigest()


def soon(look, what):
    deadline = time.monotonic() + 60
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not come")
        time.sleep(0.04)
    return found


def bundle(name, step=None, **workflow):
    """An ArcFlow workflow of one step."""
    steps = [{"id": "answer", "agent_id": "writer", "order": 1, **(step or {})}]
    return {
        "workflow": {"id": name, "name": name, "steps": steps, **workflow},
        "agents": [{"id": "writer", "name": "writer", "role": "writer", "instructions": "Answer."}],
    }


def spare(version):
    """A contract that nothing depends on, so that it may be paused and rolled back."""
    step = {"step_id": "only", "step_type": "deterministic", "transform": "set", "settings": {"fields": {"a": "1"}}}
    return {"workflow_id": "spare", "version": version, "execution_pattern": {"primary": "sequential", "steps": [step]}}


class Api:
    def __init__(self, url, key):
        self.url, self.key, self.session = url, key, requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {key}"

    def call(self, method, path, **arguments):
        response = self.session.request(method, self.url + path, timeout=90, **arguments)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response

    def get(self, path, **query):
        return self.call("GET", path, params=query).json()

    def post(self, path, body=None, **query):
        return self.call("POST", path, json=body, params=query).json()

    def ended(self, workflow, status, **order):
        outcome = self.post(f"/v1/workflows/{workflow}/runs", GOOD_ORDER | order, wait="true", timeout=60)
        assert outcome.get("status") == status, outcome
        return outcome["run_id"]

    def waiting(self, workflow, state, **order):
        """The ids of a new run and of what it waits for."""
        run = self.post(f"/v1/workflows/{workflow}/runs", GOOD_ORDER | order)["run_id"]
        waits = soon(lambda: [it for it in self.get(f"/v1/runs/{run}")["waiting_for"] if it["state"] == state], state)
        return run, waits[0]["detail"]

    def approval(self):
        return self.waiting("payout", "approval", amount=300)

    def effect(self):
        return self.waiting("payout", "effect", order_id="doubtful")

    def job(self):
        return self.waiting("transcribe", "callback")

    def dead_letter(self):
        run = self.ended("payout", "failure", order_id="missing")
        return soon(lambda: self.session.get(f"{self.url}/v1/dead-letters/{run}", timeout=90).ok and run, "a letter")

    def arcflow(self, name, status):
        run = self.post("/v1/runs", {"workflow_ref": {"name": name, "version": "1.0.0"}, "input": "Hello"}, timeout=60)
        assert run["status"] == status, run
        return run["run_id"]
