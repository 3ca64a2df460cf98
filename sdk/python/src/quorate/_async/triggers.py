"""Starting runs, and waiting for them."""

import math
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any, cast

import httpx

from .._errors import QuorateError
from .._http import body_of, deadline_in, pairs, route
from .._json import encode
from .._replies import Reply
from .._types import History, Outcome, Priority, QuestionItem
from .native import resolve
from .streams import AsyncTextStream, open_text_stream
from .waits import AsyncWaits

# Proxies commonly drop a request that has been silent for 30 seconds.
_POLL_SECONDS = 25
# What a late answer meets.
_CLOSED_CODES = ("ALREADY_DECIDED", "EXPIRED", "NO_LONGER_WAITING")


class AsyncTriggers(AsyncWaits):
    async def start(
        self,
        workflow_id: str,
        input: object = None,
        *,
        key: str | None = None,
        visitor: str | None = None,
        version: str | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
        traceparent: str | None = None,
    ) -> str:
        """Starts a run, and returns its id. One `key` makes one run."""
        query = {"version": version, "correlation_id": correlation_id, "label": pairs(labels), "priority": priority}
        request = self._trigger(workflow_id, input, key, visitor, traceparent, query)
        return cast(str, body_of(await self._send(request, may_repeat=True))["run_id"])

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Outcome:
        """Waits until a run has ended, however it does. After `timeout` seconds, the run goes on without the caller."""
        request = self._request("GET", route("/runs/{}/outcome", run_id))
        reply = await self._poll(request, deadline_in(timeout), run_id)
        return cast(Outcome, reply["outcome"])

    async def run(
        self,
        workflow_id: str,
        input: object = None,
        *,
        key: str | None = None,
        visitor: str | None = None,
        version: str | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
        traceparent: str | None = None,
        timeout: float | None = None,
        on_question: Callable[[QuestionItem], object] | None = None,
    ) -> Outcome:
        """Does `start` and `wait` in one, and needs only the scope `trigger`.

        What `on_question` returns is the answer to a question to the caller. Without it, that raises `QUESTION_OPEN`.
        """
        query = {"version": version, "correlation_id": correlation_id, "label": pairs(labels), "priority": priority}
        request = self._trigger(workflow_id, input, key, visitor, traceparent, query)
        deadline = deadline_in(timeout)
        reply = await self._poll(request, deadline, None)
        while question := reply["question"]:
            run_id = reply["run_id"]
            if on_question is None:
                message = f"run {run_id} asks its caller a question"
                raise QuorateError("QUESTION_OPEN", message, run_id=run_id, question=question)
            value = await resolve(on_question(question))
            try:
                await self.answer(question["id"], value, visitor=visitor)
            except QuorateError as error:
                if error.code not in _CLOSED_CODES:
                    error.run_id, error.question = run_id, question
                    raise
            reply = await self._poll(request, deadline, run_id)
        return cast(Outcome, reply["outcome"])

    async def start_stream(
        self,
        workflow_id: str,
        input: object = None,
        *,
        key: str | None = None,
        visitor: str | None = None,
        version: str | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
        traceparent: str | None = None,
    ) -> AsyncTextStream:
        """Does `start` and `stream` in one. A token, or a key without the scope `read`, gets only `public` steps."""
        query = {"version": version, "correlation_id": correlation_id, "label": pairs(labels), "priority": priority}
        request = self._trigger(workflow_id, input, key, visitor, traceparent, query | {"stream": True})
        return await open_text_stream(self, request)

    async def say(
        self,
        workflow_id: str,
        conversation_id: str,
        message: str,
        *,
        input: Mapping[str, object] | None = None,
        key: str | None = None,
        visitor: str | None = None,
        version: str | None = None,
        correlation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
        traceparent: str | None = None,
        timeout: float | None = None,
    ) -> Reply:
        """Sends a conversation's next message, and waits until its turn ends or asks. `input` has any other fields."""
        fields = {**(input or {}), "conversation_id": conversation_id, "message": message}
        query = {"version": version, "correlation_id": correlation_id, "label": pairs(labels), "priority": priority}
        request = self._trigger(workflow_id, fields, key, visitor, traceparent, query)
        return await self._poll(request, deadline_in(timeout), None)

    async def conversation(
        self,
        workflow_id: str,
        conversation_id: str,
        *,
        visitor: str | None = None,
        version: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> History:
        """A conversation's turns, oldest first, with those that are open."""
        path = route("/workflows/{}/conversations/{}", workflow_id, conversation_id)
        return cast(History, await self._get(path, {"version": version, "label": pairs(labels)}, visitor=visitor))

    async def ag_ui(
        self, workflow_id: str, input: Mapping[str, object], *, visitor: str | None = None, version: str | None = None
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Sends AG-UI's `RunAgentInput` once the first event is asked for, and yields that protocol's events."""
        path = route("/workflows/{}/ag-ui", workflow_id)
        request = self._request("POST", path, {"version": version}, encode(input, "input"), visitor=visitor)
        # The protocol cannot go on where it was, and a second connection would repeat its events.
        async with aclosing(self._events(request, may_repeat=False)) as events:
            async for received in events:
                if received.data:
                    event = received.json()
                    yield event
                    if event["type"] in ("RUN_FINISHED", "RUN_ERROR"):
                        return
        raise QuorateError("GATEWAY_UNREACHABLE", "the connection broke before the last event")

    def _trigger(
        self,
        workflow_id: str,
        input: object,
        key: str | None,
        visitor: str | None,
        traceparent: str | None,
        query: dict[str, Any],
    ) -> httpx.Request:
        """It always has a key, which makes it safe to repeat."""
        body = encode({} if input is None else input, "input")
        headers = {"Idempotency-Key": str(uuid.uuid4()) if key is None else key, "traceparent": traceparent}
        return self._request("POST", route("/workflows/{}/runs", workflow_id), query, body, headers, visitor=visitor)

    async def _poll(self, request: httpx.Request, deadline: float, run_id: str | None) -> Reply:
        # The first poll is short. Its answer shows that the address is right, and then any outage is waited out.
        poll_seconds, retry_for = 1, self._retry_for
        while True:
            now = time.monotonic()
            until = min(now + poll_seconds, deadline)
            try:
                response = await self._send(request, min(retry_for, deadline - now), may_repeat=True, poll_until=until)
            except QuorateError as error:
                error.run_id = run_id
                raise
            body = body_of(response)
            if response.status_code == 200:
                return {"run_id": body["run_id"], "outcome": body, "question": None}
            if "question" in body:
                return {"run_id": body["run_id"], "outcome": None, "question": body["question"]}
            run_id = body["run_id"]
            if time.monotonic() >= deadline:
                raise QuorateError("WAIT_TIMEOUT", f"run {run_id} has not ended yet", run_id=run_id)
            poll_seconds, retry_for = _POLL_SECONDS, math.inf
