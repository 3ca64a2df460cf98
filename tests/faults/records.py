"""What was asked for, and what was seen. A long test holds a million of these, so they keep only what is checked.

An order is one trigger. It is the correlation id of that trigger's runs, and an argument of their writes.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Kind = Literal["lost", "stuck", "doubled", "wrong", "slow", "jammed"]


class Expected(NamedTuple):
    order: str
    workflow: str
    status: str
    result: Any
    pays: int | None = None
    """The amount of its write."""
    is_undone: bool = False
    leaves_letter: bool = False
    is_gated: bool = False
    is_streamed: bool = False


class Outcome(NamedTuple):
    order: str
    workflow: str
    status: str
    result: Any
    errors: tuple[str, ...] = ()
    deciders: tuple[str, ...] = ()
    """Who answered its approvals."""


class Event(NamedTuple):
    id: str
    run_id: str
    digest: int
    """Of its data."""
    outcome: Outcome | None
    """An agent's event has none."""


class Row(NamedTuple):
    """A run in the ledger's listing."""

    order: str
    workflow: str
    run_id: str
    status: str


class Letter(NamedTuple):
    order: str | None
    workflow: str
    id: str
    errors: tuple[str, ...] = ()


class Request(NamedTuple):
    """What a tool was sent. Only the keyed tools' requests have a key."""

    order: str
    amount: int
    key: str | None
    carried_out: bool
    at: float
    is_undo: bool = False


class Answer(NamedTuple):
    """One try to decide an approval."""

    order: str
    approval: str
    person: str
    sent_at: float
    was_accepted: bool


class Text(NamedTuple):
    order: str
    text: str | None
    """For a reader, None if the outcome came before the step's `end`."""


class Recovery(NamedTuple):
    kinds: tuple[str, ...]
    """Of the faults that came together."""
    probe: str
    working_after: float
    """The seconds from the end of the cause until the ledger listed the probe as ended."""
    ready_after: float
    """Likewise, until each service had said that it was ready."""


@dataclass
class Observed:
    events: list[Event] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    letters: list[Letter] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    written: list[Text] = field(default_factory=list)
    """Each text that the model began."""
    read: list[Text] = field(default_factory=list)
    """What each reader held when it was told the outcome."""
    reading: list[str] = field(default_factory=list)
    """The orders of the readers that still wait for it."""
    recoveries: list[Recovery] = field(default_factory=list)
    made_room: list[bool] = field(default_factory=list)
    """For each full store, whether the fleet gave up padding so that open runs could go on."""
    backlog: dict[str, int] = field(default_factory=dict)
    """How many messages each work queue holds."""


class Breach(NamedTuple):
    kind: Kind
    subject: str
    detail: str
    runs: tuple[str, ...] = ()
