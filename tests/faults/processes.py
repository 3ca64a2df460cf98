"""Child processes that can be killed, frozen and started again."""

import random
import signal
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


def free_ports() -> Iterator[int]:
    """Ports below the ephemeral range, so that no outgoing connection takes one while its server is down."""
    for port in random.sample(range(20000, 32000), 12000):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


@dataclass
class Process:
    name: str
    command: list[str]
    folder: Path
    variables: dict[str, str]
    user: int | None = None
    group: int | None = None
    fatal_signal: signal.Signals = signal.SIGKILL
    _child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.has_crashed():
            return
        with (self.folder / f"{self.name}.log").open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.variables,
                user=self.user,
                group=self.group,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def has_crashed(self) -> bool:
        return self._child is not None and self._child.poll() is not None

    def kill(self) -> None:
        # One that has crashed stays so, or a fault would hide the crash.
        if self._child and not self.has_crashed():
            self._child.send_signal(self.fatal_signal)
            self._child.wait()
            self._child = None

    def send(self, number: signal.Signals) -> None:
        assert self._child
        self._child.send_signal(number)
