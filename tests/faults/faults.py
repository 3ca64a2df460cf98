"""The faults: choosing them from a seed, and causing them."""

import asyncio
import json
import logging
import random
import shutil
import signal
from dataclasses import dataclass

from fleet import LEASE, SERVICES, Fleet, Halted, Unavailable
from nats.js import JetStreamContext
from observe import QUEUES
from processes import Process

log = logging.getLogger(__name__)

# Each kind, with the least and the most seconds that it lasts.
KINDS = {
    "kill-service": (0.0, 1.5 * LEASE),
    "freeze-service": (0.1 * LEASE, 0.7 * LEASE),
    "freeze-past-lease": (1.5 * LEASE, 3.0 * LEASE),
    "kill-leader": (1.0, 8.0),
    "restart-broker": (0.0, 3.0),
    "flush-redis": (0.0, 0.0),
    "lose-tails": (0.5, 3.0),
}
# One broker has no leader to lose, and only its queues go unsynced.
IN_A_CLUSTER = [kind for kind in KINDS if kind != "lose-tails"]
ALONE = [kind for kind in KINDS if kind != "kill-leader"]
UNSYNCED = ["OS_FIRST_STEPS", "OS_STEPS", "OS_BARRIERS"]
WORKERS = [name for name in SERVICES if name.startswith("worker")]
# Every run passes through the journal, many times.
STREAMS = [*QUEUES, "OS_OUTCOMES", *(f"OS_JOURNAL_{index}" for index in range(4))]


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    seconds: float


def choose(count: int, kinds: list[str], chance: random.Random) -> list[Fault]:
    """In rounds of every kind. Workers hold the most that can be lost, so every other round is sure to hit them."""
    plan: list[Fault] = []
    while len(plan) < count:
        targets = {"kill-leader": STREAMS, "restart-broker": ["nats"], "lose-tails": ["nats"], "flush-redis": ["redis"]}
        if len(plan) // len(kinds) % 2 == 0:
            targets |= {"kill-service": WORKERS, "freeze-past-lease": WORKERS}
        for kind in chance.sample(kinds, len(kinds)):
            plan.append(Fault(kind, chance.choice(targets.get(kind, SERVICES)), chance.uniform(*KINDS[kind])))
    return plan[:count]


async def cause(fault: Fault, fleet: Fleet, stream: JetStreamContext) -> None:
    async def leader() -> Process:
        cluster = (await stream.stream_info(fault.target)).cluster
        if not cluster or not cluster.leader:
            raise Unavailable(f"{fault.target} has no leader")
        return fleet.nodes[cluster.leader]

    log.info("%s: %s, for %.1f s", fault.kind, fault.target, fault.seconds)
    match fault.kind:
        case "kill-service":
            await kill_for(fault.seconds, [fleet.services[fault.target]])
        case "freeze-service" | "freeze-past-lease":
            fleet.services[fault.target].send(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            fleet.services[fault.target].send(signal.SIGCONT)
        case "kill-leader":
            await kill_for(fault.seconds, [await fleet.persist("finding a leader", leader)])
            await fleet.until_healthy()
        case "restart-broker":
            await kill_for(fault.seconds, list(fleet.nodes.values()))
            await fleet.until_healthy()
        case "lose-tails":
            await lose_tails(fault.seconds, fleet)
            await fleet.until_healthy()
        case "flush-redis":
            await fleet.flush_redis()
    log.debug("%s is over", fault.kind)


async def kill_for(seconds: float, processes: list[Process]) -> None:
    for process in processes:
        log.debug("killing %s", process.name)
        process.kill()
    await asyncio.sleep(seconds)
    for process in processes:
        process.start()


async def lose_tails(seconds: float, fleet: Fleet) -> None:
    """As a loss of power would: the broker comes back with its unsynced queues as they were so long before."""
    [broker] = fleet.nodes.values()
    streams = fleet.folder / broker.name / "jetstream" / "$G" / "streams"
    for name in UNSYNCED:
        if json.loads((streams / name / "meta.inf").read_text()).get("persist_mode") != "async":
            raise Halted(f"{name} is synced; this fault needs nats-server 2.14")
    broker.send(signal.SIGSTOP)
    for name in UNSYNCED:
        shutil.copytree(streams / name / "msgs", fleet.folder / f"earlier-{name}")
    broker.send(signal.SIGCONT)
    await asyncio.sleep(seconds)
    broker.kill()
    for name in UNSYNCED:
        shutil.rmtree(streams / name / "msgs")
        (fleet.folder / f"earlier-{name}").rename(streams / name / "msgs")
    broker.start()
