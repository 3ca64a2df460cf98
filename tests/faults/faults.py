"""The faults: choosing them from a seed, and causing them."""

import asyncio
import logging
import random
import signal
from dataclasses import dataclass

from fleet import LEASE, SERVICES, Fleet, Unavailable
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
}
WORKERS = [name for name in SERVICES if name.startswith("worker")]
# Every run passes through the journal, many times.
STREAMS = [*QUEUES, "OS_OUTCOMES", *["OS_JOURNAL"] * 4]


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    seconds: float


def choose(count: int, chance: random.Random) -> list[Fault]:
    """In rounds of every kind. Workers hold the most that can be lost, so every other round is sure to hit them."""
    plan: list[Fault] = []
    while len(plan) < count:
        targets = {"kill-leader": STREAMS, "restart-broker": ["nats"], "flush-redis": ["redis"]}
        if len(plan) // len(KINDS) % 2 == 0:
            targets |= {"kill-service": WORKERS, "freeze-past-lease": WORKERS}
        for kind in chance.sample(list(KINDS), len(KINDS)):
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
