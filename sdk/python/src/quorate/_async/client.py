"""The gateway's HTTP API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .admin import AsyncAdmin
from .letters import AsyncLetters
from .runs import AsyncRuns
from .scores import AsyncScores
from .triggers import AsyncTriggers
from .workflows import AsyncWorkflows

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncClient(AsyncWorkflows, AsyncTriggers, AsyncRuns, AsyncScores, AsyncLetters, AsyncAdmin):
    """A gateway's client, which the tasks of one event loop may share.

    `url` and `api_key` default to `QUORATE_URL` and `QUORATE_API_KEY`. A request that finds the gateway away or busy
    is sent again for `retry_for` seconds, if that is safe.
    """

    async def aclose(self) -> None:
        """Closes its connections."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
