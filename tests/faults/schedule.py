"""Spreads the faults over the load, and paces the load so that it lasts until the last of them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from load import Publisher
from plan import KINDS, Episode

log = logging.getLogger(__name__)

# Before each episode, so that it finds the fleet at work.
CALM = 1.5


def least_seconds(episode: Episode) -> float:
    return CALM + max(fault.delay + fault.seconds + KINDS[fault.kind].aftermath for fault in episode)


async def play(
    episodes: list[Episode], publisher: Publisher, most_rate: float, suffer: Callable[[int, Episode], Awaitable[None]]
) -> None:
    """An episode lasts until the fleet has recovered. The load then goes on, and the rest of it is spread anew."""
    needed = sum(map(least_seconds, episodes))
    for index, episode in enumerate(episodes):
        began, unsent = time.monotonic(), len(publisher.unsent)
        remaining = max(needed, unsent / most_rate)
        publisher.rate = max(unsent, 1) / remaining
        stretch = remaining / needed
        log.debug("episode %d of %d: %d triggers left, %.1f a second", index + 1, len(episodes), unsent, publisher.rate)
        await asyncio.sleep(CALM * stretch)
        await suffer(index, episode)
        # Only a load that is behind needs the rest of the episode's time.
        if stretch > 1:
            await asyncio.sleep(began + least_seconds(episode) * stretch - time.monotonic())
        needed -= least_seconds(episode)
    publisher.rate = most_rate
