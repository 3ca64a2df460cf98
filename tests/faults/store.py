"""Fills the broker's store, as another program on the same broker could."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from clients import Brokers
from errors import Unavailable
from fleet import Fleet
from nats.js.errors import APIError, NotFoundError

log = logging.getLogger(__name__)

FILLER = "FILLER"
INSUFFICIENT_RESOURCES = 10023
PIECES = [bytes(512 << 10), bytes(16 << 10), bytes(256)]


def limit_for(triggers: int) -> int:
    """Room for an outage's backlog, and for the marks, letters and events that runs leave behind."""
    return (96 << 20) + 2048 * triggers


async def fill_for(seconds: float, fleet: Fleet, brokers: Brokers) -> None:
    """For the second half, it also takes the room that the fleet makes, so that both parts of the reserve go."""

    async def create() -> None:
        await brokers.any().add_stream(name=FILLER, num_replicas=fleet.shape.brokers)

    async def delete() -> None:
        with suppress(NotFoundError):
            await brokers.any().delete_stream(FILLER)

    fill = partial(fleet.persist, "filling the store", partial(take_all_room, fleet, brokers))
    await fleet.persist("making the filler", create)
    await fill()
    log.debug("the store is full")
    ends_at = time.monotonic() + seconds
    await asyncio.sleep(seconds / 2)
    while time.monotonic() < ends_at:
        await fill()
        await asyncio.sleep(0.5)
    await fleet.persist("deleting the filler", delete)


async def take_all_room(fleet: Fleet, brokers: Brokers) -> None:
    assert fleet.shape.store_bytes
    most_pieces = 2 * fleet.shape.store_bytes // len(PIECES[0])
    for piece in PIECES:
        for _ in range(most_pieces):
            if not await is_stored(piece, brokers):
                break
        else:
            raise Unavailable("the store still has room")


async def is_stored(piece: bytes, brokers: Brokers) -> bool:
    try:
        await brokers.any().publish(FILLER, piece)
    except APIError as error:
        if error.err_code != INSUFFICIENT_RESOURCES:
            raise
        return False
    return True
