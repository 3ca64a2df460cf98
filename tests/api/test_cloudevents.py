"""Triggers as the official CloudEvents SDK encodes them. It has no binding for NATS, so these are its messages for HTTP."""

import asyncio
import json
from uuid import uuid4

import nats
import pytest
from api import soon
from cloudevents.core.bindings.http import HTTPMessage, to_binary, to_structured
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

WORKFLOW = "triggered"
ORDER = {"order_id": "Ä-7 🦉", "amount": 20.5, "lines": [{"sku": "boots", "gift": None}]}
in_both_modes = pytest.mark.parametrize("encode", [to_structured, to_binary])


@pytest.fixture(scope="module", autouse=True)
def deployed(fleet):
    step = {"step_id": "only", "step_type": "deterministic", "transform": "set", "settings": {"fields": {"a": "1"}}}
    contract = {"workflow_id": WORKFLOW, "execution_pattern": {"primary": "sequential", "steps": [step]}}
    fleet.api.post("/v1/workflows", contract, draft="true")


def new_event(data=ORDER, **attributes):
    # In binary mode, the SDK escapes most of this correlation id.
    own = {"type": "refund.requested", "source": "/shop", "correlationid": f'ticket "ü" 100% {uuid4()}'}
    return CloudEvent(own | attributes, data)


def announced(fleet, message, subject, is_awaited):
    """Publishes a trigger, and returns the data of the first event on the subject that is awaited."""

    async def exchange():
        async with await nats.connect(fleet.nats_url) as client, asyncio.timeout(60):
            events = await client.subscribe(subject)
            await client.jetstream().publish(f"os.trigger.{WORKFLOW}", message.body, headers=message.headers, timeout=30)
            async for event in events.messages:
                data = json.loads(event.data)["data"]
                if is_awaited(data):
                    return data

    return asyncio.run(exchange())


def check_starts_a_run(fleet, message, correlation_id, expected_input):
    outcome = announced(fleet, message, "os.outcome.*", lambda data: data["source"]["id"] == WORKFLOW)
    run = fleet.api.get(f"/v1/runs/{outcome['run_id']}")
    assert (outcome["status"], run["correlation_id"], run["input"]) == ("success", correlation_id, expected_input)
    return outcome


def refusal_of(fleet, message):
    event = announced(fleet, message, "os.dlq.>", lambda data: data["workflow_id"] == WORKFLOW)

    def listed():
        letters = fleet.api.get("/v1/dead-letters", workflow_id=WORKFLOW)["dead_letters"]
        return [letter for letter in letters if letter["id"] == event["id"]]

    (letter,) = soon(listed, "the letter")
    assert letter["kind"] == "trigger"
    return letter["errors"][0]["message"]


def with_attribute(message, name, value):
    """The SDK makes no invalid event, so a valid one is changed afterwards. `None` removes the attribute."""

    def changed(fields, key):
        assert key in fields
        return {known: it for known, it in (fields | {key: value}).items() if it is not None}

    if "ce-id" in message.headers:
        return HTTPMessage(changed(message.headers, f"ce-{name}"), message.body)
    return HTTPMessage(message.headers, json.dumps(changed(json.loads(message.body), name)).encode())


@in_both_modes
@pytest.mark.parametrize("content_type", [None, "application/json", "application/vnd.shop+json"])
def test_an_events_data_is_its_runs_input(fleet, encode, content_type):
    event = new_event(datacontenttype=content_type) if content_type else new_event()
    outcome = check_starts_a_run(fleet, encode(event, JSONFormat()), event.get_extension("correlationid"), ORDER)
    assert outcome["causation_id"] == event.get_id()


@in_both_modes
def test_data_that_is_given_as_bytes_is_read_too(fleet, encode):
    event = new_event(json.dumps(ORDER, ensure_ascii=False).encode(), datacontenttype="application/json")
    check_starts_a_run(fleet, encode(event, JSONFormat()), event.get_extension("correlationid"), ORDER)


def test_a_structured_events_content_type_may_have_a_charset(fleet):
    class WithCharset(JSONFormat):
        def get_content_type(self):
            return "application/cloudevents+json; charset=utf-8"

    event = new_event(datacontenttype="application/vnd.shop+json")
    message = to_structured(event, WithCharset())
    assert message.headers == {"content-type": "application/cloudevents+json; charset=utf-8"}
    check_starts_a_run(fleet, message, event.get_extension("correlationid"), ORDER)


@in_both_modes
@pytest.mark.parametrize(("attribute", "value"), [("type", None), ("specversion", "9.9")])
def test_an_invalid_event_is_a_dead_letter_that_names_the_attribute(fleet, encode, attribute, value):
    message = with_attribute(encode(new_event(), JSONFormat()), attribute, value)
    name = f"ce-{attribute}" if encode is to_binary else attribute
    assert f"`{name}`" in refusal_of(fleet, message)


def test_the_correlation_id_of_bare_json_is_its_runs_over_nats(fleet):
    order = ORDER | {"correlationId": "over-nats"}
    check_starts_a_run(fleet, HTTPMessage({}, json.dumps(order).encode()), "over-nats", order)


def test_the_correlation_id_of_bare_json_is_its_runs_over_http(fleet):
    order = ORDER | {"correlationId": "over-http"}
    outcome = fleet.api.post(f"/v1/workflows/{WORKFLOW}/runs", order, wait="true", timeout=60)
    assert (outcome["status"], outcome["correlation_id"]) == ("success", "over-http")
