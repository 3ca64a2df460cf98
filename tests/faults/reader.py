"""Starts a run over HTTP and reads its text, as docs/streaming.md tells a client to."""

import asyncio
import logging

import web
from clients import Api
from fleet import PASSING_ERRORS
from records import Json, Observed, Text

log = logging.getLogger(__name__)


async def read_to_outcome(api: Api, workflow: str, data: Json, observed: Observed) -> None:
    """Connects again only when a stream has broken off, so that one which hangs shows as stuck."""
    order = data["order"]
    observed.reading.append(order)
    while True:
        try:
            observed.read.append(Text(order, await read_once(api, workflow, data)))
            observed.reading.remove(order)
            return
        except PASSING_ERRORS as error:
            log.debug("reading %s: %r", order, error)
        await asyncio.sleep(1)


async def read_once(api: Api, workflow: str, data: Json) -> str | None:
    path = f"/v1/workflows/{workflow}/runs?stream=true&correlation_id={data['order']}"
    headers = api.headers() | {"Idempotency-Key": data["order"]}
    text, has_ended = "", False
    async with web.opened(api.any_port(), path, headers, data) as body:
        async for name, event in web.server_sent_events(body):
            match name:
                case "reset":
                    text, has_ended = "", False
                case "delta":
                    text += event["text"]
                case "end":
                    has_ended = True
                case "outcome":
                    break
    return text if has_ended else None
