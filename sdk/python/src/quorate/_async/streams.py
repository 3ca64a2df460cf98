"""Server-sent events, across as many connections as it takes."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import TYPE_CHECKING, cast

import httpx
from httpx_sse import ServerSentEvent

from .._errors import QuorateError
from .._http import backoff
from .._replies import TEXT_EVENTS, Changes
from .._types import Item, Outcome, TextEvent
from .native import sleep
from .transport import AsyncTransport

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncReader:
    """It connects again whenever its events end. `request` is given the id of the last event that had one.

    It is no generator, since a read that is interrupted would end one for good.
    """

    def __init__(self, transport: AsyncTransport, request: Callable[[str | None], httpx.Request]) -> None:
        self._transport = transport
        self._request = request
        self._last_id: str | None = None
        self._reconnections = 0
        self._is_closed = False
        self._events: AsyncGenerator[ServerSentEvent, None] = transport._events(request(None), may_repeat=True)

    async def aclose(self) -> None:
        self._is_closed = True
        await self._events.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ServerSentEvent:
        while not self._is_closed:
            if event := await anext(self._events, None):
                if event.id and event.id != self._last_id:
                    self._last_id, self._reconnections = event.id, 0
                return event
            await sleep(backoff(self._reconnections))
            self._reconnections += 1
            # The gateway has answered, so the address is right, and any outage is waited out.
            self._events = self._transport._events(self._request(self._last_id), math.inf, may_repeat=True)
        raise StopAsyncIteration


class AsyncTextStream:
    """A run's text while it is written. It yields each `TextEvent`, and stops once the run has ended.

    `texts` has each step's text as of the last event, and `outcome` is `None` until the stream has stopped. Close it if
    you leave it before then; the run goes on.
    """

    def __init__(self, run_id: str, reader: AsyncReader) -> None:
        self.run_id = run_id
        self.texts: dict[str, str] = {}
        self.outcome: Outcome | None = None
        self._reader = reader
        self._changes = Changes()

    async def aclose(self) -> None:
        """Closes its connection."""
        self._changes.unread.clear()
        await self._reader.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TextEvent:
        while event := await self._next_event():
            if event["type"] in TEXT_EVENTS:
                return cast(TextEvent, event)
        raise StopAsyncIteration

    async def events(self) -> AsyncIterator[TextEvent | Item]:
        """The same events and, among them, each question to the caller, each answer and each call to a tool."""
        while event := await self._next_event():
            yield event

    async def _next_event(self) -> TextEvent | Item | None:
        while not self._changes.unread:
            if (received := await self._receive()) is None:
                self.outcome = self._changes.outcome
                return None
            self._changes.take(received)
            if received.event == "outcome":
                await self._reader.aclose()
        event = self._changes.unread.popleft()
        if event["type"] == "reset":
            self.texts[event["step"]] = ""
        elif event["type"] == "delta":
            self.texts[event["step"]] += event["text"]
        return event

    async def _receive(self) -> ServerSentEvent | None:
        try:
            return await anext(self._reader, None)
        except QuorateError as error:
            error.run_id = self.run_id
            await self._reader.aclose()
            raise


async def open_text_stream(transport: AsyncTransport, request: httpx.Request) -> AsyncTextStream:
    reader = AsyncReader(transport, lambda _: request)
    event = await anext(reader)
    while event.event != "run":
        event = await anext(reader)
    return AsyncTextStream(event.json()["run_id"], reader)
