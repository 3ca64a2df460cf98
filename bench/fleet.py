"""A broker, a Redis and services on this machine, in a temporary folder."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def until(what: str, holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)


class Fleet(ExitStack):
    """Settings are those of `quorate.toml`. There is a broker for each of its `replicas`.

    NATS_SERVER names a broker other than the one on the PATH.
    """

    def __init__(self, quorate: str, synced: bool = False, /, **settings: object) -> None:
        super().__init__()
        self.quorate = str(Path(quorate).resolve())
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.port, redis = free_port(), free_port()
        clients, routes, monitors = ([free_port() for _ in range(int(str(settings.get("replicas", 1))))] for _ in range(3))
        self.monitor = monitors[0]
        self.variables = {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "QUORATE_NATS_URL": ",".join(f"nats://127.0.0.1:{port}" for port in clients),
            "QUORATE_REDIS_URL": f"redis://127.0.0.1:{redis}",
            "QUORATE_KEYLESS": "true",
            **{f"QUORATE_{name.upper()}": str(value) for name, value in settings.items()},
        }
        peers = ",".join(f"nats://127.0.0.1:{port}" for port in routes)
        for client, route, monitor in zip(clients, routes, monitors, strict=True):
            sync = ", sync_interval: always" if synced else ""
            self.write(f"{client}.conf", f"jetstream {{ store_dir: broker-{client}{sync} }}")
            arguments = f"-c {client}.conf -n nats-{client} -a 127.0.0.1 -p {client} -m {monitor}"
            if len(clients) > 1:
                arguments += f" --cluster_name bench --cluster nats://127.0.0.1:{route} --routes {peers}"
            self.start("broker", "Server is ready", os.environ.get("NATS_SERVER", "nats-server"), arguments)
        self.start("redis", "Ready to accept", "redis-server", f"--bind 127.0.0.1 --port {redis}")

    def start(self, name: str, ready: str, program: str, arguments: str) -> None:
        name += "+" * sum(known.rstrip("+") == name for known in self.processes)
        log = self.folder / f"{name}.log"
        with log.open("w") as out:
            words = [program, *arguments.split()]
            process = subprocess.Popen(words, cwd=self.folder, env=self.variables, stdout=out, stderr=out)
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)
        until(f"{name} to start", lambda: ready in log.read_text() or process.poll() is not None)
        if process.poll() is not None:
            sys.exit(log.read_text())

    def serve(self, *roles: str) -> None:
        for role in roles:
            self.start(role.split()[0], "serving", self.quorate, f"serve {role}")

    def serve_all(self, stubs: object) -> None:
        self.write("stubs.json", json.dumps(stubs))
        self.serve(f"gateway --listen 127.0.0.1:{self.port}", "worker --stubs stubs.json", "coordinator", "ledger")

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)

    def deploy(self, contract: object) -> None:
        self.write("contract.json", json.dumps(contract))
        self.command("deploy --draft contract.json")

    def command(self, arguments: str) -> list[str]:
        words = [self.quorate, *arguments.split()]
        done = subprocess.run(words, cwd=self.folder, env=self.variables, text=True, capture_output=True, check=False)
        if done.returncode:
            sys.exit(f"quorate {arguments}: {done.stderr}")
        return done.stdout.splitlines()

    def cpu_seconds(self) -> dict[str, float]:
        fields = {name: text.rpartition(")")[2].split() for name, text in self.of_each("stat").items()}
        return {name: (int(it[11]) + int(it[12])) / os.sysconf("SC_CLK_TCK") for name, it in fields.items()}

    def mebibytes(self, measure: str) -> dict[str, float]:
        """`VmHWM` is the peak resident size, and `VmRSS` the present one."""
        return {name: int(it.split(f"{measure}:")[1].split()[0]) / 1024 for name, it in self.of_each("status").items()}

    def of_each(self, file: str) -> dict[str, str]:
        return {name: Path(f"/proc/{process.pid}/{file}").read_text() for name, process in self.processes.items()}

    def ask_broker(self, path: str) -> Any:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.monitor}/{path}") as answer:
            return json.load(answer)

    def streams(self) -> dict[str, Any]:
        [account] = self.ask_broker("jsz?streams=true")["account_details"]
        return {stream["name"].removeprefix("OS_"): stream["state"] for stream in account["stream_detail"]}

    def journal(self, measure: str) -> int:
        """Over all its streams."""
        return sum(state[measure] for name, state in self.streams().items() if name.startswith("JOURNAL"))

    def ask_ledger(self, query: str) -> int:
        with closing(sqlite3.connect(self.folder / ".quorate" / "ledger-os.sqlite")) as database:
            return int(database.execute(query).fetchone()[0])

    def ledger_behind(self) -> int:
        """How many of the journal's records it has yet to copy."""
        return max(0, self.journal("last_seq") - self.ask_ledger("SELECT SUM(sequence) FROM progress"))

    def runs_due_for_a_look(self) -> int:
        return self.ask_ledger(f"SELECT COUNT(*) FROM runs WHERE sweep_at_ms <= {time.time() * 1000:.0f}")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        for process in self.processes.values():
            process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in self.processes.values():
                process.send_signal(signal.SIGCONT)
