# Generated from _async/client.py by `sdk/check --write-types`.
"""The gateway's HTTP API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .admin import Admin
from .letters import Letters
from .runs import Runs
from .scores import Scores
from .triggers import Triggers
from .workflows import Workflows

if TYPE_CHECKING:
    from typing_extensions import Self


class Client(Workflows, Triggers, Runs, Scores, Letters, Admin):
    """A gateway's client, which threads may share.

    `url` and `api_key` default to `QUORATE_URL` and `QUORATE_API_KEY`. A request that finds the gateway away or busy
    is sent again for `retry_for` seconds, if that is safe.
    """

    def close(self) -> None:
        """Closes its connections."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
