"""Reads what the fleet has done, by the ways that are open to any user."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from functools import partial
from sys import intern

from clients import Api, Brokers
from fleet import Fleet
from nats.js.api import RawStreamMsg, StreamState
from nats.js.errors import NotFoundError
from plan import QUEUES, TIMERS
from reconcile import reconcile
from records import Breach, Event, Expected, Json, Letter, Observed, Outcome, Row

log = logging.getLogger(__name__)

OUTCOMES, LETTERS = "OS_OUTCOMES", "OS_DLQ"
READ_AT_ONCE = 64
PURGE_EVERY = 2000


def codes(data: Json) -> tuple[str, ...]:
    return tuple(intern(error["code"]) for error in data.get("errors") or [])


def place(data: Json) -> tuple[str, str]:
    return data["correlation_id"], intern(data["workflow_id"])


def event_from(message: Json) -> Event:
    data, outcome = message["data"], None
    if data["source"]["type"] == "workflow":
        decisions = (data["policy"] or {}).get("decisions", [])
        deciders = tuple(decision["by"] for decision in decisions if decision["approval_id"])
        outcome = Outcome(*place(data), intern(data["status"]), data["result"], codes(data), deciders)
    return Event(message["id"], intern(data["run_id"]), hash(json.dumps(data, sort_keys=True)), outcome)


class Observer:
    def __init__(self, fleet: Fleet, brokers: Brokers, api: Api, observed: Observed) -> None:
        self._fleet, self._brokers, self._api, self._observed = fleet, brokers, api, observed
        self._read_up_to = {OUTCOMES: 0, LETTERS: 0}
        self._event_ids: set[str] = set()

    async def follow(self) -> None:
        """Until it is cancelled. It removes the outcomes that it has read, so that a store with a limit holds out."""
        purged_up_to = 0
        while True:
            await asyncio.sleep(2)
            self._fleet.check_alive()
            await self._read_streams()
            if self._fleet.shape.store_bytes and self._read_up_to[OUTCOMES] >= purged_up_to + PURGE_EVERY:
                purged_up_to = self._read_up_to[OUTCOMES]
                await self._fleet.persist("removing outcomes", partial(self._purge_below, purged_up_to))

    async def until_settled(self, expected: list[Expected]) -> list[Breach]:
        """Looks until nothing is lost or stuck, or until the fleet's patience passes without progress."""
        best, progress_at = (0, -float("inf")), time.monotonic()
        while True:
            self._fleet.check_alive()
            # The queues come first: once they are empty, nothing is left that could add to the rest.
            self._observed.backlog = {name: (await self._state(name)).messages for name in QUEUES}
            backlog = sum(self._observed.backlog.values())
            has_open_runs = await self._fleet.persist("listing open runs", self._has_open_runs)
            await self._read_streams()
            # Only a new best counts, so that messages which go round in circles are no progress.
            if (progress := (len(self._event_ids), -backlog)) > best:
                best, progress_at = progress, time.monotonic()
                log.debug("%d events, %d messages queued", len(self._event_ids), backlog)
            is_out_of_patience = time.monotonic() - progress_at > self._fleet.patience
            # The whole listing is long, so it waits until it may be the last.
            if is_out_of_patience or not (backlog or has_open_runs or self._observed.reading):
                self._observed.backlog[TIMERS] = await self._count_stray_timers()
                rows = self._api.listed("runs")
                self._observed.rows = [Row(*place(it), it["run_id"], intern(it["status"])) async for it in rows]
                breaches = reconcile(expected, self._observed)
                if is_out_of_patience or not any(breach.kind in ("lost", "stuck") for breach in breaches):
                    return breaches
            await asyncio.sleep(1)

    async def _count_stray_timers(self) -> int:
        """An approval's timer stays until its deadline, even after the answer. No other may be left."""

        async def first_from(sequence: int) -> RawStreamMsg | None:
            try:
                return await self._brokers.any().get_msg(TIMERS, sequence, subject="os.step.timer", next=True)
            except NotFoundError:
                return None

        gated = {answer.order for answer in self._observed.answers}
        count, sequence = 0, 1
        while timer := await self._fleet.persist("reading timers", partial(first_from, sequence)):
            assert timer.headers and timer.seq
            count += timer.headers["ce-correlationid"] not in gated
            sequence = timer.seq + 1
        return count

    async def _has_open_runs(self) -> bool:
        return bool((await self._api.call("runs?status=open&limit=1"))["runs"])

    async def _purge_below(self, sequence: int) -> None:
        await self._brokers.any().purge_stream(OUTCOMES, seq=sequence)

    async def _state(self, name: str) -> StreamState:
        info = await self._fleet.persist(f"asking about {name}", lambda: self._brokers.any().stream_info(name))
        return info.state

    async def _read_streams(self) -> None:
        await self._read_on(OUTCOMES, self._note_event)
        await self._read_on(LETTERS, self._note_letter)

    def _note_event(self, message: Json) -> None:
        self._observed.events.append(event_from(message))
        self._event_ids.add(message["id"])

    def _note_letter(self, message: Json) -> None:
        data = message["data"]
        self._observed.letters.append(Letter(*place(data), data["id"], codes(data)))

    async def _read_on(self, name: str, note: Callable[[Json], None]) -> None:
        """Reads by sequence number from the leader, which leaves no consumer whose own faults could skip a message."""

        async def read(sequence: int) -> bytes:
            doing = f"reading {name} at {sequence}"
            return (await self._fleet.persist(doing, lambda: self._brokers.any().get_msg(name, sequence))).data or b""

        unread = range(self._read_up_to[name] + 1, (await self._state(name)).last_seq + 1)
        for start in range(0, len(unread), READ_AT_ONCE):
            for body in await asyncio.gather(*map(read, unread[start : start + READ_AT_ONCE])):
                note(json.loads(body))
                self._read_up_to[name] += 1
