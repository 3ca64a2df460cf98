#!/usr/bin/env python3
"""Runs a load on a real fleet while its processes, servers and network fail, and then accounts for every run.

It needs redis-server, and nats-server 2.10.23 or later: the one in NATS_SERVER, or else the one on the PATH.
The kinds that isolate or silence also need root, iproute2 and nftables. With those, all runs in a network namespace.
The seed fixes the inputs and the faults, but not what is in flight when they come.
It exits with 1 on any breach, and then keeps the logs and the servers' data.
"""

import argparse
import asyncio
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evidence
import faults
import load
import options
import plan
import recovery
import report
import schedule
import store
import workflows
from clients import Api, Brokers
from errors import Halted, Unavailable
from fleet import Fleet, Shape
from model import Model
from network import Network
from observe import Observer
from people import People
from records import Observed
from shop import Shop

log = logging.getLogger(__name__)


class Finished(Exception):
    """Ends the tasks that would go on for ever."""


async def exercise(arguments: argparse.Namespace, fleet: Fleet, brokers: Brokers, observed: Observed) -> bool:
    began, chance = time.monotonic(), random.Random(arguments.seed)
    episodes = plan.choose(arguments.faults, arguments.kinds, list(fleet.services), arguments.overlap, chance)
    triggers = load.triggers(arguments.runs, chance)
    sent = load.with_repeats(triggers, chance)
    probes = [load.Trigger(workflows.PROBE, f"probe-{index + 1}", index) for index in range(len(episodes))]
    expected = [run for it in triggers + probes for run in workflows.expected(it.workflow, it.order, it.n)]

    shop, model, api = Shop(observed.requests), Model(observed.written), Api(fleet)
    people, observer = People(api, shop, observed.answers), Observer(fleet, brokers, api, observed)
    publisher = load.Publisher(fleet, brokers, api, observed, sent)
    await fleet.start(workflows.contracts(shop.address), workflows.STUBS, f"http://{model.address}")
    await brokers.connect()
    await api.make_keys()

    async def suffer(index: int, episode: plan.Episode) -> None:
        async with asyncio.TaskGroup() as together:
            for fault in episode:
                together.create_task(faults.cause(fault, fleet, brokers, observed))
        kinds = tuple(fault.kind for fault in episode)
        observed.recoveries.append(await recovery.measure(kinds, probes[index], fleet, brokers, api))
        await recovery.until_copies_are_whole(fleet)

    try:
        async with asyncio.TaskGroup() as background:
            background.create_task(people.work())
            following = background.create_task(observer.follow())
            playing = background.create_task(schedule.play(episodes, publisher, arguments.rate, suffer))
            await background.create_task(publisher.send_all(background.create_task))
            await playing
            log.info("all triggers are sent; waiting for their runs")
            following.cancel()
            breaches = await observer.until_settled(expected)
            raise Finished
    except* Finished:
        pass

    repeats = len(sent) - len(triggers)
    report.print_all(len(triggers), repeats, people.findings, observed, breaches, time.monotonic() - began)
    if breaches:
        await evidence.keep_breaches(fleet, observed, breaches)
    return not breaches


async def supervise(arguments: argparse.Namespace, fleet: Fleet) -> bool:
    """Leaves no process behind, however the test ends."""
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    brokers, observed = Brokers(fleet), Observed()
    has_passed = False
    try:
        has_passed = await exercise(arguments, fleet, brokers, observed)
    except* (Halted, Unavailable, FileNotFoundError) as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        log.error("halted: %s", cause)
        report.print_recoveries(observed.recoveries)
        await evidence.keep_state(fleet, "halt")
    except* asyncio.CancelledError:
        log.error("interrupted")
    finally:
        fleet.stop()
        await brokers.close()
    return has_passed


def network_for(kinds: list[str]) -> Network | None:
    needing = [name for name in kinds if plan.KINDS[name].needs_network]
    try:
        return Network() if needing else None
    except Halted as error:
        raise Halted(f"cannot cause {', '.join(needing)}: {error}") from error


def start_logging(folder: Path) -> None:
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    handlers: list[logging.Handler] = [terminal, logging.FileHandler(folder / "harness.log")]
    logging.basicConfig(level=logging.DEBUG, format="%(asctime)s %(message)s", handlers=handlers)


def remove(folder: Path) -> None:
    """The brokers leave thousands of small files, and a disk can take seconds to free them one after the other."""
    with ThreadPoolExecutor(16) as pool:
        pool.map(shutil.rmtree, list(folder.glob("nats-*/jetstream/*/*/*/")))
    shutil.rmtree(folder)


def main() -> int:
    arguments = options.parse(__doc__)
    store_bytes = store.limit_for(arguments.runs) if "fill-store" in arguments.kinds else None
    shape = Shape(arguments.brokers, arguments.database == "postgres", store_bytes, arguments.store_limit)
    folder = Path(tempfile.mkdtemp(prefix="quorate-faults-"))
    try:
        network = network_for(arguments.kinds)
        fleet = Fleet(str(arguments.binary.resolve()), folder, arguments.patience, shape, network)
    except Halted as error:
        shutil.rmtree(folder)
        print(error, file=sys.stderr)
        return 2
    start_logging(folder)
    log.info("seed %d, in %s, with %s", arguments.seed, folder, ", ".join(arguments.kinds))
    has_passed = asyncio.run(supervise(arguments, fleet))
    if has_passed and not arguments.keep:
        remove(folder)
    else:
        print(f"The logs are in {folder}")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
