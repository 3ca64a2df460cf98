"""What a role's function tells the worker while it works."""

import math
import operator

from ._calls import current_call

_MAX_TOKENS = 2**32 - 1
# Even if each is escaped, so many stay well within a line.
_MAX_PIECE_CHARACTERS = 1_000_000


def report_usage(
    *, input_tokens: int = 0, output_tokens: int = 0, cost: float | None = None, model: str | None = None
) -> None:
    """Counts one call that this step has made to a model, in the outcome, in budgets, in caps and in usage.

    Give its `cost`, or the name of a `model` that has prices in `quorate.toml`. Outside a step, this does nothing.
    """
    call = current_call.get()
    if call is None:
        return
    if not call.takes_reports:
        raise RuntimeError(f"only a role's function can report usage, and {call.name} was not called as one")
    # The worker could not read anything else, and would fail every call that the process has.
    usage: dict[str, object] = {"input_tokens": _count(input_tokens), "output_tokens": _count(output_tokens)}
    if cost is not None:
        if not 0 <= float(cost) < math.inf:
            raise ValueError(f"a cost cannot be {cost}")
        usage["cost"] = float(cost)
    if model is not None:
        if not isinstance(model, str):
            raise TypeError(f"`model` is a name, and not a {type(model).__name__}")
        usage["model"] = model
    call.report({"usage": usage})


def stream_text(text: str) -> None:
    """Adds to the text that readers of this step see, if its role has `stream: true`.

    Outside a step, and in a tool, this does nothing.
    """
    call = current_call.get()
    if call is None or not call.takes_reports:
        return
    if not isinstance(text, str):
        raise TypeError(f"only text can be streamed, and not a {type(text).__name__}")
    for start in range(0, len(text), _MAX_PIECE_CHARACTERS):
        call.report({"text": text[start : start + _MAX_PIECE_CHARACTERS]})


def _count(tokens: int) -> int:
    count = operator.index(tokens)
    if not 0 <= count <= _MAX_TOKENS:
        raise ValueError(f"a count of tokens cannot be {count}")
    return count
