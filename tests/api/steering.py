"""Hooks that lead Schemathesis past the 404s and the signatures, and count what it was answered."""

import atexit
import json
import os
import random
from collections import Counter, defaultdict
from functools import cache
from itertools import count
from pathlib import Path

import schemathesis
from api import GOOD_ORDER, Api, bundle, signature, spare

api = Api(os.environ["API_URL"], os.environ["API_KEY"])
dice, patches = random.Random(os.environ["API_SEED"]), count(1)
statuses = defaultdict(Counter)
atexit.register(lambda: Path(os.environ["API_STATUSES"]).write_text(json.dumps(statuses)))

NEEDED = {it.stem for it in (Path(__file__).parent / "contracts").iterdir()} | {"greet", "gated", "bound"}
DISRUPTIVE = {"pause", "rollBack", "setAlias", "arcflowPublish"}
WAITING = {"startRun", "getOutcome", "arcflowRun", "arcflowApprove"}


@cache
def turn():
    return api.say("fuzzed", "Hello")["run_id"]


@cache
def runs():
    """Each with a step that it has reached. The first has succeeded."""
    return [
        (api.ended("refund", "success"), "assess"),
        (api.dead_letter(), "send"),
        (api.approval()[0], "send"),
        (api.effect()[0], "send"),
        (api.job()[0], "job"),
        (api.question()[0], "size"),
        (turn(), "answer"),
        (api.arcflow("greet", "Completed"), "answer"),
        (api.arcflow("gated", "Interrupted"), "answer"),
    ]


def with_a_version_to_leave():
    api.post("/v1/workflows", spare(f"1.0.{next(patches)}"), draft="true")
    return {"workflow_id": "spare"}


def with_a_setting_to_unset():
    api.call("PUT", "/v1/settings/models.spare.max_concurrency", data=json.dumps({"value": "1"}))
    return {"name": "models.spare.max_concurrency"}


# Most of these operations use up what they act on, so each gets its own, and then another.
MAKERS = {
    "approve": lambda: {"id": api.approval()[1]},
    "reject": lambda: {"id": api.approval()[1]},
    "getApproval": lambda: {"id": api.waiting("credit", "approval", amount=300)[1]},
    "getQuestion": lambda: {"id": api.question()[1]},
    "answer": lambda: {"id": api.question()[1]},
    "decline": lambda: {"id": api.question()[1]},
    "getEffect": lambda: {"id": api.effect()[1]},
    "getConversationOfRun": lambda: {"run_id": turn()},
    "effectDone": lambda: {"id": api.effect()[1]},
    "effectNotDone": lambda: {"id": api.effect()[1]},
    "callback": lambda: {"id": api.job()[1]},
    "cancelRun": lambda: {"run_id": api.approval()[0]},
    "dropDeadLetter": lambda: {"id": api.dead_letter()},
    "replayDeadLetter": lambda: {"id": api.dead_letter()},
    "arcflowApprove": lambda: {"run_id": api.arcflow("gated", "Interrupted"), "approval_key": "check"},
    "arcflowExternal": lambda: {"run_id": api.arcflow("bound", "Interrupted"), "binding_id": "job"},
    "rollBack": with_a_version_to_leave,
    "rerun": lambda: {"run_id": runs()[0][0]},
    "revokeKey": lambda: {"id": api.post("/v1/keys", BODIES["createKey"])["id"]},
    "setSetting": lambda: {"name": "audit_retention"},
    "unsetSetting": with_a_setting_to_unset,
}
made = {}

WORKFLOWS = {"webhook": "payout", "arcflowGetVersion": "greet", "arcflowResolve": "greet", "arcflowPublish": "anew"}
WORKFLOWS |= dict.fromkeys(["pause", "resume", "setAlias"], "spare")
WORKFLOWS |= dict.fromkeys(["getConversation", "runAgUi"], "support")
CAP = {"of": "tenant", "name": "nobody", "per": "day"}
BODIES = {
    "deploy": spare("1.0.0"),
    "startRun": GOOD_ORDER,
    "webhook": GOOD_ORDER,
    "answer": {"data": 42},
    "actOnDeadLetters": {"action": "close", "ids": ["none"]},
    "runAgUi": {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hello"}]},
    "mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "rerun": {"from": "assess"},
    "createKey": {"owner": "fuzzed", "scopes": ["read"]},
    "setCap": {**CAP, "cap": 1000},
    "setSetting": {"value": "90days"},
    "erase": {"labels": {"subject": "nobody"}, "confirm": True},
    "giveFeedback": {"rating": "good"},
    "review": {"rating": "bad", "comment": "It is too long."},
    "forget": {"namespace": "nobody"},
    "setAlias": {"version": "1.0.0"},
    "arcflowPublish": bundle("anew"),
    "arcflowRun": {"workflow_ref": {"name": "greet", "version": "1.0.0"}, "input": "Hello"},
    "arcflowApprove": {"approved": True},
    "arcflowExternal": {"binding_id": "job", "status": "success"},
}
QUERIES = {"deploy": {"draft": "true"}, "arcflowResolve": {"range": "1"}, "startRun": {"wait": "true"}, "unsetCap": CAP}
# Texts that the document leaves free and the gateway does not, so that random ones seldom pass.
TEXTS = {"since": "1h", "until": "2100-01-01", "after": "1", "version": "1.0.0", "range": "1", "Last-Event-ID": "1"}
TEXTS |= {"by": "operator", "digest": "", "workflow_id": "payout"}


def real_ids(operation, is_first):
    if operation in MAKERS:
        if operation not in made:
            made[operation] = MAKERS[operation]()
        return made[operation]
    run, step = runs()[0] if is_first else dice.choice(runs())
    ids = {"run_id": run, "step": step, "id": runs()[1][0], "version": "1.0.0", "alias": "stable"}
    return ids | {"conversation_id": "fuzzed", "workflow_id": WORKFLOWS.get(operation, "refund")}


def operation_of(case):
    """None if the case tries a method that the operation does not have."""
    is_own = case.method.lower() == case.operation.method.lower()
    return case.operation.definition.raw["operationId"] if is_own else None


def sign(case, operation):
    if not isinstance(case.body, bytes):
        case.body = json.dumps(case.body, default=lambda _: None).encode()
    case.media_type = "application/json"
    signed = f"{case.path_parameters['id']}.".encode() + case.body if operation == "callback" else case.body
    case.headers["X-ArcFlow-Signature" if operation == "arcflowExternal" else "Quorate-Signature"] = signature(signed)


def cut_short(response, **_):
    """A stream may never end, so it is read only until it pauses."""
    if response.headers.get("Content-Type") == "text/event-stream":
        response.raw.connection.sock.settimeout(0.05)


@schemathesis.hook
def before_call(context, case, kwargs):
    kwargs["hooks"] = {"response": cut_short}
    operation = operation_of(case)
    if operation is None:
        return
    # An operation's first request is a sound one throughout. Later ones keep most of what was generated.
    is_first = not statuses[operation]
    if is_first:
        case.query, case.headers = dict(QUERIES.get(operation, {})), {}
    for part in (case.query, case.headers, case.body):
        for name, text in TEXTS.items():
            if hasattr(part, "get") and isinstance(part.get(name), str) and dice.random() < 0.6:
                part[name] = text
    if case.operation.body and (is_first or (operation in BODIES and dice.random() < 0.3)):
        case.body, case.media_type = BODIES.get(operation, {}), "application/json"
    if case.path_parameters and (is_first or dice.random() < 0.7):
        ids = real_ids(operation, is_first)
        case.path_parameters = {name: ids[name] for name in case.path_parameters}
        if operation in ("callback", "webhook", "arcflowExternal"):
            sign(case, operation)
    if operation == "unsetCap" and is_first:
        api.call("PUT", "/v1/caps", data=json.dumps(BODIES["setCap"]))
    if operation == "mcp":
        case.headers["Accept"] = "application/json, text/event-stream"
    if operation in DISRUPTIVE and str(case.path_parameters["workflow_id"]) in NEEDED:
        case.path_parameters["workflow_id"] = "spare"
    # A timeout that will be refused is left as it is. A stream takes none, and `cut_short` ends it.
    timeout = str(case.query.get("timeout", 300))
    is_stream = operation == "startRun" and str(case.query.get("stream")).lower() == "true"
    if operation in WAITING and not is_stream and timeout.isdecimal() and 1 < int(timeout) <= 3600:
        case.query["timeout"] = 1


@schemathesis.hook
def after_call(context, case, response):
    operation = operation_of(case)
    statuses[operation or "other methods"][response.status_code] += 1
    if operation == "pauseAll":
        api.post("/v1/fleet/resume", {})
    is_used_up = response.status_code < 300 or response.status_code in (404, 409)
    # Some are kept, for the refusals that only a second try meets.
    if is_used_up and case.path_parameters == made.get(operation) and dice.random() < 0.3:
        del made[operation]
