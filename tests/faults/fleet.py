"""One broker or a cluster of three, Redis, a database and the services, on loopback."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import nats.errors
import postgres
import web
from errors import Halted, Unavailable
from network import PATH, Network
from plan import LEASE
from processes import Process, free_ports

log = logging.getLogger(__name__)

T = TypeVar("T")

SERVICES = ["gateway-1", "gateway-2", "worker-1", "worker-2", "coordinator-1", "coordinator-2", "ledger-1"]
PASSING_ERRORS = (Unavailable, nats.errors.Error, OSError)


@dataclass(frozen=True)
class Shape:
    brokers: int
    has_postgres: bool
    store_bytes: int | None
    """The limit on each copy of the streams."""
    store_limit: Literal["server", "account"]

    def broker_settings(self) -> str:
        if not self.store_bytes:
            return "jetstream {}"
        if self.store_limit == "server":
            return f"jetstream {{ max_file_store: {self.store_bytes} }}"
        # An account's limit counts every replica.
        account = f"jetstream {{ max_file: {self.store_bytes * self.brokers} }}, users: [{{user: fleet}}]"
        return f"accounts {{ FLEET {{ {account} }} }}\nno_auth_user: fleet"


@dataclass(frozen=True)
class Ports:
    client: int
    route: int
    monitor: int


class Fleet:
    def __init__(self, binary: str, folder: Path, patience: float, shape: Shape, network: Network | None) -> None:
        self.folder, self.patience, self.shape = folder, patience, shape
        self._binary, self._network = binary, network
        ports = free_ports()
        names = [f"nats-{index + 1}" for index in range(shape.brokers)]
        self.node_ports = {name: Ports(next(ports), next(ports), next(ports)) for name in names}
        self.service_ports = {name: next(ports) for name in SERVICES + ["ledger-2"] * shape.has_postgres}
        self.redis_port, self.postgres_port = next(ports), next(ports)
        self.urls = [f"nats://127.0.0.1:{it.client}" for it in self.node_ports.values()]
        self._variables = {
            "PATH": PATH,
            "QUORATE_NATS_URL": ",".join(self.urls),
            "QUORATE_REDIS_URL": f"redis://127.0.0.1:{self.redis_port}",
            "QUORATE_DATABASE_URL": postgres.url(self.postgres_port) if shape.has_postgres else "",
            "QUORATE_REPLICAS": str(shape.brokers),
            "QUORATE_LEASE": f"{LEASE}s",
            # Short, so that late repeats and woken services meet runs that have left the journal.
            "QUORATE_JOURNAL_RETENTION": "10s",
            "QUORATE_USER": "harness",
        }
        self.nodes = {name: self._broker(name) for name in names}
        self.services = {name: self._service(name) for name in self.service_ports}
        self.databases = [postgres.create(folder, self.postgres_port)] if shape.has_postgres else []
        redis = self._process("redis", "redis-server", f"--bind 127.0.0.1 --port {self.redis_port}")
        self._servers = [*self.nodes.values(), redis, *self.databases]
        self._all = [*self.services.values(), *self._servers]

    @property
    def network(self) -> Network:
        assert self._network
        return self._network

    def _broker(self, name: str) -> Process:
        program = os.environ.get("NATS_SERVER", "nats-server")
        program = os.path.abspath(program) if os.sep in program else program
        ports = self.node_ports[name]
        arguments = f"-c nats.conf -js -sd {name} -n {name} -a 127.0.0.1 -p {ports.client} -m {ports.monitor}"
        if self.shape.brokers > 1:
            peers = ",".join(f"nats://127.0.0.1:{it.route}" for it in self.node_ports.values())
            arguments += f" --cluster_name faults --cluster nats://127.0.0.1:{ports.route} --routes {peers}"
        return self._process(name, program, arguments)

    def _service(self, name: str) -> Process:
        arguments = f"serve {name[:-2]} --listen 127.0.0.1:{self.service_ports[name]}"
        if name.startswith("worker"):
            arguments += " --stubs stubs.json"
        return self._process(name, self._binary, arguments)

    def _process(self, name: str, program: str, arguments: str) -> Process:
        group = self._network.admit(name) if self._network else None
        return Process(name, [program, *arguments.split()], self.folder, self._variables, group=group)

    async def start(self, contracts: list[dict[str, Any]], stubs: dict[str, Any], model_url: str) -> None:
        (self.folder / "nats.conf").write_text(self.shape.broker_settings())
        model = f'[models.default]\nmodel = "openai-compatible/mock"\nbase_url = "{model_url}"\n'
        (self.folder / "quorate.toml").write_text(model)
        (self.folder / "stubs.json").write_text(json.dumps(stubs))
        (self.folder / "contracts").mkdir()
        for contract in contracts:
            (self.folder / "contracts" / f"{contract['workflow_id']}.json").write_text(json.dumps(contract))
        await self.quorate("validate", "contracts")
        for server in self._servers:
            server.start()
        await self.until_healthy()
        await self.persist("deploying", lambda: self.quorate("deploy", "--draft", "contracts"))
        for service in self.services.values():
            service.start()
        await self.until_ready()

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
            try:
                return await attempt()
            except PASSING_ERRORS as error:
                log.debug("%s: %r", doing, error)
                self.check_alive()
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

    async def monitor(self, node: str, path: str) -> Any:
        return await web.fetch_json(self.node_ports[node].monitor, path)

    async def streams_of(self, node: str) -> dict[str, Any]:
        """The state of each stream, in that node's own copy."""
        accounts = (await self.monitor(node, "/jsz?streams=true")).get("account_details", [])
        return {it["name"]: it["state"] for account in accounts for it in account.get("stream_detail", [])}

    async def until_healthy(self) -> None:
        """Waits until every node has caught up, so that the next fault leaves a majority."""
        for node in self.nodes:
            await self.persist(f"waiting for {node}", partial(self.monitor, node, "/healthz"))

    async def until_ready(self) -> None:
        for name, port in self.service_ports.items():
            await self.persist(f"waiting for {name}", partial(web.fetch, port, "/ready"))

    async def flush_redis(self) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.redis_port)
        try:
            writer.write(b"FLUSHALL\r\n")
            reply = await asyncio.wait_for(reader.readline(), 10)
        finally:
            writer.close()
        if not reply.startswith(b"+OK"):
            raise Unavailable(f"Redis answered {reply!r}")
