"""What the tests share."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import TypeVar

import pytest

from quorate import Client, Contract, QuorateError, Task, Tool

HERE = Path(__file__).resolve().parent
T = TypeVar("T")
VISITOR = "qv_" + "5a" * 32


class Fleet:
    def __init__(self, launcher: "subprocess.Popen[bytes]") -> None:
        assert launcher.stdin and launcher.stdout
        self.commands, self.reports = launcher.stdin, launcher.stdout
        self.details: dict[str, str] = json.loads(self.reports.readline())

    def command(self, line: str) -> str:
        self.commands.write(f"{line}\n".encode())
        return json.loads(self.reports.readline()) or ""

    def restart_gateway(self) -> None:
        self.command("restart")

    def release_reply(self) -> None:
        self.command("release")

    def worker_log(self) -> str:
        return Path(self.details["worker_log"]).read_text()


class Guest:
    """A call that has come to a meeting, and waits there."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid = int(connection.recv(100))

    def release(self) -> None:
        self.connection.sendall(b"\n")

    def last_words(self) -> bytes:
        """It waits until the call has hung up. One whose process is killed says nothing."""
        with self.connection.makefile("rb") as words:
            return words.read()


class Meeting(ExitStack):
    """Functions connect to it, so that a test knows when they have begun, and decides when they end."""

    def __init__(self) -> None:
        super().__init__()
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.input = {"port": self.listener.getsockname()[1]}

    def next_guest(self) -> Guest:
        return Guest(self.enter_context(self.listener.accept()[0]))


def calling(workflow_id: str, tool: Tool, *, gated: bool = False) -> Contract:
    """A workflow whose one step calls a function."""
    return {
        "workflow_id": workflow_id,
        "tool_dependencies": {"tool": {"effect": "pure", **tool}},
        "side_effects": ["tool"] if tool.get("effect") == "write" else [],
        "approval_requirements": [{"before": "work"}] if gated else "none",
        "execution_pattern": {
            "primary": "sequential",
            "steps": [{"step_id": "work", "step_type": "deterministic", "function_ref": "tool"}],
        },
    }


def deploy(client: Client, workflow_id: str, tool: Tool, *, gated: bool = False) -> None:
    client.deploy(calling(workflow_id, tool, gated=gated), draft=True)


def deploy_steps(client: Client, workflow_id: str, *steps: Task) -> None:
    contract: Contract = {
        "workflow_id": workflow_id,
        "execution_pattern": {"primary": "sequential", "steps": list(steps)},
    }
    client.deploy(contract, draft=True)


def listed(count: int, listing: Callable[[], Iterator[T]]) -> list[T]:
    """Nothing announces that a list has caught up, so it is asked until it has."""
    deadline = time.monotonic() + 30
    while len(items := list(listing())) != count:
        assert time.monotonic() < deadline, f"the list has {len(items)} items, not {count}"
    return items


def refusal(request: Callable[[], object]) -> QuorateError:
    with pytest.raises(QuorateError) as caught:
        request()
    return caught.value


@contextmanager
def serving(handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
