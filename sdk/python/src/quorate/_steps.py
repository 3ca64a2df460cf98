"""Answers a worker's calls, which come and go as lines of JSON on standard input and output."""

import functools
import inspect
import io
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, TypeVar, overload

from ._json import encode

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_EXIT_GRACE_SECONDS = 2
# The fields of a call that a function gets if it has parameters of these names.
_OFFERED = ("key", "correlation_id", "traceparent")

_steps: dict[str, Callable[[dict[str, Any]], Any]] = {}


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


@overload
def step(target: T, /, *, name: str | None = None) -> T: ...
@overload
def step(*, name: str) -> Callable[[T], T]: ...
def step(target: Any = None, /, *, name: str | None = None) -> Any:
    """Registers a function, or anything with `ainvoke` or `invoke`, for `serve`, and returns it unchanged.

    It is called with the step's input. A function with a further parameter `key`, `correlation_id` or `traceparent`
    gets there the idempotency key, the run's correlation id or the W3C trace context.
    """
    if target is None:
        return functools.partial(step, name=name)
    function = getattr(target, "ainvoke", None) or getattr(target, "invoke", None) or target
    if not callable(function):
        raise TypeError(f"a step is a function or has `invoke`, unlike this {type(target).__name__}")
    name = name or getattr(target, "__name__", "")
    if not name or name == "<lambda>":
        raise TypeError("this step needs a name: step(..., name=...)")
    if name in _steps:
        raise ValueError(f"there is already a step named {name}")
    wanted = _wanted_fields(function)
    _steps[name] = lambda call: function(call.get("input"), **{field: call.get(field) for field in wanted})
    return target


def serve() -> NoReturn:
    """Answers a worker's calls to the registered steps, and ends the process when the worker is done with it."""
    calls, answers = _take_standard_streams()
    # The first line break ends whatever was printed before.
    answers.write(b"\n" + json.dumps({"protocol": 1, "functions": list(_steps)}).encode() + b"\n")
    answers.flush()
    for line in calls:
        answers.write(_answer(json.loads(line)) + b"\n")
        answers.flush()

    # Python waits for all threads before it exits, and a step may have left one that never ends.
    last_resort = threading.Timer(_EXIT_GRACE_SECONDS, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
    sys.exit(0)


def _wanted_fields(function: Callable[..., Any]) -> list[str]:
    try:
        further = list(inspect.signature(function).parameters)[1:]
    except ValueError:
        return []
    return [name for name in further if name in _OFFERED]


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the protocol to descriptors of its own, out of the reach of prints, C libraries and child processes."""
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return calls, answers


@functools.cache
def _loop() -> "asyncio.AbstractEventLoop":
    """One loop serves all calls, since clients and pools are tied to the loop that first used them."""
    import asyncio

    return asyncio.new_event_loop()


def _answer(call: dict[str, Any]) -> bytes:
    name = call["function"]
    if name not in _steps:
        return _failure(StepError(f"there is no step named {name}", code="TOOL_NOT_CONFIGURED", refused=True))
    try:
        output = _steps[name](call)
        if inspect.isawaitable(output):
            output = _loop().run_until_complete(output)
    except StepError as error:
        return _failure(error)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001
        # The message may quote the input, so it goes to the run and stays out of the worker's log.
        kind = type(error).__name__
        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"{name} raised {kind}:\n{frames}", end="", file=sys.stderr, flush=True)
        return _failure(StepError(f"{kind}: {error}"))
    try:
        return b'{"output":' + encode(output, "output") + b"}"
    except Exception as error:  # noqa: BLE001
        return _failure(StepError(str(error), code="OUTPUT_INVALID"))


def _failure(error: StepError) -> bytes:
    fields = {"code": error.code, "message": str(error), "retry": bool(error.retry), "refused": bool(error.refused)}
    return json.dumps({"error": fields}, ensure_ascii=False, default=str).encode(errors="replace")
