"""Real events against docs/asyncapi.yaml."""

import asyncio
import json
import re
from pathlib import Path

import jsonschema_rs
import nats
import yaml
from api import GOOD_ORDER, soon
from document import closed

DOCUMENT = yaml.safe_load((Path(__file__).parents[2] / "docs/asyncapi.yaml").read_text())
STORAGE = ("os.state.", "os.registry.", "os.refused.", "os.data-key.", "os.action")
OWN_SUBJECTS = {"shop.refund.assessed", "response_finalized"}


def resolved(value):
    if isinstance(value, list):
        return [resolved(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        target = DOCUMENT
        for name in value["$ref"].split("/")[1:]:
            target = target[name]
        return resolved(target)
    return {name: resolved(item) for name, item in value.items()}


def faults(schema, value):
    validator = jsonschema_rs.Draft7Validator(closed(schema), validate_formats=True)
    return [f"{fault.instance_path}: {fault.message}" for fault in validator.iter_errors(value)]


CHANNELS = resolved(DOCUMENT["channels"])
SENT = {it["channel"]["$ref"].split("/")[-1] for it in DOCUMENT["operations"].values() if it["action"] == "send"}


def channel_of(subject):
    for name, channel in CHANNELS.items():
        choices = {key: "|".join(it.get("enum", [".+"])) for key, it in channel.get("parameters", {}).items()}
        address = (channel["address"] or "").replace(".", r"\.").replace("{", "({").replace("}", "})")
        if re.fullmatch(address.format(**choices), subject):
            return name
    return "emitted" if subject in OWN_SUBJECTS else None


def act(fleet):
    api = fleet.api
    api.ended("refund", "blocked", amount=9000)
    api.dead_letter()
    api.post(f"/v1/approvals/{api.approval()[1]}/approve")
    rejected, approval = api.approval()
    api.post(f"/v1/approvals/{approval}/reject", {"reason": "It is too much."})
    assert api.get(f"/v1/runs/{rejected}/outcome", wait="true", timeout=60)["status"] == "escalated"
    api.post(f"/v1/effects/{api.effect()[1]}/done")
    api.post(f"/v1/runs/{api.job()[0]}/cancel")
    api.post(f"/v1/questions/{api.question()[1]}/answer", {"data": 42})
    api.post(f"/v1/questions/{api.question()[1]}/decline")
    api.waiting("credit", "approval", order_id="missing")
    api.post("/v1/workflows/payout/runs", GOOD_ORDER | {"amount": 300}, label="tenant=acme")
    _, approval = api.waiting("credit", "approval", amount=300)
    fleet.clerk.post(f"/v1/approvals/{approval}/approve", {"data": {"amount": 250}})
    (fleet.folder / "batch.json").write_text(json.dumps([GOOD_ORDER, GOOD_ORDER | {"amount": 30}]))
    fleet.command("trigger", "payout", "--input", "batch.json")
    pattern = {"primary": "sequential", "steps": [{"step_type": "agent-driven", "agent_role": "a"}]}
    tried = {"workflow_id": "tried", "agent_roles": ["a"], "execution_pattern": pattern}
    api.post("/v1/workflows", tried | {"version": "1.0.0"}, draft="true")
    api.post("/v1/workflows", tried | {"version": "1.1.0"}, draft="true", canary=10)
    api.post("/v1/workflows/tried/rollback")


async def heard(fleet):
    client, messages = await nats.connect(fleet.nats_url), []

    async def hear(message):
        messages.append(message)

    def is_complete():
        events = [json.loads(it.data)["data"] for it in messages if it.subject.startswith(("os.outcome.", "os.dlq."))]
        ended = {it["correlation_id"] for it in events if it["status"] == "success" and "result" in it}
        is_refused = any(it.get("kind") == "trigger" for it in events)
        waits = [json.loads(it.data)["data"] for it in messages if it.subject == "os.approval.requested"]
        has_all_waits = all(any(field in it for it in waits) for field in ("is_hold", "correction", "labels"))
        return is_refused and has_all_waits and {"ticket-7", "ticket-8", "ticket-9"} <= ended and SENT <= channels()

    def channels():
        return {channel_of(it.subject) for it in messages}

    for subject in ("os.>", *OWN_SUBJECTS):
        await client.subscribe(subject, cb=hear)
    for form in CHANNELS["triggers"]["messages"].values():
        for example in form["examples"]:
            assert not faults(form["payload"], example["payload"])
            assert not faults(form.get("headers", {}), example.get("headers", {}))
            body = json.dumps(example["payload"]).encode()
            await client.jetstream().publish("os.trigger.refund", body, headers=example.get("headers"), timeout=30)
    await client.jetstream().publish("os.trigger.refund", b"not JSON", timeout=30)
    try:
        await asyncio.to_thread(act, fleet)
        await asyncio.to_thread(soon, is_complete, "the examples' outcomes, and an event on every channel")
    finally:
        await client.close()
    return messages


def test_every_subject_is_described_and_every_event_conforms(fleet):
    fields = set()
    for message in asyncio.run(heard(fleet)):
        name = channel_of(message.subject)
        assert name or message.subject.startswith(STORAGE), f"no channel has {message.subject}"
        if name in SENT:
            (form,) = CHANNELS[name]["messages"].values()
            assert message.headers["Content-Type"] == DOCUMENT["defaultContentType"]
            event = json.loads(message.data)
            assert not faults(form["payload"], event), message.subject
            if message.subject.startswith(("os.approval.", "os.question.")):
                fields |= set(event["data"])
    assert fields == set(DOCUMENT["components"]["schemas"]["Wait"]["properties"])
