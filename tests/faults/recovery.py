"""Measures how long the fleet takes to work again."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from functools import partial

import evidence
import load
from clients import Api, Brokers
from errors import Unavailable
from fleet import Fleet
from reconcile import RECOVERY_LIMIT
from records import Recovery

log = logging.getLogger(__name__)


async def measure(kinds: tuple[str, ...], probe: load.Trigger, fleet: Fleet, brokers: Brokers, api: Api) -> Recovery:
    """Call it when the cause has ended. The one probe queues behind the load, as any new run would."""
    began = time.monotonic()

    async def timed(work: Awaitable[None]) -> float:
        await work
        return time.monotonic() - began

    async def check_listed() -> None:
        rows = (await api.call(f"runs?correlation_id={probe.order}"))["runs"]
        if all(row["status"] == "open" for row in rows):
            raise Unavailable("it is open" if rows else "it is not listed")

    async def run_probe() -> None:
        await load.publish(fleet, brokers, probe)
        await fleet.persist(f"waiting for {probe.order}", check_listed)

    async def keep_state_if_late() -> None:
        await asyncio.sleep(RECOVERY_LIMIT)
        await evidence.keep_state(fleet, probe.order)

    async with asyncio.TaskGroup() as together:
        watch = together.create_task(keep_state_if_late())
        working = together.create_task(timed(run_probe()))
        ready = together.create_task(timed(fleet.until_ready()))
        recovery = Recovery(kinds, probe.order, await working, await ready)
        watch.cancel()
    log.info("  %s: working after %.1f s, and all ready after %.1f s", *recovery[1:])
    return recovery


async def until_copies_are_whole(fleet: Fleet) -> None:
    """Waits until each broker has all that any has now. One that lost its disk can seem healthy before that."""

    async def positions(node: str) -> dict[str, int]:
        streams = await fleet.streams_of(node)
        return {name: state["last_seq"] for name, state in streams.items() if name.startswith("OS_")}

    async def check(node: str, wanted: dict[str, int]) -> None:
        held = await positions(node)
        if behind := [name for name, position in wanted.items() if held.get(name, -1) < position]:
            raise Unavailable(f"it is behind in {behind}")

    await fleet.until_healthy()
    for source in fleet.nodes:
        wanted = await fleet.persist(f"asking {source} about its streams", partial(positions, source))
        for node in fleet.nodes.keys() - {source}:
            await fleet.persist(f"waiting for {node} to catch up", partial(check, node, wanted))
