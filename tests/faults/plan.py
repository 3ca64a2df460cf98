"""The kinds of fault, and the choice among them that a seed makes. No I/O."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

LEASE = 4
QUEUES = ["OS_TRIGGERS", "OS_FIRST_STEPS", "OS_STEPS", "OS_BARRIERS"]
TIMERS = "OS_TIMERS"
# Every run passes through the journal, many times.
STREAMS = [*QUEUES, TIMERS, "OS_OUTCOMES", *(f"OS_JOURNAL_{index}" for index in range(4))]


@dataclass(frozen=True)
class Kind:
    part: Literal["service", "broker", "redis", "postgres"]
    seconds: tuple[float, float] = (0, 0)
    """The least and the most that its cause lasts."""
    aftermath: float = 6
    """The seconds that the schedule sets aside for recovery. It waits for longer if it has to."""
    brokers: tuple[int, ...] = (1, 3)
    is_quick: bool = False
    hits_leader: bool = False
    needs_network: bool = False


KINDS = {
    "kill-service": Kind("service", (0, 1.5 * LEASE), is_quick=True),
    "freeze-service": Kind("service", (0.1 * LEASE, 0.7 * LEASE), is_quick=True),
    "freeze-past-lease": Kind("service", (1.5 * LEASE, 3 * LEASE), is_quick=True),
    "kill-leader": Kind("broker", (1, 8), brokers=(3,), is_quick=True, hits_leader=True),
    "restart-broker": Kind("broker", (0, 3), is_quick=True),
    "flush-redis": Kind("redis", is_quick=True),
    # Only a lone broker's queues go unsynced.
    "lose-tails": Kind("broker", (0.5, 3), brokers=(1,), is_quick=True),
    # These two end both before and after the time at which a service gives its connection up.
    "isolate-broker": Kind("broker", (4, 25), brokers=(3,), hits_leader=True, needs_network=True),
    "isolate-service": Kind("service", (4, 25), needs_network=True),
    "silence-broker": Kind("broker", aftermath=18, needs_network=True),
    "silence-redis": Kind("redis", needs_network=True),
    "silence-postgres": Kind("postgres", aftermath=18, needs_network=True),
    "fill-store": Kind("broker", (4, 14), aftermath=12),
    "lose-disk": Kind("broker", (0, 3), brokers=(3,), hits_leader=True),
    "restart-postgres": Kind("postgres", (0, 6)),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    """A service, a stream whose leader is meant, or else the kind's part."""
    seconds: float
    delay: float = 0
    """From the start of its episode."""


Episode = tuple[Fault, ...]
"""One fault or two that overlap, the longer first. The fleet recovers between episodes."""


def fitting_kinds(brokers: int, has_postgres: bool) -> list[str]:
    fitting = (name for name, kind in KINDS.items() if brokers in kind.brokers)
    return [name for name in fitting if has_postgres or KINDS[name].part != "postgres"]


def in_rounds(kinds: list[str], services: list[str], chance: random.Random) -> Iterator[Fault]:
    """Each round has every kind. Workers hold the most that can be lost, so every other round is sure to hit them."""
    workers = [name for name in services if name.startswith("worker")]
    while True:
        for victims in (workers, services):
            for name in chance.sample(kinds, len(kinds)):
                kind = KINDS[name]
                targets: list[str] = [kind.part]
                if kind.hits_leader:
                    targets = STREAMS
                elif kind.part == "service":
                    targets = services if name == "freeze-service" else victims
                yield Fault(name, chance.choice(targets), chance.uniform(*kind.seconds))


def may_overlap(first: Fault, second: Fault) -> bool:
    """Never two faults of the brokers, so a majority of them always keeps what it has acknowledged."""
    parts = KINDS[first.kind].part, KINDS[second.kind].part
    if parts == ("service", "service"):
        return first.target != second.target
    return parts[0] != parts[1]


def overlapped(first: Fault, second: Fault, chance: random.Random) -> Episode:
    shorter, longer = sorted([first, second], key=lambda fault: fault.seconds)
    delay = chance.uniform(0, longer.seconds - shorter.seconds)
    return longer, Fault(shorter.kind, shorter.target, shorter.seconds, delay)


def choose(count: int, kinds: list[str], services: list[str], overlap: float, chance: random.Random) -> list[Episode]:
    """`overlap` is the chance that a fault joins the one before it, if that is alone and the two may overlap."""
    episodes: list[Episode] = []
    for _, fault in zip(range(count), in_rounds(kinds, services, chance)):
        last = episodes[-1] if episodes else ()
        if len(last) == 1 and may_overlap(last[0], fault) and chance.random() < overlap:
            episodes[-1] = overlapped(last[0], fault, chance)
        else:
            episodes.append((fault,))
    return episodes
