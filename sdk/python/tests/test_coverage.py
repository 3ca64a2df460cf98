"""Calls each method of both clients with all its options, and compares what it sends with the OpenAPI document."""

import asyncio
import functools
import inspect
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
from support import HERE, serving

from quorate import AsyncClient, Client, QuorateError

API = json.loads((HERE / "../../../docs/openapi.json").read_text())
# Besides ArcFlow's, these are for browsers, for other protocols' clients, and for senders who sign.
EXCLUDED = {
    "listSignInMethods",
    "beginSignIn",
    "finishSignIn",
    "signOut",
    "slackInteraction",
    "mcp",
    "webhook",
    "callback",
}
# Paging, CSV, reconnecting, and typed text in place of `data`, are no options of a method.
NOT_OFFERED = {"after", "limit", "format", "last-event-id", "text"}
USUAL_HEADERS = {"host", "accept", "accept-encoding", "connection", "user-agent", "content-length", "content-type"}
ARGUMENTS = {"labels": {"a": "b"}, "input": {"a": "b"}, "timeout": 1, "on_question": None}


def operations() -> Iterator[tuple[str, Any]]:
    """Each with a pattern for its method and path."""
    for path, methods in API["paths"].items():
        for method in methods.keys() - {"parameters"}:
            yield f"{method.upper()} {re.sub('{.*?}', '[^/]+', path)}", methods[method]


def options_of(operation: Any) -> tuple[set[str], set[str]]:
    """The names of its parameters, and of its body's fields."""
    parameters = {parameter["name"].lower() for parameter in operation.get("parameters", ())}
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    return parameters, set(body.get("properties", ()))


def methods_of(client: Client | AsyncClient) -> Iterator[Callable[[], Any]]:
    for name in set(dir(client)) - {"close", "aclose"}:
        if not name.startswith("_"):
            method = getattr(client, name)
            arguments = {name: ARGUMENTS.get(name, "x") for name in inspect.signature(method).parameters}
            yield functools.partial(method, **arguments)


def call_blocking(url: str) -> None:
    with Client(url, api_key="") as client:
        for method in methods_of(client):
            with pytest.raises(QuorateError, match="NOTED"):
                next(method())


async def call_async(url: str) -> None:
    async with AsyncClient(url, api_key="") as client:
        for method in methods_of(client):
            with pytest.raises(QuorateError, match="NOTED"):
                result = method()
                await (anext(result) if isinstance(result, AsyncIterator) else result)


@pytest.mark.parametrize(
    "call_all", [call_blocking, lambda url: asyncio.run(call_async(url))], ids=["blocking", "async"]
)
def test_each_operation_has_a_method_with_its_options(call_all: Callable[[str], None]) -> None:
    parameters: dict[str, set[str]] = {}
    fields: dict[str, set[str]] = {}

    class Handler(BaseHTTPRequestHandler):
        def note(self) -> None:
            url = urlsplit(self.path)
            [id] = [
                it["operationId"] for route, it in operations() if re.fullmatch(route, f"{self.command} {url.path}")
            ]
            headers = {name.lower() for name in self.headers} - USUAL_HEADERS
            parameters.setdefault(id, set()).update(parse_qs(url.query), headers)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fields.setdefault(id, set()).update(json.loads(body) if body.startswith(b"{") else ())
            self.send_response(400)
            self.end_headers()
            self.wfile.write(b'{"error": {"code": "NOTED", "message": ""}}')

        do_GET = do_POST = do_PUT = do_DELETE = note

    with serving(Handler) as url:
        call_all(url)

    known = {it["operationId"]: it for _, it in operations() if "ArcFlow" not in it.get("tags", ())}
    assert set(parameters) == set(known) - EXCLUDED
    for id in parameters.keys() - {"runAgUi"}:
        known_parameters, known_fields = options_of(known[id])
        assert known_parameters - NOT_OFFERED <= parameters[id] <= known_parameters, id
        if known_fields:
            # A no carries no value.
            unsent = NOT_OFFERED | ({"data"} if id in ("decline", "effectNotDone") else set())
            assert known_fields - unsent <= fields[id] <= known_fields, id
