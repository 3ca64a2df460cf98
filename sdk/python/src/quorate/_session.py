"""Our side of the function protocol, with one worker. Whoever owns a session reads its lines and runs its loop."""

from __future__ import annotations

import contextvars
import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from ._calls import Call
from ._errors import StepError
from ._steps import Step

if TYPE_CHECKING:
    import asyncio


def greeting(steps: Mapping[str, Step]) -> bytes:
    fields = {
        "protocol": 1,
        "functions": list(steps),
        "concurrent": [name for name, step in steps.items() if step.is_async],
        "descriptions": {name: description for name, step in steps.items() if (description := step.describe())},
    }
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n"


class Session:
    """A plain function runs on the thread that calls `take`. An async one becomes a task of the loop."""

    def __init__(
        self, steps: Mapping[str, Step], answers: BinaryIO, loop: Callable[[], asyncio.AbstractEventLoop]
    ) -> None:
        self._steps = steps
        self._answers = answers
        self._loop = loop
        self._writing = threading.Lock()
        # Only the loop touches these.
        self.tasks: dict[int | None, asyncio.Task[None]] = {}
        self._cancelled: set[int | None] = set()

    def write(self, line: bytes) -> None:
        # A worker that has gone wants no answer, and the reader is about to learn of that.
        with self._writing, suppress(OSError, ValueError):
            self._answers.write(line)
            self._answers.flush()

    def take(self, line: bytes) -> bool:
        """Acts on a line. It returns whether that has left a call without an id to the loop."""
        request = json.loads(line)
        if "cancel" in request:
            self._loop().call_soon_threadsafe(self._cancel, request["cancel"])
            return False
        step = self._steps.get(request["function"])
        call = Call(request, step, self.write)
        context = contextvars.copy_context()
        context.run(call.enter)
        begin = call.invoke if step and step.is_async else context.run(_run_plain, call)
        if begin is None:
            return False
        self._loop().call_soon_threadsafe(self._start, call, begin, context=context)
        return call.id is None

    def cancel_all(self) -> None:
        """It must be called on the loop."""
        for id in self.tasks:
            self._cancel(id)

    def _start(self, call: Call, begin: Callable[[], object]) -> None:
        def finish(_: object) -> None:
            # The next call without an id may have taken its place.
            if self.tasks.get(call.id) is task:
                del self.tasks[call.id]
            self._cancelled.discard(call.id)
            # This counts only if there is no answer yet, as with a task that was cancelled before it began.
            call.fail(StepError("the call was given up", code="CANCELLED"))

        task = self._loop().create_task(self._run_async(call, begin))
        self.tasks[call.id] = task
        task.add_done_callback(finish)

    async def _run_async(self, call: Call, begin: Callable[[], object]) -> None:
        try:
            output = begin()
            if inspect.isawaitable(output):
                output = await output
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # noqa: BLE001
            if call.id not in self._cancelled:
                call.fail(error)
        else:
            call.succeed(output)

    def _cancel(self, id: int | None) -> None:
        # Its answer may have crossed this line. A second cancellation would cut short its cleaning up.
        if id in self.tasks and id not in self._cancelled:
            self._cancelled.add(id)
            self.tasks[id].cancel()


def _run_plain(call: Call) -> Callable[[], Awaitable[object]] | None:
    """It answers the call, unless the function gives something to await, as a plain wrapper of an async one does."""
    try:
        output = call.invoke()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001
        call.fail(error)
        return None
    if inspect.isawaitable(output):
        return lambda: output
    call.succeed(output)
    return None
