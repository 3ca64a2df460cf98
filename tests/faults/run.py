#!/usr/bin/env python3
"""Runs a load on a real fleet while its processes are killed and frozen, and then accounts for every run.

It needs redis-server, and nats-server 2.10.23 or later: the one in NATS_SERVER, or else the one on the PATH.
The seed fixes the inputs and the faults, but not what is in flight when they come.
It exits with 1 on any breach, and then keeps the logs and the servers' data.
"""

import argparse
import asyncio
import json
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import faults
import load
import nats.errors
import workflows
from fleet import Fleet, Halted, Unavailable
from nats.aio.client import Client
from nats.js import JetStreamContext
from observe import Observer
from reconcile import Breach, Kind, Observed, reconcile
from shop import Shop, settle_doubts

log = logging.getLogger(__name__)

# Each fault has a share of the load, which lasts at least this long. It comes when a third of that is sent.
SECONDS_PER_FAULT = 12
SHOWN = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the quorate binary")
    parser.add_argument("--runs", type=int, default=300, help="triggers, not counting repeats (%(default)s)")
    parser.add_argument("--faults", type=int, default=6, help="six cover all kinds (%(default)s)")
    parser.add_argument("--brokers", type=int, default=3, choices=[1, 3], help="one needs 2.14 (%(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default, a new one")
    parser.add_argument("--rate", type=float, default=20, help="the most triggers a second (%(default)s)")
    parser.add_argument("--patience", type=float, default=180, help="seconds to bear without progress (%(default)s)")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.rate, arguments.patience) <= 0 or arguments.faults < 0:
        parser.error("--runs, --rate and --patience must be above 0, and --faults at least 0")
    if not shutil.which(arguments.binary.resolve()):
        parser.error(f"{arguments.binary} is not a program")
    return arguments


async def stress(
    fleet: Fleet, stream: JetStreamContext, sent: list[load.Trigger], plan: list[faults.Fault], rate: float
) -> None:
    count = max(len(plan), 1)
    for index in range(count):
        share = sent[len(sent) * index // count : len(sent) * (index + 1) // count]
        seconds = max(SECONDS_PER_FAULT, len(share) / rate)
        async with asyncio.TaskGroup() as together:
            together.create_task(load.publish_over(seconds, fleet, stream, share))
            if plan:
                await asyncio.sleep(seconds / 3)
                await faults.cause(plan[index], fleet, stream)


async def keep_evidence(fleet: Fleet, observed: Observed, breaches: list[Breach]) -> None:
    (fleet.folder / "observed.json").write_text(json.dumps(asdict(observed)))
    (fleet.folder / "breaches.json").write_text(json.dumps(breaches, indent=1))
    for run in {run for breach in breaches[:SHOWN] for run in breach.runs}:
        with suppress(Unavailable, TimeoutError):
            shown = await fleet.quorate("runs", "show", run)
            (fleet.folder / f"run-{run}.json").write_text(json.dumps(shown, indent=1))


def counted(counts: Counter[str]) -> str:
    return f"{counts.total()} ({', '.join(f'{count} {name}' for name, count in sorted(counts.items())) or 'none'})"


async def exercise(arguments: argparse.Namespace, fleet: Fleet, shop: Shop, client: Client) -> bool:
    async def note(error: Exception) -> None:
        log.debug("the connection: %r", error)

    began, chance, findings = time.monotonic(), random.Random(arguments.seed), Counter[str]()
    kinds = faults.ALONE if arguments.brokers == 1 else faults.IN_A_CLUSTER
    plan, triggers = faults.choose(arguments.faults, kinds, chance), load.triggers(arguments.runs, chance)
    sent = load.with_repeats(triggers, chance)
    expected = [run for it in triggers for run in workflows.expected(it.workflow, it.order, it.n)]

    await fleet.start(workflows.contracts(shop.address), workflows.STUBS)
    await client.connect(fleet.urls, error_cb=note, max_reconnect_attempts=-1, reconnect_time_wait=1)
    stream = client.jetstream()
    async with asyncio.TaskGroup() as background:
        operator = background.create_task(settle_doubts(fleet, shop, findings))
        await stress(fleet, stream, sent, plan, arguments.rate)
        log.info("all triggers are acknowledged; waiting for their runs")
        observed = await Observer(fleet, stream, shop).until_settled(expected)
        operator.cancel()

    breaches = reconcile(expected, observed)
    report = {
        "triggers": f"{len(triggers)}, and {len(sent) - len(triggers)} repeats",
        "runs": counted(Counter(run["status"] for run in observed.runs)) + ", with children",
        "writes": f"{sum(it.carried_out for it in observed.requests)}, from {len(observed.requests)} requests",
        "in doubt": counted(findings),
        "faults": counted(Counter(fault.kind for fault in plan)),
        **{kind: sum(breach.kind == kind for breach in breaches) for kind in get_args(Kind)},
        "seconds": round(time.monotonic() - began),
    }
    for name, value in report.items():
        print(f"{name:9} {value}")
    for breach in breaches[:SHOWN]:
        print(f"{breach.kind}: {breach.subject}: {breach.detail}", *breach.runs)
    if breaches:
        await keep_evidence(fleet, observed, breaches)
    return not breaches


async def supervise(arguments: argparse.Namespace, folder: Path) -> bool:
    """Leaves no process behind, however the test ends."""
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    fleet = Fleet(str(arguments.binary.resolve()), folder, arguments.patience, arguments.brokers)
    shop, client = Shop(), Client()
    has_passed = False
    try:
        has_passed = await exercise(arguments, fleet, shop, client)
    except* (Halted, Unavailable, FileNotFoundError) as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        log.error("halted: %s", cause)
    except* asyncio.CancelledError:
        log.error("interrupted")
    finally:
        fleet.stop()
        with suppress(nats.errors.Error, OSError):
            await client.close()
    return has_passed


def main() -> int:
    arguments, folder = parse_arguments(), Path(tempfile.mkdtemp(prefix="quorate-faults-"))
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    handlers: list[logging.Handler] = [terminal, logging.FileHandler(folder / "harness.log")]
    logging.basicConfig(level=logging.DEBUG, format="%(asctime)s %(message)s", handlers=handlers)
    log.info("seed %d, in %s", arguments.seed, folder)
    if asyncio.run(supervise(arguments, folder)):
        shutil.rmtree(folder)
        return 0
    print(f"The logs are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
