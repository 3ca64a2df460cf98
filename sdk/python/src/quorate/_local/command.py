"""One `quorate` command, from its start to the end of all its processes."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import QuorateError
from .._steps import Step
from .bridge import background_loop, bridge

_INVALID = 2
_INTERRUPT_GRACE_SECONDS = 2
# A socket's whole path has about a hundred bytes at most.
_MAX_TEMPORARY_PATH_BYTES = 70


@dataclass
class Ended:
    status: int
    output: bytes
    notes: str

    def lines(self) -> list[Any]:
        """What it printed. A run or a case that fails is printed too, so with no line the command itself has failed."""
        if self.status in (0, 1) and self.output:
            return [json.loads(line) for line in self.output.splitlines()]
        code = "COMMAND_REFUSED" if self.status == _INVALID else "COMMAND_FAILED"
        raise QuorateError(code, self.notes.strip() or f"quorate ended with status {self.status}")


def find_binary() -> str:
    if named := os.environ.get("QUORATE_BINARY"):
        if found := shutil.which(named):
            return found
        raise QuorateError("BINARY_NOT_FOUND", f"QUORATE_BINARY is {named}, which is no program")
    beside = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable)])
    if found := shutil.which("quorate", path=beside) or shutil.which("quorate"):
        return found
    message = (
        f"the program `quorate` is neither beside {sys.executable} nor on the PATH; "
        "install it with `pip install quorate`, or name it in QUORATE_BINARY"
    )
    raise QuorateError("BINARY_NOT_FOUND", message)


@contextmanager
def private_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    # `--functions` would split the path at a comma.
    if "," in parent or len(os.fsencode(parent)) > _MAX_TEMPORARY_PATH_BYTES:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="quorate-", dir=parent) as folder:
        yield Path(folder)


def call(arguments: Sequence[str], steps: Mapping[str, Step], input: bytes = b"") -> Ended:
    loop = background_loop() if steps else None
    if loop and loop is _running_loop():
        raise RuntimeError("this would block the loop that its own functions need; await `quorate.arun` instead")
    with _started(arguments, steps, input, loop) as ended:
        return ended.result()


async def acall(arguments: Sequence[str], steps: Mapping[str, Step], input: bytes = b"") -> Ended:
    with _started(arguments, steps, input, asyncio.get_running_loop() if steps else None) as ended:
        return await asyncio.shield(asyncio.wrap_future(ended))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextmanager
def _started(
    arguments: Sequence[str], steps: Mapping[str, Step], input: bytes, loop: asyncio.AbstractEventLoop | None
) -> Iterator[Future[Ended]]:
    command = [find_binary(), *arguments, "--json"]
    variables = {"QUORATE_PYTHON": sys.executable, **os.environ}
    with ExitStack() as stack:
        if loop:
            program = stack.enter_context(bridge(steps, stack.enter_context(private_folder()), loop))
            command += ["--functions", str(program)]
        waiter = stack.enter_context(ThreadPoolExecutor(1, "quorate-command"))
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, stderr=pipe)
        stack.callback(process.kill)
        ended = waiter.submit(_wait_for, process, input)
        try:
            yield ended
        finally:
            # Neither signal is sent to a process that has ended.
            process.send_signal(signal.SIGINT)
            wait([ended], _INTERRUPT_GRACE_SECONDS)


def _wait_for(process: "subprocess.Popen[bytes]", input: bytes) -> Ended:
    """The relays share its standard error, so that ends only when they have ended too."""
    output, notes = process.communicate(input)
    return Ended(process.returncode, output, notes.decode(errors="replace"))
