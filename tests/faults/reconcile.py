"""Holds what happened against what was asked for. No I/O.

An order is one trigger. It is the correlation id of that trigger's runs, and an argument of their writes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
Kind = Literal["lost", "stuck", "doubled", "wrong"]


@dataclass(frozen=True)
class Expected:
    order: str
    workflow: str
    status: str
    result: Any
    writes: bool = False
    leaves_letter: bool = False


@dataclass(frozen=True)
class Request:
    """What a tool was sent. Only the keyed tool's requests have a key."""

    order: str
    amount: int
    key: str | None
    carried_out: bool


@dataclass
class Observed:
    events: list[Json] = field(default_factory=list)
    """The CloudEvents of the outcomes' stream."""
    runs: list[Json] = field(default_factory=list)
    """The ledger's rows."""
    letters: list[Json] = field(default_factory=list)
    """The `data` of each dead letter."""
    requests: list[Request] = field(default_factory=list)
    backlog: dict[str, int] = field(default_factory=dict)
    """How many messages each work queue holds."""


class Breach(NamedTuple):
    kind: Kind
    subject: str
    detail: str
    runs: tuple[str, ...] = ()


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> defaultdict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def place(item: Json) -> tuple[str, str]:
    return item["correlation_id"], item["workflow_id"]


def reconcile(expected: list[Expected], observed: Observed) -> list[Breach]:
    breaches = [Breach("stuck", name, f"{count} messages left") for name, count in observed.backlog.items() if count]
    events = []
    for event_id, (first, *repeats) in grouped(observed.events, lambda event: event["id"]).items():
        events.append(first["data"])
        if any(repeat["data"] != first["data"] for repeat in repeats):
            breaches.append(Breach("doubled", event_id, "repeated with other data", (first["data"]["run_id"],)))

    outcomes = grouped((event for event in events if event["source"]["type"] == "workflow"), place)
    rows, letters = grouped(observed.runs, place), grouped(observed.letters, place)
    requests = grouped(observed.requests, lambda request: request.order)
    for run in expected:
        at = run.order, run.workflow
        its_outcomes, its_rows = outcomes.pop(at, []), rows.pop(at, [])
        its_letters, its_requests = letters.pop(at, []), requests.pop(run.order, []) if run.writes else []
        ids = tuple(sorted({item["run_id"] for item in its_outcomes + its_rows}))
        faults = [*check_run(run, ids, its_outcomes, its_rows), *check_doubled_write(its_requests)]
        if not faults:
            faults = [*check_write(run, its_requests), *check_letters(run, its_letters)]
        breaches += [Breach(kind, " ".join(at), detail, ids) for kind, detail in faults]

    for what, strays in [("an outcome", outcomes), ("a run", rows), ("a dead letter", letters)]:
        breaches += [Breach("wrong", f"{at[0]} {at[1]}", f"{what} that no trigger asked for") for at in strays]
    return breaches + [Breach("wrong", order, "a write that no run should make") for order in requests]


def check_run(
    run: Expected, ids: tuple[str, ...], outcomes: list[Json], rows: list[Json]
) -> Iterator[tuple[Kind, str]]:
    if len(ids) > 1 or len(outcomes) > 1:
        yield "doubled", f"{len(ids)} runs and {len(outcomes)} outcomes"
    elif any(row["status"] == "open" for row in rows):
        yield "stuck", "still open"
    elif not outcomes:
        yield "lost", f"no outcome; in the ledger: {[row['status'] for row in rows]}"
    elif (outcomes[0]["status"], outcomes[0]["result"]) != (run.status, run.result):
        got = {name: outcomes[0].get(name) for name in ["status", "result", "errors"]}
        yield "wrong", f"expected {run.status} with {run.result}, got {got}"
    elif not rows:
        yield "lost", "not in the ledger"
    elif rows[0]["status"] != run.status:
        yield "wrong", f"the ledger has it as {rows[0]['status']}"


def check_doubled_write(requests: list[Request]) -> Iterator[tuple[Kind, str]]:
    keys, done = {request.key for request in requests}, sum(request.carried_out for request in requests)
    if len(keys) > 1 or done > 1:
        yield "doubled", f"its write was carried out {done} times, under the keys {keys}"


def check_write(run: Expected, requests: list[Request]) -> Iterator[tuple[Kind, str]]:
    if run.writes and not any(request.carried_out for request in requests):
        yield "lost", "its write was never carried out"
    elif any(request.amount != run.result["paid"] for request in requests):
        yield "wrong", f"its write was sent as {requests}"


def check_letters(run: Expected, letters: list[Json]) -> Iterator[tuple[Kind, str]]:
    count = len({letter["id"] for letter in letters})
    if count > run.leaves_letter:
        yield "wrong", f"an unexpected dead letter: {[letter['errors'] for letter in letters]}"
    elif count < run.leaves_letter:
        yield "lost", "no dead letter"
