"""The harness's ways into the fleet. Each try takes another broker or gateway, since any one may be the victim."""

import logging
import random
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import nats.errors
import web
from fleet import Fleet
from nats.aio.client import Client
from nats.js import JetStreamContext
from records import Json

log = logging.getLogger(__name__)

PEOPLE = ["ada", "ben"]
PAGE = 500


class Brokers:
    def __init__(self, fleet: Fleet) -> None:
        self._clients = {url: Client() for url in fleet.urls}

    async def connect(self) -> None:
        async def note(error: Exception) -> None:
            log.debug("a connection: %r", error)

        for url, client in self._clients.items():
            await client.connect(url, error_cb=note, max_reconnect_attempts=-1, reconnect_time_wait=1)

    def any(self) -> JetStreamContext:
        clients = list(self._clients.values())
        connected = [client for client in clients if client.is_connected]
        return random.choice(connected or clients).jetstream(timeout=2)

    async def close(self) -> None:
        for client in self._clients.values():
            with suppress(nats.errors.Error, OSError):
                await client.close()


class Api:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._ports = [port for name, port in fleet.service_ports.items() if name.startswith("gateway")]
        self._keys: dict[str, str] = {}

    async def make_keys(self) -> None:
        for person in PEOPLE:
            create = partial(self._fleet.quorate, "keys", "create", person, "--scope", "admin")
            [made] = await self._fleet.persist("making a key", create)
            self._keys[person] = made["key"]

    def any_port(self) -> int:
        return random.choice(self._ports)

    def headers(self, person: str = PEOPLE[0]) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._keys[person]}"}

    async def call(self, path: str, body: Json | None = None, person: str = PEOPLE[0]) -> Any:
        return await web.fetch_json(self.any_port(), f"/v1/{path}", self.headers(person), body)

    async def listed(self, name: str) -> AsyncIterator[Json]:
        """Every entry of a list, page by page."""
        path = first = f"{name}?limit={PAGE}"
        while True:
            page = await self._fleet.persist(f"listing {name}", partial(self.call, path))
            for entry in page[name]:
                yield entry
            if not page["next"]:
                return
            path = f"{first}&after={quote(page['next'])}"
