"""Runs a fleet on loopback for an SDK's tests, until standard input ends.

usage: fleet.py QUORATE_BINARY FUNCTIONS_FILE...

When it is ready, it prints {"url", "admin_key", "trigger_key", "worker_log"} as one line. For each line that it reads,
it kills the gateway, starts another on the same port, and prints the same again.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPException
from pathlib import Path

HOST = "127.0.0.1"
SERVICES = ("gateway", "worker", "coordinator", "ledger")


def free_ports(*names: str) -> dict[str, int]:
    with ExitStack() as held:
        return {name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}


def listens(port: int) -> bool:
    socket.create_connection((HOST, port), timeout=5).close()
    return True


def is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    finally:
        connection.close()


class Fleet:
    def __init__(self, binary: str, functions: str, folder: Path) -> None:
        self.binary, self.functions, self.folder = binary, functions, folder
        self.ports = free_ports("nats", "redis", *SERVICES)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("QUORATE_")} | {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "QUORATE_NATS_URL": f"nats://{HOST}:{self.ports['nats']}",
            "QUORATE_REDIS_URL": f"redis://{HOST}:{self.ports['redis']}",
            "QUORATE_DATA_DIR": str(folder / "data"),
            "TMPDIR": str(folder),
        }

    def spawn(self, name: str, *command: str, **env: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=self.folder, env=self.env | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until(self, name: str, probe: Callable[[int], bool]) -> None:
        deadline = time.monotonic() + 60
        while self.processes[name].poll() is None and time.monotonic() < deadline:
            try:
                if probe(self.ports[name]):
                    return
            except (OSError, HTTPException):
                pass
            time.sleep(0.02)
        sys.exit(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()}")

    def serve(self, service: str) -> None:
        options = ["--functions", self.functions, "--python", sys.executable] if service == "worker" else []
        self.spawn(service, self.binary, "serve", service, *options, QUORATE_LISTEN=f"{HOST}:{self.ports[service]}")

    def create_key(self, owner: str, scope: str) -> str:
        command = [self.binary, "keys", "create", owner, "--scope", scope, "--json"]
        return str(json.loads(subprocess.check_output(command, cwd=self.folder, env=self.env))["key"])

    def start(self) -> dict[str, str]:
        nats = os.environ.get("NATS_SERVER", "nats-server")
        self.spawn("nats", nats, "-js", "-a", HOST, "-p", str(self.ports["nats"]), "-sd", "nats")
        self.spawn("redis", "redis-server", "--bind", HOST, "--port", str(self.ports["redis"]), "--save", "")
        for server in ("nats", "redis"):
            self.wait_until(server, listens)
        details = {
            "url": f"http://{HOST}:{self.ports['gateway']}",
            "admin_key": self.create_key("operator", "trigger,read,approve,admin"),
            "trigger_key": self.create_key("shop", "trigger"),
            "worker_log": str(self.folder / "worker.log"),
        }
        for service in SERVICES:
            self.serve(service)
        for service in SERVICES:
            self.wait_until(service, is_ready)
        return details

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()


def main(binary: str, *functions: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="quorate-sdk-") as folder:
        fleet = Fleet(os.path.abspath(binary), ",".join(map(os.path.abspath, functions)), Path(folder))
        try:
            details = json.dumps(fleet.start())
            print(details, flush=True)
            for _ in sys.stdin:
                fleet.kill("gateway")
                fleet.serve("gateway")
                fleet.wait_until("gateway", is_ready)
                print(details, flush=True)
        finally:
            for name in reversed(list(fleet.processes)):
                fleet.kill(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
