"""Each kind of breach is caught. Run with `python3 -m unittest discover tests/faults`."""

import unittest
from dataclasses import replace

from reconcile import Expected, Json, Observed, Request, reconcile

RUN = Expected("order-1", "pay", "success", {"paid": 5}, writes=True)
WRITE = Request("order-1", 5, "key-1", carried_out=True)
LETTER = {"id": "run-1", "correlation_id": "order-1", "workflow_id": "pay", "errors": []}


def row(**changes: object) -> Json:
    return {"run_id": "run-1", "correlation_id": "order-1", "workflow_id": "pay", "status": "success", **changes}


def event(event_id: str = "event-1", **changes: object) -> Json:
    return {"id": event_id, "data": row(source={"type": "workflow"}, result={"paid": 5}) | changes}


SOUND = Observed(events=[event()], runs=[row()], requests=[WRITE], backlog={"steps": 0})


class Reconcile(unittest.TestCase):
    def check(self, kinds: list[str], cases: dict[str, Observed], run: Expected = RUN) -> None:
        for name, observed in cases.items():
            with self.subTest(name):
                self.assertEqual([breach.kind for breach in reconcile([run], observed)], kinds)

    def test_what_the_promises_allow_is_no_breach(self) -> None:
        cases = {
            "nothing amiss": SOUND,
            "an event that came twice": replace(SOUND, events=[event(), event()]),
            "an agent's event": replace(SOUND, events=[event("event-0", source={"type": "agent"}), event()]),
            "a request repeated under its key": replace(SOUND, requests=[WRITE, replace(WRITE, carried_out=False)]),
        }
        self.check([], cases)

    def test_lost(self) -> None:
        cases = {
            "no trace": Observed(),
            "no outcome": replace(SOUND, events=[]),
            "no row": replace(SOUND, runs=[]),
            "no write": replace(SOUND, requests=[replace(WRITE, carried_out=False)]),
        }
        self.check(["lost"], cases)
        self.check(["lost"], {"no dead letter": SOUND}, replace(RUN, leaves_letter=True))

    def test_stuck(self) -> None:
        cases = {
            "an open run": Observed(runs=[row(status="open")]),
            "an open run with an outcome": replace(SOUND, runs=[row(status="open")]),
            "a message that nobody takes": replace(SOUND, backlog={"steps": 1}),
        }
        self.check(["stuck"], cases)

    def test_doubled(self) -> None:
        cases = {
            "two runs": replace(SOUND, runs=[row(), row(run_id="run-2")]),
            "two outcomes": replace(SOUND, events=[event(), event("event-2")]),
            "one id with other data": replace(SOUND, events=[event(), event(duration_ms=1)]),
            "two keys": replace(SOUND, requests=[replace(WRITE, key="key-0", carried_out=False), WRITE]),
            "two unkeyed writes": replace(SOUND, requests=[replace(WRITE, key=None)] * 2),
        }
        self.check(["doubled"], cases)

    def test_wrong(self) -> None:
        cases = {
            "its status": replace(SOUND, events=[event(status="failure")]),
            "its result": replace(SOUND, events=[event(result={"paid": 6})]),
            "its row": replace(SOUND, runs=[row(status="lost")]),
            "its write": replace(SOUND, requests=[replace(WRITE, amount=6)]),
            "its dead letter": replace(SOUND, letters=[LETTER]),
            "a stray outcome": replace(SOUND, events=[event(), event("event-2", correlation_id="order-2")]),
            "a stray run": replace(SOUND, runs=[row(), row(correlation_id="order-2")]),
            "a stray dead letter": replace(SOUND, letters=[LETTER | {"correlation_id": None}]),
        }
        self.check(["wrong"], cases)
        self.check(["wrong"], {"a stray write": SOUND}, replace(RUN, writes=False))
