"""Prints what a test has found."""

from collections import Counter
from typing import get_args

from evidence import SHOWN
from records import Breach, Kind, Observed, Recovery


def counted(counts: Counter[str]) -> str:
    return f"{counts.total()} ({', '.join(f'{count} {name}' for name, count in sorted(counts.items())) or 'none'})"


def made(observed: Observed, is_undo: bool) -> str:
    requests = [request for request in observed.requests if request.is_undo == is_undo]
    return f"{sum(request.carried_out for request in requests)}, from {len(requests)} requests"


def print_recoveries(recoveries: list[Recovery]) -> None:
    def longest(seconds: list[float]) -> str:
        return f"{max(seconds):.1f}" if seconds else "-"

    print("\nThe most seconds from the end of a cause until new work was done, and until all services were ready:")
    print(f"{'':18}{'faults':>7}{'alone':>8}{'paired':>8}{'ready':>8}")
    for kind in sorted({kind for recovery in recoveries for kind in recovery.kinds}):
        its = [recovery for recovery in recoveries if kind in recovery.kinds]
        count = sum(recovery.kinds.count(kind) for recovery in its)
        alone = longest([recovery.working_after for recovery in its if len(recovery.kinds) == 1])
        paired = longest([recovery.working_after for recovery in its if len(recovery.kinds) > 1])
        ready = longest([recovery.ready_after for recovery in its])
        print(f"{kind:18}{count:7}{alone:>8}{paired:>8}{ready:>8}")


def print_all(
    triggers: int, repeats: int, findings: Counter[str], observed: Observed, breaches: list[Breach], seconds: float
) -> None:
    sizes = [len(recovery.kinds) for recovery in observed.recoveries]
    lines = {
        "triggers": f"{triggers}, and {repeats} repeats",
        "runs": counted(Counter(row.status for row in observed.rows)) + ", with children and probes",
        "writes": made(observed, is_undo=False),
        "undos": made(observed, is_undo=True),
        "in doubt": counted(findings),
        "approvals": f"{len({answer.approval for answer in observed.answers})}, from {len(observed.answers)} answers",
        "texts": f"{len(observed.read)} read, from {len(observed.written)} calls of the model",
        "faults": f"{sum(sizes)}, with {sizes.count(2)} pairs",
        **{kind: sum(breach.kind == kind for breach in breaches) for kind in get_args(Kind)},
        "seconds": round(seconds),
    }
    for name, value in lines.items():
        print(f"{name:9} {value}")
    if observed.recoveries:
        print_recoveries(observed.recoveries)
    for breach in breaches[:SHOWN]:
        print(f"{breach.kind}: {breach.subject}: {breach.detail}", *breach.runs)
