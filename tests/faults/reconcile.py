"""Holds what happened against what was asked for. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from records import Answer, Breach, Event, Expected, Kind, Letter, Observed, Outcome, Recovery, Request, Row, Text

T = TypeVar("T")
Findings = Iterator[tuple[Kind, str]]

RECOVERY_LIMIT = 60


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> defaultdict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def place(item: Expected | Outcome | Row | Letter) -> tuple[str | None, str]:
    return item.order, item.workflow


def order_of(item: Request | Answer | Text) -> str:
    return item.order


def reconcile(expected: list[Expected], observed: Observed) -> list[Breach]:
    breaches = [Breach("stuck", name, f"{count} messages left") for name, count in observed.backlog.items() if count]
    breaches += [Breach("stuck", order, "a reader still waits for the outcome") for order in observed.reading]
    breaches += [breach for recovery in observed.recoveries for breach in check_recovery(recovery)]
    for number, made_room in enumerate(observed.made_room, 1):
        if not made_room:
            breaches.append(Breach("jammed", f"full store {number}", "no room was made for the open runs"))
    firsts: dict[str, Event] = {}
    for event in observed.events:
        if firsts.setdefault(event.id, event).digest != event.digest:
            breaches.append(Breach("doubled", event.id, "repeated with other data", (event.run_id,)))

    outcomes = grouped(((it.run_id, it.outcome) for it in firsts.values() if it.outcome), lambda it: place(it[1]))
    rows, letters = grouped(observed.rows, place), grouped(observed.letters, place)
    writes = grouped((request for request in observed.requests if not request.is_undo), order_of)
    undos = grouped((request for request in observed.requests if request.is_undo), order_of)
    answers = grouped(observed.answers, order_of)
    written, read = grouped(observed.written, order_of), grouped(observed.read, order_of)
    for run in expected:
        ended, its_rows = outcomes.pop(place(run), []), rows.pop(place(run), [])
        its_outcomes, its_letters = [outcome for _, outcome in ended], letters.pop(place(run), [])
        its_writes = writes.pop(run.order, []) if run.pays is not None else []
        its_undos = undos.pop(run.order, []) if run.is_undone else []
        its_answers = answers.pop(run.order, []) if run.is_gated else []
        ids = tuple(sorted({run_id for run_id, _ in ended} | {row.run_id for row in its_rows}))
        findings = [
            *check_run(run, ids, its_outcomes, its_rows),
            *check_doubled("write", its_writes),
            *check_doubled("undo", its_undos),
        ]
        # The rest would only repeat that a run has not ended as it should.
        if not findings:
            findings += check_letters(run, its_letters)
            if run.pays is not None:
                findings += check_made("write", run.pays, its_writes)
            if run.pays is not None and run.is_undone:
                findings += check_made("undo", run.pays, its_undos)
                findings += check_undo_came_last(its_writes, its_undos)
            if run.is_gated:
                findings += check_approval(its_outcomes[0], its_answers, its_writes)
            if run.is_streamed:
                findings += check_text(its_outcomes[0], written[run.order], read[run.order])
        breaches += [Breach(kind, f"{run.order} {run.workflow}", detail, ids) for kind, detail in findings]

    for what, places in [("an outcome", list(outcomes)), ("a run", list(rows)), ("a dead letter", list(letters))]:
        breaches += [Breach("wrong", f"{at[0]} {at[1]}", f"{what} that no trigger asked for") for at in places]
    for what, orders in [("a write", list(writes)), ("an undo", list(undos)), ("an approval", list(answers))]:
        breaches += [Breach("wrong", order, f"{what} that no run should have") for order in orders]
    return breaches


def check_recovery(recovery: Recovery) -> Iterator[Breach]:
    subject = f"{' with '.join(recovery.kinds)} ({recovery.probe})"
    if recovery.working_after > RECOVERY_LIMIT:
        yield Breach("slow", subject, f"new work was done only after {recovery.working_after:.0f} s")
    elif recovery.ready_after > RECOVERY_LIMIT:
        yield Breach("slow", subject, f"a service was ready only after {recovery.ready_after:.0f} s")


def check_run(run: Expected, ids: tuple[str, ...], outcomes: list[Outcome], rows: list[Row]) -> Findings:
    if len(ids) > 1 or len(outcomes) > 1:
        yield "doubled", f"{len(ids)} runs and {len(outcomes)} outcomes"
    elif any(row.status == "open" for row in rows):
        yield "stuck", "still open"
    elif not outcomes:
        yield "lost", f"no outcome; in the ledger: {[row.status for row in rows]}"
    elif (outcomes[0].status, outcomes[0].result) != (run.status, run.result):
        yield "wrong", f"expected {run.status} with {run.result}, got {outcomes[0]}"
    elif "COMPENSATION_FAILED" in outcomes[0].errors:
        yield "wrong", "it says that its write was not undone"
    elif not rows:
        yield "lost", "not in the ledger"
    elif rows[0].status != run.status:
        yield "wrong", f"the ledger has it as {rows[0].status}"


def check_doubled(what: str, requests: list[Request]) -> Findings:
    keys, done = {request.key for request in requests}, sum(request.carried_out for request in requests)
    if len(keys) > 1 or done > 1:
        yield "doubled", f"its {what} was carried out {done} times, under the keys {keys}"


def check_made(what: str, amount: int, requests: list[Request]) -> Findings:
    if not any(request.carried_out for request in requests):
        yield "lost", f"its {what} was never carried out"
    elif any(request.amount != amount for request in requests):
        yield "wrong", f"its {what} was sent as {requests}"


def check_undo_came_last(writes: list[Request], undos: list[Request]) -> Findings:
    if any(write.carried_out and undo.at < write.at for write in writes for undo in undos):
        yield "wrong", "its undo came before its write"


def check_letters(run: Expected, letters: list[Letter]) -> Findings:
    count = len({letter.id for letter in letters})
    if count > run.leaves_letter:
        yield "wrong", f"an unexpected dead letter: {[letter.errors for letter in letters]}"
    elif count < run.leaves_letter:
        yield "lost", "no dead letter"


def check_approval(outcome: Outcome, answers: list[Answer], writes: list[Request]) -> Findings:
    """An answer may count though its sender was never told so, but one that was accepted must be the one."""
    approvals = {answer.approval for answer in answers}
    accepted = {answer.person for answer in answers if answer.was_accepted}
    candidates = accepted or {answer.person for answer in answers}
    if len(approvals) > 1 or len(accepted) > 1:
        yield "doubled", f"{len(approvals)} approvals, and the answers of {sorted(accepted)} were accepted"
    elif len(outcome.deciders) != 1 or outcome.deciders[0] not in candidates:
        yield "wrong", f"decided by {outcome.deciders}, but answered by {sorted(candidates)}"
    elif any(write.at < min(answer.sent_at for answer in answers) for write in writes):
        yield "wrong", "its write came ahead of its gate"


def check_text(outcome: Outcome, written: list[Text], read: list[Text]) -> Findings:
    if outcome.result not in [it.text for it in written]:
        yield "wrong", f"the model never wrote {outcome.result!r}"
    elif not read:
        yield "lost", "no reader was told the outcome"
    elif others := [it.text for it in read if it.text != outcome.result]:
        yield "wrong", f"the step's text is {outcome.result!r}, but readers ended with {others}"
