"""`quorate test`, one case at a time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._steps import Functions, steps_among
from .command import call


@dataclass(frozen=True)
class Case:
    """One of a contract's test cases. As text, it is its name."""

    contract: Path
    name: str

    def __str__(self) -> str:
        return self.name

    def check(self, *, functions: Functions | None = None, options: Sequence[str] = ()) -> None:
        """Runs it, and raises `AssertionError` with its faults unless it passes.

        `functions` are as for `run`, and `options` are further arguments of `quorate test`.
        """
        # This keeps our frame out of pytest's report.
        __tracebackhide__ = True
        arguments = ["test", str(self.contract), f"--case={self.name}", *options]
        for trial in call(arguments, steps_among(functions)).lines():
            if not trial["passed"]:
                verdict = "could not be scored" if trial["passed"] is None else "failed"
                faults = [f"  {fault}" for fault in trial["faults"]]
                raise AssertionError("\n".join([f"{trial['file']}: `{self.name}` {verdict}", *faults]))


def cases(path: str | os.PathLike[str]) -> list[Case]:
    """The test cases of a contract, or of all contracts in a folder."""
    listed = call(["test", os.path.abspath(path), "--list"], {}).lines()
    # Cases of one name are run together.
    return list(dict.fromkeys(Case(Path(line["contract"]), line["case"]) for line in listed))
