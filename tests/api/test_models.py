"""Streams and transcripts against the OpenAPI document."""

from api import GOOD_ORDER
from document import check
from fleet import Fleet


def test_the_events_of_a_stream_conform(fleet: Fleet) -> None:
    started = list(fleet.api.events("POST", "/v1/workflows/refund/runs?stream=true", json=GOOD_ORDER))
    run = started[0].data["run_id"]
    repeated = list(fleet.api.events("GET", f"/v1/runs/{run}/stream"))
    for first, *changes, last in (started, repeated):
        assert (first.name, first.data, last.name) == ("run", {"run_id": run}, "outcome")
        check("Outcome", last.data)
        assert {change.name for change in changes} == {"reset", "delta", "end"}
        for change in changes:
            assert check("TextEvent", change.data)["type"] == change.name


def test_the_calls_of_a_transcript_conform(fleet: Fleet) -> None:
    run = fleet.api.ended("refund", "success")
    calls = fleet.api.get(f"/v1/runs/{run}/transcript")["calls"]
    assert [call["call"] for call in calls if call["step"] == "assess"] == ["agent-1", "agent-2"]
    for call in calls:
        check("ModelCall", call)
        assert {"cached_input_tokens", "cache_write_tokens", "reasoning_tokens"} <= set(call["usage"])
