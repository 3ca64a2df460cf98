from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._types import Fault, QuestionItem


class StepError(Exception):
    """Fails a step under a `code` of your own, in UPPER_SNAKE case.

    `retry` makes the error recoverable. `refused` promises that nothing was done; without that promise, a write that
    is not idempotent waits for a person.
    """

    def __init__(self, message: str, *, code: str = "TOOL_FAILED", retry: bool = False, refused: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retry = retry
        self.refused = refused


class QuorateError(Exception):
    """A request or a command that was refused or not answered. A run that fails is not an error, but an `Outcome`.

    From a client, `code` is the API's, or else `GATEWAY_UNREACHABLE`, `UNEXPECTED_RESPONSE`, `WAIT_TIMEOUT` or
    `QUESTION_OPEN`. Without a fleet, it is `BINARY_NOT_FOUND`, `COMMAND_REFUSED` or `COMMAND_FAILED`.
    `status` is the HTTP status, `faults` says what is wrong with a contract, `run_id` names the run that a wait or a
    stream left, and `question` is what that run asks.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: int | None = None,
        faults: Sequence[Fault] = (),
        run_id: str | None = None,
        question: QuestionItem | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.status = status
        self.faults = list(faults)
        self.run_id = run_id
        self.question = question

    def __str__(self) -> str:
        errors = [fault for fault in self.faults if fault["severity"] == "error"]
        lines = [f"  {fault['code']}: {fault['message']}; {fault['remedy']}" for fault in errors]
        return "\n".join([f"{self.code}: {self.message}", *lines])
