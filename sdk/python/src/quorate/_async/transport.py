"""Sends requests, and sends them again."""

import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

import httpx
from httpx_sse import EventSource, ServerSentEvent, SSEError

from .._http import BROKEN, Retries, body_of, client_options, given, unexpected
from .._json import encode
from .native import sleep


class AsyncTransport:
    def __init__(self, url: str | None = None, *, api_key: str | None = None, retry_for: float = 30) -> None:
        self._retry_for = retry_for
        self._http = httpx.AsyncClient(**client_options(url, api_key))

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str | None] | None = None,
        *,
        visitor: str | None = None,
    ) -> httpx.Request:
        usual = {"Content-Type": None if body is None else "application/json", "Quorate-Visitor": visitor}
        encoded = httpx.Headers(given({**usual, **(headers or {})}), encoding="utf-8")
        return self._http.build_request(method, path, params=given(query or {}), content=body, headers=encoded)

    async def _get(self, path: str, query: Mapping[str, Any] | None = None, *, visitor: str | None = None) -> Any:
        return body_of(await self._send(self._request("GET", path, query, visitor=visitor), may_repeat=True))

    async def _change(
        self,
        method: str,
        path: str,
        fields: Mapping[str, object] | None = None,
        *,
        may_repeat: bool,
        query: Mapping[str, Any] | None = None,
        visitor: str | None = None,
    ) -> Any:
        body = None if fields is None else encode(given(fields), "request")
        request = self._request(method, path, query, body, visitor=visitor)
        return body_of(await self._send(request, may_repeat=may_repeat))

    async def _pages(self, path: str, field: str, query: dict[str, Any]) -> AsyncIterator[Any]:
        after = None
        while True:
            page = await self._get(path, query | {"after": after})
            for item in page[field]:
                yield item
            if (after := page["next"]) is None:
                return

    async def _events(
        self, request: httpx.Request, retry_for: float | None = None, *, may_repeat: bool
    ) -> AsyncGenerator[ServerSentEvent, None]:
        """Those of one connection. They end quietly if it breaks."""
        async with aclosing(await self._send(request, retry_for, may_repeat=may_repeat, stream=True)) as response:
            try:
                async for event in EventSource(response).aiter_sse():
                    yield event
            except SSEError:
                raise unexpected(response) from None
            except BROKEN:
                pass

    async def _send(
        self,
        request: httpx.Request,
        retry_for: float | None = None,
        *,
        may_repeat: bool,
        poll_until: float | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """Without `may_repeat`, it is sent again only if it cannot have been acted on."""
        retries = Retries(request, self._retry_for if retry_for is None else retry_for, may_repeat)
        while True:
            if poll_until is not None:
                seconds = max(0, math.ceil(poll_until - time.monotonic()))
                request.url = request.url.copy_merge_params({"wait": True, "timeout": seconds})
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                async with aclosing(response):
                    await response.aread()
            except BROKEN as cause:
                pause = retries.after_break(cause)
            else:
                pause = retries.after_refusal(response)
            await sleep(pause)
