"""The triggers, and their publisher."""

import asyncio
import json
import random
from dataclasses import dataclass

from fleet import Fleet
from nats.js import JetStreamContext
from workflows import PATTERNS

REPEATED = 0.1


@dataclass(frozen=True)
class Trigger:
    workflow: str
    order: str
    n: int


def triggers(count: int, chance: random.Random) -> list[Trigger]:
    return [Trigger(PATTERNS[i % len(PATTERNS)], f"order-{i}", chance.randrange(10**6)) for i in range(count)]


def with_repeats(originals: list[Trigger], chance: random.Random) -> list[Trigger]:
    """Half of the repeats race their original. The others come at any later time, mostly after its run has ended."""
    placed = [(float(position), trigger) for position, trigger in enumerate(originals)]
    for position, trigger in chance.sample(placed, int(len(placed) * REPEATED)):
        placed.append((chance.choice([position, chance.uniform(position, len(originals))]), trigger))
    return [trigger for _, trigger in sorted(placed, key=lambda pair: pair[0])]


async def publish(fleet: Fleet, stream: JetStreamContext, trigger: Trigger) -> None:
    """Sends no `Nats-Msg-Id`, so that it is Quorate that has to drop repeats, not the broker."""
    event = {
        "specversion": "1.0",
        "type": "order.placed",
        "source": "faults",
        "id": trigger.order,
        "correlationid": trigger.order,
        "data": {"order": trigger.order, "n": trigger.n},
    }
    subject, body = f"os.trigger.{trigger.workflow}", json.dumps(event).encode()
    await fleet.persist(f"publishing {trigger.order}", lambda: stream.publish(subject, body))


async def publish_over(seconds: float, fleet: Fleet, stream: JetStreamContext, share: list[Trigger]) -> None:
    """Returns when all are acknowledged. One that has to be retried does not hold up the next."""
    async with asyncio.TaskGroup() as publishing:
        for trigger, following in zip(share, [*share[1:], None]):
            publishing.create_task(publish(fleet, stream, trigger))
            if following != trigger:
                await asyncio.sleep(seconds / len(share))
