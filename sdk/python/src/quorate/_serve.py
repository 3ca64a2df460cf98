"""Serves a file's steps to a worker, by lines of JSON on standard input and output.

Everything runs on the main thread, so a function can use what its file has opened there, such as a SQLite connection.
The event loop stands still while a plain function runs, so that one may call `asyncio.run`.
"""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from ._session import Session, greeting
from ._steps import Step, steps_of_file

if TYPE_CHECKING:
    import asyncio

_EXIT_GRACE_SECONDS = 2
_READ_BYTES = 1 << 16


def serve() -> NoReturn:
    """Answers a worker's calls to the registered steps, and ends the process when the worker is done with it."""
    steps = steps_of_file()
    calls, answers = _take_standard_streams()
    server = _Server(steps, calls, answers)
    # The first line break ends whatever was printed before.
    server.session.write(b"\n" + greeting(steps))
    for line in server.lines():
        if server.session.take(line):
            server.finish_calls()

    # Python waits for all threads before it exits, and a step may have left one that never ends.
    last_resort = threading.Timer(_EXIT_GRACE_SECONDS, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
    server.finish_calls()
    sys.exit(0)


class _Server:
    def __init__(self, steps: dict[str, Step], calls: int, answers: BinaryIO) -> None:
        self.session = Session(steps, answers, self._get_loop)
        self._calls = calls
        self._loop: asyncio.AbstractEventLoop | None = None

    def lines(self) -> Iterator[bytes]:
        """The loop runs while this waits for the next."""
        pieces: list[bytes] = []
        while chunk := self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line = b"".join([*pieces, end])
                pieces.clear()
                yield line
            pieces.append(rest)
        if line := b"".join(pieces):
            yield line

    def finish_calls(self) -> None:
        async def finished() -> None:
            import asyncio

            if self.session.tasks:
                await asyncio.wait(self.session.tasks.values())

        if self._loop:
            self._run_until(self._loop.create_task(finished()))

    def _get_loop(self) -> asyncio.AbstractEventLoop:
        """One loop serves all calls, since clients and pools are tied to the loop that first used them."""
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._loop

    def _read(self) -> bytes:
        if self._loop:
            self._run_until_readable(self._loop)
        return os.read(self._calls, _READ_BYTES)

    def _run_until_readable(self, loop: asyncio.AbstractEventLoop) -> None:
        readable = loop.create_future()

        def notice() -> None:
            loop.remove_reader(self._calls)
            readable.set_result(None)

        try:
            loop.add_reader(self._calls, notice)
        except PermissionError:
            # A file cannot be watched, and never keeps its reader waiting.
            return
        self._run_until(readable)

    def _run_until(self, future: asyncio.Future[Any]) -> None:
        loop = future.get_loop()
        future.add_done_callback(lambda _: loop.stop())
        while not future.done():
            try:
                loop.run_forever()
            except SystemExit:
                # A task that a call has started may exit. That reaches the call too, and must spoil no other.
                if not self.session.tasks:
                    raise


def _take_standard_streams() -> tuple[int, BinaryIO]:
    """Moves the protocol to descriptors of its own, out of the reach of prints, C libraries and child processes."""
    calls, answers = os.dup(0), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return calls, answers
