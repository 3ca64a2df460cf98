"""One broker or a cluster of three, Redis and the services, on loopback."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import nats.errors
from processes import Process, free_ports

log = logging.getLogger(__name__)

T = TypeVar("T")

LEASE = 4
SERVICES = ["gateway-1", "gateway-2", "worker-1", "worker-2", "coordinator-1", "coordinator-2", "ledger-1"]


class Unavailable(Exception):
    """Something did not answer as it should, which may pass."""


class Halted(Exception):
    """The test cannot go on."""


class Fleet:
    def __init__(self, binary: str, folder: Path, patience: float, brokers: int) -> None:
        self.folder, self.patience, self._binary = folder, patience, binary
        ports = free_ports()
        clients, routes, self._monitors = ([next(ports) for _ in range(brokers)] for _ in range(3))
        self._redis_port = next(ports)
        self.urls = [f"nats://127.0.0.1:{port}" for port in clients]
        self._variables = {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "QUORATE_NATS_URL": ",".join(self.urls),
            "QUORATE_REDIS_URL": f"redis://127.0.0.1:{self._redis_port}",
            "QUORATE_REPLICAS": str(brokers),
            "QUORATE_LEASE": f"{LEASE}s",
            # Short, so that late repeats and woken services meet runs that have left the journal.
            "QUORATE_JOURNAL_RETENTION": "10s",
            "QUORATE_USER": "harness",
        }
        broker = os.environ.get("NATS_SERVER", "nats-server")
        broker = os.path.abspath(broker) if os.sep in broker else broker
        peers = ",".join(f"nats://127.0.0.1:{port}" for port in routes)
        self.nodes = {
            name: self._process(
                name,
                broker,
                f"-js -sd {name} -n {name} -a 127.0.0.1 -p {client} -m {monitor}"
                + f" --cluster_name faults --cluster nats://127.0.0.1:{route} --routes {peers}" * (brokers > 1),
            )
            for name, client, route, monitor in zip(["nats-1", "nats-2", "nats-3"], clients, routes, self._monitors)
        }
        self._redis = self._process("redis", "redis-server", f"--bind 127.0.0.1 --port {self._redis_port}")
        self.services = {
            name: self._process(name, binary, f"serve {name[:-2]}" + " --stubs stubs.json" * name.startswith("worker"))
            for name in SERVICES
        }
        self._all = [*self.services.values(), *self.nodes.values(), self._redis]

    def _process(self, name: str, program: str, arguments: str) -> Process:
        return Process(name, [program, *arguments.split()], self.folder, self._variables)

    async def start(self, contracts: list[dict[str, Any]], stubs: dict[str, Any]) -> None:
        (self.folder / "stubs.json").write_text(json.dumps(stubs))
        (self.folder / "contracts").mkdir()
        for contract in contracts:
            (self.folder / "contracts" / f"{contract['workflow_id']}.json").write_text(json.dumps(contract))
        await self.quorate("validate", "contracts")
        for server in [*self.nodes.values(), self._redis]:
            server.start()
        await self.until_healthy()
        await self.persist("deploying", lambda: self.quorate("deploy", "--draft", "contracts"))
        for service in self.services.values():
            service.start()
        await self.persist("starting the services", self._check_services)

    def stop(self) -> None:
        for process in self._all:
            process.kill()

    def check_alive(self) -> None:
        if crashed := [process.name for process in self._all if process.has_crashed()]:
            raise Halted(f"ended by itself: {', '.join(crashed)}")

    async def persist(self, doing: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries until it works, since elections and restarts make any request fail for a while."""
        deadline = time.monotonic() + self.patience
        while True:
            self.check_alive()
            try:
                return await attempt()
            except (Unavailable, nats.errors.Error, OSError) as error:
                log.debug("%s: %r", doing, error)
                if time.monotonic() > deadline:
                    raise Halted(f"{doing} failed for {self.patience:.0f} s: {error!r}") from error
            await asyncio.sleep(0.5)

    async def quorate(self, *arguments: str) -> list[Any]:
        """Runs a command, and gives the JSON of each line that it prints."""
        pipe = asyncio.subprocess.PIPE
        command = await asyncio.create_subprocess_exec(
            self._binary, "--json", *arguments, cwd=self.folder, env=self._variables, stdout=pipe, stderr=pipe
        )
        try:
            output, errors = await asyncio.wait_for(command.communicate(), 60)
        finally:
            if command.returncode is None:
                command.kill()
                await command.wait()
        if command.returncode:
            raise Unavailable(f"quorate {' '.join(arguments)}: {(errors + output).decode().strip()}")
        return [json.loads(line) for line in output.splitlines()]

    async def until_healthy(self) -> None:
        """Waits until every node has caught up, so that the next fault leaves a majority."""
        for port in self._monitors:
            await self.persist(
                "waiting for the cluster", partial(expect, port, b"GET /healthz HTTP/1.0\r\n\r\n", b" 200 ")
            )

    async def flush_redis(self) -> None:
        await self.persist("flushing Redis", partial(expect, self._redis_port, b"FLUSHALL\r\n", b"+OK"))

    async def _check_services(self) -> None:
        for service in self.services.values():
            if "serving" not in service.log.read_text():
                raise Unavailable(f"{service.name} is not serving")


async def expect(port: int, request: bytes, wanted: bytes) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(request)
        reply = await asyncio.wait_for(reader.read(4096), 10)
    finally:
        writer.close()
    if wanted not in reply:
        raise Unavailable(f"port {port} answered {reply!r}")
