"""Reads what the fleet has done, by the ways that are open to any user."""

import asyncio
import json
import logging
import time
from functools import partial

from fleet import Fleet
from nats.js import JetStreamContext
from nats.js.api import StreamState
from reconcile import Expected, Json, Observed, reconcile
from shop import Shop

log = logging.getLogger(__name__)

QUEUES = ["OS_TRIGGERS", "OS_FIRST_STEPS", "OS_STEPS", "OS_TIMERS", "OS_BARRIERS"]
READ_AT_ONCE = 64


class Observer:
    def __init__(self, fleet: Fleet, stream: JetStreamContext, shop: Shop) -> None:
        self._fleet, self._stream, self._shop = fleet, stream, shop
        self._events: list[Json] = []
        self._letters: list[Json] = []

    async def until_settled(self, expected: list[Expected]) -> Observed:
        """Looks until nothing is lost or stuck, or until the fleet's patience passes without progress."""
        best, progress_at = (0, 0, -float("inf")), time.monotonic()
        while True:
            observed = await self._look()
            pending = sum(breach.kind in ("lost", "stuck") for breach in reconcile(expected, observed))
            # Only a new best counts, so that messages which go round in circles are no progress.
            events, backlog = len({event["id"] for event in observed.events}), sum(observed.backlog.values())
            if (progress := (events, -pending, -backlog)) > best:
                best, progress_at = progress, time.monotonic()
                log.debug("%d events, %d runs or queues pending, %d messages queued", events, pending, backlog)
            if not pending or time.monotonic() - progress_at > self._fleet.patience:
                return observed
            await asyncio.sleep(2)

    async def _look(self) -> Observed:
        # The queues come first: once they are empty, nothing is left that could add to the rest.
        backlog = {name: (await self._state(name)).messages for name in QUEUES}
        listing = partial(self._fleet.quorate, "runs", "list", "--limit", str(10**9))
        runs = await self._fleet.persist("listing runs", listing)
        await self._read_on("OS_OUTCOMES", self._events)
        await self._read_on("OS_DLQ", self._letters)
        letters = [letter["data"] for letter in self._letters]
        return Observed(self._events, runs, letters, self._shop.requests(), backlog)

    async def _state(self, name: str) -> StreamState:
        return (await self._fleet.persist(f"asking about {name}", partial(self._stream.stream_info, name))).state

    async def _read_on(self, name: str, messages: list[Json]) -> None:
        """Reads by sequence number from the leader, which leaves no consumer whose own faults could skip a message."""

        async def read(sequence: int) -> Json:
            get = partial(self._stream.get_msg, name, sequence)
            message: Json = json.loads((await self._fleet.persist(f"reading {name} at {sequence}", get)).data or b"")
            return message

        unread = range(len(messages) + 1, (await self._state(name)).last_seq + 1)
        for start in range(0, len(unread), READ_AT_ONCE):
            messages += await asyncio.gather(*map(read, unread[start : start + READ_AT_ONCE]))
