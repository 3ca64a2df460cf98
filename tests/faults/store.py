"""Fills the broker's store, as another program on the same broker could."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

import nats.errors
from clients import Brokers
from errors import Unavailable
from fleet import Fleet
from nats.js.errors import APIError, NotFoundError

log = logging.getLogger(__name__)

FILLER, RESERVE = "FILLER", "OS_RESERVE"
# The server's limit, and the account's.
NO_ROOM = (10023, 10002)
PIECES = [bytes(512 << 10), bytes(16 << 10), bytes(256)]
SECONDS_TO_MAKE_ROOM = 15


def limit_for(triggers: int) -> int:
    """Room for an outage's backlog, and for the marks, letters, events and timers that runs leave behind."""
    return (96 << 20) + 1024 * triggers


async def fill_for(seconds: float, fleet: Fleet, brokers: Brokers) -> bool:
    """Returns whether the fleet made room. For the second half it takes that too, so that all of the reserve goes."""

    async def create() -> None:
        await brokers.any().add_stream(name=FILLER, num_replicas=fleet.shape.brokers)

    async def delete() -> None:
        with suppress(NotFoundError):
            await brokers.any().delete_stream(FILLER)

    fill = partial(fleet.persist, "filling the store", partial(take_all_room, fleet, brokers))
    released = partial(fleet.persist, "asking about the reserve", partial(pieces_released, fleet))
    await fleet.persist("making the filler", create)
    before = await released()
    await fill()
    log.debug("the store is full")
    full_at = time.monotonic()
    while (after := await released()) == before and time.monotonic() < full_at + SECONDS_TO_MAKE_ROOM:
        await asyncio.sleep(0.2)
    await asyncio.sleep(full_at + seconds / 2 - time.monotonic())
    while time.monotonic() < full_at + seconds:
        await fill()
        await asyncio.sleep(0.5)
    await fleet.persist("deleting the filler", delete)
    return after != before


async def pieces_released(fleet: Fleet) -> int:
    """From a broker's monitor, which answers even without a quorum."""
    state = (await fleet.streams_of(next(iter(fleet.nodes)))).get(RESERVE)
    if not state:
        raise Unavailable(f"there is no {RESERVE}")
    return int(state["last_seq"] - state["messages"])


async def take_all_room(fleet: Fleet, brokers: Brokers) -> None:
    assert fleet.shape.store_bytes
    most_pieces = 2 * fleet.shape.store_bytes // len(PIECES[0])
    for piece in PIECES:
        for _ in range(most_pieces):
            if not await is_stored(piece, fleet, brokers):
                break
        else:
            raise Unavailable("the store still has room")


async def is_stored(piece: bytes, fleet: Fleet, brokers: Brokers) -> bool:
    """False only for lack of room."""
    try:
        await brokers.any().publish(FILLER, piece)
    except APIError as error:
        if error.err_code not in NO_ROOM:
            raise
        return False
    except nats.errors.Error:
        # A cluster that has passed its limit refuses nothing: its streams lose their leaders.
        usages = [await fleet.monitor(node, "/jsz") for node in fleet.nodes]
        if all(usage["storage"] < usage["config"]["max_storage"] for usage in usages):
            raise
        return False
    return True
