"""Each kind of breach is caught. Run with `python3 -m unittest discover tests/faults`."""

import unittest
from dataclasses import replace
from unittest.mock import ANY

from reconcile import reconcile
from records import Answer, Event, Expected, Letter, Observed, Outcome, Recovery, Request, Row, Text

RUN = Expected("order-1", "pay", "success", {"paid": 5}, pays=5)
ROW = Row("order-1", "pay", "run-1", "success")
WRITE = Request("order-1", 5, "key-1", carried_out=True, at=10)
UNDO = Request("order-1", 5, "key-2", carried_out=True, at=20, is_undo=True)
ANSWER = Answer("order-1", "approval-1", "ada", sent_at=5, was_accepted=True)
LATE_ANSWER = ANSWER._replace(person="ben", was_accepted=False)
LETTER = Letter("order-1", "pay", "run-1")
TEXT = Text("order-1", "It left.")
RECOVERY = Recovery(("flush-redis",), "probe-1", working_after=60, ready_after=60)


def event(event_id: str = "event-1", **changes: object) -> Event:
    return Event(event_id, "run-1", 1, Outcome("order-1", "pay", "success", {"paid": 5})._replace(**changes))


SOUND = Observed(events=[event()], rows=[ROW], requests=[WRITE], backlog={"steps": 0}, recoveries=[RECOVERY])


class Cases(unittest.TestCase):
    expected = RUN

    def check(self, kinds: list[str], cases: dict[str, Observed], run: Expected | None = None) -> None:
        for name, observed in cases.items():
            with self.subTest(name):
                self.assertEqual([breach.kind for breach in reconcile([run or self.expected], observed)], kinds)


class Runs(Cases):
    def test_what_the_promises_allow_is_no_breach(self) -> None:
        cases = {
            "nothing amiss": SOUND,
            "a full store in which room is made": replace(SOUND, made_room=[True]),
            "an event that came twice": replace(SOUND, events=[event(), event()]),
            "an agent's event": replace(SOUND, events=[Event("event-0", "run-1", 0, None), event()]),
            "a request repeated under its key": replace(SOUND, requests=[WRITE, WRITE._replace(carried_out=False)]),
        }
        self.check([], cases)

    def test_lost(self) -> None:
        cases = {
            "no trace": Observed(),
            "no outcome": replace(SOUND, events=[]),
            "no row": replace(SOUND, rows=[]),
            "no write": replace(SOUND, requests=[WRITE._replace(carried_out=False)]),
        }
        self.check(["lost"], cases)
        self.check(["lost"], {"no dead letter": SOUND}, RUN._replace(leaves_letter=True))

    def test_stuck(self) -> None:
        cases = {
            "an open run": Observed(rows=[ROW._replace(status="open")]),
            "an open run with an outcome": replace(SOUND, rows=[ROW._replace(status="open")]),
            "a message that nobody takes": replace(SOUND, backlog={"steps": 1}),
        }
        self.check(["stuck"], cases)

    def test_doubled(self) -> None:
        cases = {
            "two runs": replace(SOUND, rows=[ROW, ROW._replace(run_id="run-2")]),
            "two outcomes": replace(SOUND, events=[event(), event("event-2")]),
            "one id with other data": replace(SOUND, events=[event(), event()._replace(digest=2)]),
            "two keys": replace(SOUND, requests=[WRITE._replace(key="key-0", carried_out=False), WRITE]),
            "two unkeyed writes": replace(SOUND, requests=[WRITE._replace(key=None)] * 2),
        }
        self.check(["doubled"], cases)

    def test_wrong(self) -> None:
        cases = {
            "its status": replace(SOUND, events=[event(status="failure")]),
            "its result": replace(SOUND, events=[event(result={"paid": 6})]),
            "its row": replace(SOUND, rows=[ROW._replace(status="lost")]),
            "its write": replace(SOUND, requests=[WRITE._replace(amount=6)]),
            "its dead letter": replace(SOUND, letters=[LETTER]),
            "a stray outcome": replace(SOUND, events=[event(), event("event-2", order="order-2")]),
            "a stray run": replace(SOUND, rows=[ROW, ROW._replace(order="order-2")]),
            "a stray dead letter": replace(SOUND, letters=[LETTER._replace(order=None)]),
            "a stray undo": replace(SOUND, requests=[WRITE, UNDO]),
            "a stray approval": replace(SOUND, answers=[ANSWER]),
        }
        self.check(["wrong"], cases)
        self.check(["wrong"], {"a stray write": SOUND}, RUN._replace(pays=None))

    def test_jammed(self) -> None:
        self.check(["jammed"], {"a full store in which no room is made": replace(SOUND, made_room=[True, False])})

    def test_slow(self) -> None:
        cases = {
            "new work": replace(SOUND, recoveries=[RECOVERY._replace(working_after=61)]),
            "a service": replace(SOUND, recoveries=[RECOVERY._replace(ready_after=61)]),
        }
        self.check(["slow"], cases)


class Compensations(Cases):
    expected = RUN._replace(is_undone=True)

    def undone_by(self, *undos: Request) -> Observed:
        return replace(SOUND, requests=[WRITE, *undos])

    def test_one_undo_is_no_breach(self) -> None:
        repeat = UNDO._replace(carried_out=False)
        self.check([], {"once": self.undone_by(UNDO), "repeated under its key": self.undone_by(UNDO, repeat)})

    def test_lost(self) -> None:
        self.check(["lost"], {"never sent": SOUND, "never made": self.undone_by(UNDO._replace(carried_out=False))})

    def test_doubled(self) -> None:
        cases = {
            "two keys": self.undone_by(UNDO._replace(key="key-3", carried_out=False), UNDO),
            "two unkeyed": self.undone_by(UNDO._replace(key=None), UNDO._replace(key=None)),
        }
        self.check(["doubled"], cases)

    def test_wrong(self) -> None:
        cases = {
            "its amount": self.undone_by(UNDO._replace(amount=6)),
            "before the write": self.undone_by(UNDO._replace(at=9)),
            "said to have failed": replace(self.undone_by(UNDO), events=[event(errors=("COMPENSATION_FAILED",))]),
        }
        self.check(["wrong"], cases)


class Approvals(Cases):
    expected = RUN._replace(is_gated=True)

    def decided(self, deciders: tuple[str, ...], *answers: Answer) -> Observed:
        return replace(SOUND, events=[event(deciders=deciders)], answers=list(answers))

    def test_one_answer_that_counts_is_no_breach(self) -> None:
        cases = {
            "the other was refused": self.decided(("ada",), ANSWER, LATE_ANSWER),
            "its reply was lost": self.decided(("ben",), LATE_ANSWER),
        }
        self.check([], cases)

    def test_doubled(self) -> None:
        cases = {
            "both accepted": self.decided(("ada",), ANSWER, ANSWER._replace(person="ben")),
            "asked twice": self.decided(("ada",), ANSWER, ANSWER._replace(approval="approval-2")),
        }
        self.check(["doubled"], cases)

    def test_wrong(self) -> None:
        cases = {
            "nobody was asked": self.decided(()),
            "nobody answered": self.decided(("ada",)),
            "two decisions": self.decided(("ada", "ben"), ANSWER, LATE_ANSWER),
            "the refused answer counted": self.decided(("ben",), ANSWER, LATE_ANSWER),
            "a write ahead of its gate": self.decided(("ada",), ANSWER._replace(sent_at=11)),
        }
        self.check(["wrong"], cases)
        rejected = self.expected._replace(pays=None)
        self.check(["wrong"], {"a write after a rejection": self.decided(("ada",), ANSWER)}, rejected)


class Texts(Cases):
    expected = Expected("order-1", "pay", "success", ANY, is_streamed=True)
    sound = Observed(events=[event(result=TEXT.text)], rows=[ROW], written=[TEXT], read=[TEXT])

    def test_the_text_of_any_attempt_is_no_breach(self) -> None:
        retried = replace(self.sound, written=[TEXT._replace(text="It is late."), TEXT])
        self.check([], {"one attempt": self.sound, "two": retried})

    def test_lost(self) -> None:
        self.check(["lost"], {"no reader": replace(self.sound, read=[])})

    def test_stuck(self) -> None:
        self.check(["stuck"], {"a reader that hangs": replace(self.sound, reading=["order-1"])})

    def test_wrong(self) -> None:
        cases = {
            "a piece is missing": replace(self.sound, read=[TEXT, TEXT._replace(text="It")]),
            "the step never ended": replace(self.sound, read=[TEXT._replace(text=None)]),
            "another run's text": replace(self.sound, written=[TEXT._replace(order="order-2")]),
        }
        self.check(["wrong"], cases)
