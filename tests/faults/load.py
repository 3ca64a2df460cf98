"""The triggers, and their publisher."""

import asyncio
import json
import random
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from clients import Api, Brokers
from fleet import Fleet
from reader import read_to_outcome
from records import Json, Observed
from workflows import LOAD, STREAMED

REPEATED = 0.1
# In an outage the load waits, so that its retries do not take the cores.
MOST_UNACKNOWLEDGED = 128


@dataclass(frozen=True, slots=True)
class Trigger:
    workflow: str
    order: str
    n: int

    def data(self) -> Json:
        return {"order": self.order, "n": self.n}


def triggers(count: int, chance: random.Random) -> list[Trigger]:
    return [Trigger(LOAD[i % len(LOAD)], f"order-{i}", chance.randrange(10**6)) for i in range(count)]


def with_repeats(originals: list[Trigger], chance: random.Random) -> list[Trigger]:
    """Half of the repeats race their original. The others come at any later time, mostly after its run has ended."""
    placed = [(float(position), trigger) for position, trigger in enumerate(originals)]
    for position, trigger in chance.sample(placed, int(len(placed) * REPEATED)):
        placed.append((chance.choice([position, chance.uniform(position, len(originals))]), trigger))
    return [trigger for _, trigger in sorted(placed, key=lambda pair: pair[0])]


async def publish(fleet: Fleet, brokers: Brokers, trigger: Trigger) -> None:
    """Sends no `Nats-Msg-Id`, so that it is Quorate that has to drop repeats, not the broker."""
    event = {
        "specversion": "1.0",
        "type": "order.placed",
        "source": "faults",
        "id": trigger.order,
        "correlationid": trigger.order,
        "data": trigger.data(),
    }
    subject, body = f"os.trigger.{trigger.workflow}", json.dumps(event).encode()
    await fleet.persist(f"publishing {trigger.order}", lambda: brokers.any().publish(subject, body))


class Publisher:
    def __init__(self, fleet: Fleet, brokers: Brokers, api: Api, observed: Observed, sent: list[Trigger]) -> None:
        self._fleet, self._brokers, self._api, self._observed = fleet, brokers, api, observed
        self._room = asyncio.Semaphore(MOST_UNACKNOWLEDGED)
        self.unsent = deque(sent)
        self.rate = 1.0
        """Triggers a second. It may be changed at any time."""

    async def send_all(self, start_reader: Callable[[Coroutine[None, None, None]], object]) -> None:
        """Returns when the broker has acknowledged all that go to it. One that is retried does not hold up the next."""
        due = time.monotonic()
        async with asyncio.TaskGroup() as publishing:
            while self.unsent:
                trigger = self.unsent.popleft()
                if trigger.workflow == STREAMED:
                    start_reader(read_to_outcome(self._api, trigger.workflow, trigger.data(), self._observed))
                else:
                    await self._room.acquire()
                    publishing.create_task(self._publish(trigger))
                # Late wake-ups are made up for, but not the time of an outage.
                due = max(due + 1 / self.rate, time.monotonic() - 1)
                if self.unsent and self.unsent[0] != trigger:
                    await asyncio.sleep(due - time.monotonic())

    async def _publish(self, trigger: Trigger) -> None:
        await publish(self._fleet, self._brokers, trigger)
        self._room.release()
