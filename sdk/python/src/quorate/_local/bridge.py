"""Serves this process's functions on a Unix socket. Each process that the child would start for them is a connection."""

import asyncio
import contextvars
import functools
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from .._session import Session, greeting
from .._steps import Step

_starting = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """It outlasts each command, since clients and pools are tied to the loop that first used them."""
    with _starting:
        return _loop_of_process(os.getpid())


@functools.cache
def _loop_of_process(_pid: int) -> asyncio.AbstractEventLoop:
    """A forked process has none of its parent's threads, and so needs a loop of its own."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            # A task that raises one of these stops the loop, which later commands still need.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run, name="quorate-loop", daemon=True).start()
    return loop


@contextmanager
def bridge(steps: Mapping[str, Step], folder: Path, loop: asyncio.AbstractEventLoop) -> Iterator[Path]:
    """It gives the program to name in `--functions`. Whoever can enter the folder can call the functions."""
    program = folder / "functions.py"
    program.write_bytes(files("quorate._local").joinpath("relay.py").read_bytes())
    serve = functools.partial(_serve, steps, greeting(steps), loop)
    stop, stopped = socket.socketpair()
    with socket.socket(socket.AF_UNIX) as listener, stop, stopped:
        listener.bind(str(folder / "socket"))
        listener.listen()
        accepting = _start_thread(lambda: _accept(listener, stopped, serve))
        try:
            yield program
        finally:
            stop.sendall(b".")
            accepting.join()


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    """It sees the caller's context variables. It is a daemon, since a function that was given up may never return."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name="quorate-bridge", daemon=True)
    thread.start()
    return thread


def _accept(listener: socket.socket, stopped: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    poll.register(stopped, select.POLLIN)
    while stopped.fileno() not in dict(poll.poll()):
        connection, _ = listener.accept()
        _start_thread(functools.partial(serve, connection))


def _serve(steps: Mapping[str, Step], hello: bytes, loop: asyncio.AbstractEventLoop, connection: socket.socket) -> None:
    with suppress(OSError), connection, connection.makefile("rb") as calls, connection.makefile("wb") as answers:
        session = Session(steps, answers, lambda: loop)
        session.write(hello)
        try:
            for line in calls:
                # The relay may have been killed in the middle of one.
                if line.endswith(b"\n"):
                    session.take(line)
        finally:
            # The worker kills a relay to stop its calls. A loop that is closed has none left.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(session.cancel_all)
