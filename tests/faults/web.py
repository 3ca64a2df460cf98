"""Just enough of an HTTP client. It speaks HTTP/1.0, so that a body comes as it is and ends with its connection."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from errors import Unavailable

TIMEOUT = 10


class Refused(Unavailable):
    """An answer other than 200."""


@asynccontextmanager
async def opened(port: int, path: str, headers: dict[str, str], body: Any) -> AsyncIterator[asyncio.StreamReader]:
    """Sends a GET, or a POST if there is a body, and gives the body of the answer."""
    method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
    fields = {"Host": f"127.0.0.1:{port}", "Content-Length": str(len(content)), **headers}
    lines = [f"{method} {path} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items()), "", content]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write("\r\n".join(lines).encode())
        head = await reader.readuntil(b"\r\n\r\n")
        status = int(head.split()[1])
        if status != 200:
            raise Refused(f"{path} on port {port}: {status} {(await reader.read()).decode().strip()}")
        yield reader
    except asyncio.IncompleteReadError as error:
        raise Unavailable(f"{path} on port {port}: the answer broke off") from error
    finally:
        writer.close()


async def fetch(port: int, path: str, headers: dict[str, str] | None = None, body: Any = None) -> bytes:
    async with asyncio.timeout(TIMEOUT), opened(port, path, headers or {}, body) as reader:
        return await reader.read()


async def fetch_json(port: int, path: str, headers: dict[str, str] | None = None, body: Any = None) -> Any:
    try:
        return json.loads(await fetch(port, path, headers, body))
    except ValueError as error:
        raise Unavailable(f"{path} on port {port}: the answer broke off") from error


async def server_sent_events(reader: asyncio.StreamReader) -> AsyncIterator[tuple[str, Any]]:
    """Each event's name and data, until the reader stops. A stream that ends before that has broken off."""
    while True:
        lines = (await reader.readuntil(b"\n\n")).decode().splitlines()
        fields = {name: value for name, _, value in (line.partition(": ") for line in lines)}
        if "event" in fields:
            yield fields["event"], json.loads(fields["data"])
