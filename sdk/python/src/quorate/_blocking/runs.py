# Generated from _async/runs.py by `sdk/check --write-types`.
"""Looking at runs, following them, and ending or redoing them."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime, timezone
from typing import Any, Literal, cast

import httpx

from .._http import pairs, route
from .._types import (
    Graph,
    Happening,
    History,
    ModelCall,
    OutcomeEvent,
    Promotion,
    RecordedCase,
    Run,
    RunSteps,
    RunSummary,
    State,
    Status,
    StepDetail,
    StepState,
    Trace,
)
from .streams import Reader, TextStream, open_text_stream
from .transport import Transport


class Runs(Transport):
    def runs(
        self,
        *,
        workflow_id: str | None = None,
        status: State | None = None,
        version: str | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: str | None = None,
        until: str | None = None,
        awaits_review: bool = False,
    ) -> Iterator[RunSummary]:
        """The runs that match, newest first. `since` and `until` are a time, a date, or how long ago, such as `2h`.

        With `awaits_review`, only those that were sampled for review and have none.
        """
        query = {
            "workflow_id": workflow_id,
            "status": status,
            "version": version,
            "correlation_id": correlation_id,
            "label": pairs(labels),
            "since": since,
            "until": until,
            # An earlier gateway would refuse `awaits_review=false`.
            "awaits_review": awaits_review or None,
        }
        return self._pages(route("/runs"), "runs", query)

    def get(self, run_id: str, *, timeline: int | None = None, timeline_offset: int | None = None) -> Run:
        """A run's timeline, and its outcome or what it waits for.

        With `timeline`, it has only so many entries: the last, or those from `timeline_offset` on.
        """
        query = {"format": "quorate", "timeline": timeline, "timeline_offset": timeline_offset}
        return cast(Run, self._get(route("/runs/{}", run_id), query))

    def graph(self, run_id: str) -> Graph:
        """The graph of a run's plan."""
        return cast(Graph, self._get(route("/runs/{}/graph", run_id)))

    def steps(
        self,
        run_id: str,
        *,
        step_id: str | None = None,
        state: StepState | None = None,
        search: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
    ) -> RunSteps:
        """The steps and barriers that a run has reached, without inputs and outputs. The options choose among steps."""
        query = {"step_id": step_id, "state": state, "search": search, "offset": offset, "limit": limit}
        return cast(RunSteps, self._get(route("/runs/{}/steps", run_id), query))

    def step(self, run_id: str, step: str) -> StepDetail:
        """One step, with its input and output. `step` is its id, then its round or item, as in `draft@2`."""
        return cast(StepDetail, self._get(route("/runs/{}/steps/{}", run_id, step)))

    def trace(self, run_id: str) -> Trace:
        """A run's times, counts and codes, with no input, output or message."""
        return cast(Trace, self._get(route("/runs/{}/trace", run_id), {"format": "quorate"}))

    def transcript(self, run_id: str, *, step: str | None = None) -> Iterator[ModelCall]:
        """A run's calls to models, oldest first. There are none if its contract keeps no transcripts."""
        return self._pages(route("/runs/{}/transcript", run_id), "calls", {"step": step})

    def conversation_of(self, run_id: str) -> History:
        """The whole conversation that a run is a turn of, whoever its visitor is."""
        return cast(History, self._get(route("/runs/{}/conversation", run_id)))

    def families(self, run_id: str) -> dict[str, dict[str, Any] | None]:
        """The figures of each family in the contract's `requires_observability_families`, once it has any."""
        return cast(dict[str, Any], self._get(route("/runs/{}/families", run_id)))

    def as_case(self, run_id: str) -> RecordedCase:
        """An ended run as a test case that expects its status and result."""
        return cast(RecordedCase, self._get(route("/runs/{}/case", run_id)))

    def promote(self, run_id: str, *, workflow_id: str | None = None) -> Promotion:
        """A contract that repeats the plan or the tool calls of a successful run. Nothing is deployed."""
        path = route("/runs/{}/promote", run_id)
        return cast(Promotion, self._change("POST", path, {"workflow_id": workflow_id}, may_repeat=True))

    def cancel(self, run_id: str, *, reason: str | None = None) -> State:
        """Ends a run. It returns `cancelled`, or `open` while its writes are undone, or how it had ended before."""
        reply = self._change("POST", route("/runs/{}/cancel", run_id), {"reason": reason}, may_repeat=True)
        return cast(State, reply["status"])

    def rerun(
        self, run_id: str, step: str, *, input: object = None, version: str | None = None, dry_run: bool = False
    ) -> str:
        """Redoes a step of an ended run, and what follows it, and returns the new run's id. A repeat starts nothing."""
        fields = {"from": step, "input": input, "version": version, "dry_run": dry_run}
        reply = self._change("POST", route("/runs/{}/rerun", run_id), fields, may_repeat=True)
        return cast(str, reply["run_id"])

    def stream(self, run_id: str, *, visitor: str | None = None) -> TextStream:
        """The text of a run's streaming steps, from its start until the run has ended."""
        return open_text_stream(self, self._request("GET", route("/runs/{}/stream", run_id), visitor=visitor))

    def events(self, run_id: str) -> Generator[Happening, None, None]:
        """Each entry of a run's timeline, from its start until the run has ended."""

        def request(last_id: str | None) -> httpx.Request:
            return self._request("GET", route("/runs/{}/events", run_id), headers={"Last-Event-ID": last_id})

        with closing(Reader(self, request)) as reader:
            for event in reader:
                if event.event == "outcome":
                    return
                if event.event == "timeline":
                    yield event.json()

    def outcomes(
        self,
        *,
        workflow_id: str | None = None,
        status: Status | None = None,
        source: Literal["agent", "workflow"] | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: str | None = None,
    ) -> Generator[OutcomeEvent, None, None]:
        """Outcomes without end, from this call or from `since`. One may come twice, under one `outcome_id`."""
        query = {"workflow_id": workflow_id, "status": status, "source": source, "correlation_id": correlation_id}
        # The gateway's own "now" would move with each connection that is made before the first event.
        return self._outcomes(query | {"label": pairs(labels)}, since or datetime.now(timezone.utc).isoformat())

    def _outcomes(self, query: dict[str, Any], since: str) -> Generator[OutcomeEvent, None, None]:
        def request(last_id: str | None) -> httpx.Request:
            start = {"since": None if last_id else since}
            return self._request("GET", route("/events"), query | start, headers={"Last-Event-ID": last_id})

        with closing(Reader(self, request)) as reader:
            for event in reader:
                if event.event == "outcome":
                    yield event.json()
