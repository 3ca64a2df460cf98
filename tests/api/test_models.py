"""Streams and transcripts against openapi.yaml. Schemathesis reads no events, and lets undescribed fields pass."""

import json
from pathlib import Path

import jsonschema_rs
import yaml
from api import GOOD_ORDER
from fleet import Fleet
from requests import Response

COMPONENTS = yaml.safe_load((Path(__file__).parents[2] / "services/gateway/openapi.yaml").read_text())["components"]


def check(name: str, value: object) -> None:
    """The document lets objects gain fields, but it must describe those that they have now."""
    schemas = dict(COMPONENTS["schemas"])
    for closed in ("TextReset", "TextDelta", "TextEnd", "ModelCall", "ModelMessage", "Usage"):
        schemas[closed] = schemas[closed] | {"additionalProperties": False}
    schema = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": schemas}}
    jsonschema_rs.Draft202012Validator(schema).validate(value)


def events(response: Response) -> list[tuple[str, dict]]:
    blocks = [block.split("\n") for block in response.content.decode().split("\n\n") if block.startswith("event: ")]
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in blocks]


def test_the_events_of_a_stream_conform(fleet: Fleet) -> None:
    started = events(fleet.api.call("POST", "/v1/workflows/refund/runs?stream=true", json=GOOD_ORDER))
    run = started[0][1]["run_id"]
    repeated = events(fleet.api.call("GET", f"/v1/runs/{run}/stream"))
    for first, *changes, (last, outcome) in (started, repeated):
        assert (first, last) == (("run", {"run_id": run}), "outcome")
        check("Outcome", outcome)
        assert {name for name, _ in changes} == {"reset", "delta", "end"}
        for name, change in changes:
            assert change["type"] == name
            check("TextEvent", change)


def test_the_calls_of_a_transcript_conform(fleet: Fleet) -> None:
    run = fleet.api.ended("refund", "success")
    calls = fleet.api.get(f"/v1/runs/{run}/transcript")["calls"]
    assert [call["call"] for call in calls if call["step"] == "assess"] == ["agent-1", "agent-2"]
    for call in calls:
        check("ModelCall", call)
        assert {"cached_input_tokens", "cache_write_tokens", "reasoning_tokens"} <= set(call["usage"])
