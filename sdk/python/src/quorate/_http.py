"""What both clients decide about requests and responses. Nothing here sends or waits."""

import math
import os
import random
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ._errors import QuorateError

SILENCE_SECONDS = 60
BROKEN = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError, httpx.ProxyError)
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_RETRIED_STATUSES = (429, 502, 503, 504)


def client_options(url: str | None, api_key: str | None) -> dict[str, Any]:
    api_key = (os.environ.get("QUORATE_API_KEY", "") if api_key is None else api_key).strip()
    return {
        "base_url": url or os.environ.get("QUORATE_URL") or "http://127.0.0.1:8080",
        "headers": {"Authorization": f"Bearer {api_key}"} if api_key else {},
        "timeout": httpx.Timeout(SILENCE_SECONDS, connect=10),
        # Each wait holds a connection, so a limit would let waits keep out the approvals that they wait for.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
    }


class Retries:
    """After each failure of one request, it gives the seconds to wait before the next try, or raises the error."""

    def __init__(self, request: httpx.Request, retry_for: float, may_repeat: bool) -> None:
        self._request = request
        self._deadline = deadline_in(retry_for)
        self._may_repeat = may_repeat
        self._tries = 0

    def after_break(self, cause: Exception) -> float:
        message = f"no answer from {self._request.url.netloc.decode()}: {cause}"
        may_retry = self._may_repeat or isinstance(cause, _UNSENT)
        if not may_retry:
            message += "; the request may have been carried out, and so was not sent again"
        error = QuorateError("GATEWAY_UNREACHABLE", message)
        error.__cause__ = cause
        return self._pause(error, may_retry, 0)

    def after_refusal(self, response: httpx.Response) -> float:
        error = _refusal(response)
        # Any other of these statuses may come when the work is done, or half done.
        may_retry = response.status_code in _RETRIED_STATUSES if self._may_repeat else error.code == "RATE_LIMITED"
        asked = response.headers.get("Retry-After", "")
        return self._pause(error, may_retry, int(asked) if asked.isdecimal() else 0)

    def _pause(self, error: QuorateError, may_retry: bool, asked_seconds: int) -> float:
        pause = backoff(self._tries) + asked_seconds
        if not may_retry or time.monotonic() + pause >= self._deadline:
            raise error
        self._tries += 1
        return pause


def deadline_in(seconds: float | None) -> float:
    return time.monotonic() + (math.inf if seconds is None else seconds)


def backoff(tries: int) -> float:
    return min(0.1 * 2.0 ** min(tries, 5), 2) * random.uniform(0.5, 1)


def route(template: str, *ids: str) -> str:
    """The path below `/v1`, with an id in place of each `{}`."""
    for id in ids:
        # These would lead to another route, however they were encoded.
        if id in ("", ".", ".."):
            raise ValueError(f"{id!r} is not an id")
    return "/v1" + template.format(*(quote(id, safe="") for id in ids))


def pairs(labels: Mapping[str, str] | None) -> list[str]:
    return [f"{name}={value}" for name, value in (labels or {}).items()]


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def body_of(response: httpx.Response) -> Any:
    if response.status_code == 204:
        return None
    try:
        return response.json()
    except ValueError:
        raise unexpected(response) from None


def unexpected(response: httpx.Response) -> QuorateError:
    message = f"the answer from {response.url.netloc.decode()}, with status {response.status_code}, is not a gateway's"
    return QuorateError("UNEXPECTED_RESPONSE", message, status=response.status_code)


def _refusal(response: httpx.Response) -> QuorateError:
    try:
        body = response.json()
        error = body["error"]
        return QuorateError(error["code"], error["message"], status=response.status_code, faults=body.get("faults", ()))
    except (ValueError, KeyError, TypeError):
        return unexpected(response)
