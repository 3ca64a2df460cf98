"""A broker, a Redis and services on this machine, in a temporary folder."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[str], ready: str, folder: str, variables: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen(
        command, cwd=folder, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            if not any(ready in line for line in process.stdout or []):
                sys.exit(f"{command[0]} did not start")
            yield
        finally:
            process.kill()


class Fleet(ExitStack):
    def __init__(self, quorate: str) -> None:
        super().__init__()
        nats, redis = free_port(), free_port()
        self.quorate = str(Path(quorate).resolve())
        self.folder = self.enter_context(tempfile.TemporaryDirectory())
        self.variables = {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "QUORATE_NATS_URL": f"nats://127.0.0.1:{nats}",
            "QUORATE_REDIS_URL": f"redis://127.0.0.1:{redis}",
        }
        broker = os.environ.get("NATS_SERVER", "nats-server")
        self.start("Server is ready", broker, f"-js -a 127.0.0.1 -p {nats} -sd .")
        self.start("Ready to accept", "redis-server", f"--bind 127.0.0.1 --port {redis}")

    def start(self, ready: str, program: str, arguments: str) -> None:
        self.enter_context(running([program, *arguments.split()], ready, self.folder, self.variables))

    def serve(self, *roles: str) -> None:
        for role in roles:
            self.start("serving", self.quorate, f"serve {role}")

    def write(self, name: str, text: str) -> None:
        Path(self.folder, name).write_text(text)

    def command(self, arguments: str) -> list[str]:
        words = [self.quorate, *arguments.split()]
        done = subprocess.run(words, cwd=self.folder, env=self.variables, text=True, capture_output=True, check=True)
        return done.stdout.splitlines()
