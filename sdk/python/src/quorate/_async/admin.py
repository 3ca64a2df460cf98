"""The fleet itself: its keys, usage, caps, settings and erasures."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal, cast

from .._http import SILENCE_SECONDS, body_of, given, pairs, route
from .._json import encode
from .._types import Action, ActionKind, ApiKey, Caller, Cap, Erasure, Fleet, UsageReport
from .transport import AsyncTransport


class AsyncAdmin(AsyncTransport):
    async def me(self) -> Caller:
        """Whose key this is, and what it allows."""
        return cast(Caller, await self._get(route("/me")))

    async def fleet(self) -> Fleet:
        """The workers that are there, and what is queued for them."""
        return cast(Fleet, await self._get(route("/fleet")))

    async def api_keys(self) -> list[ApiKey]:
        """All keys, without their secrets."""
        return cast(list[ApiKey], (await self._get(route("/keys")))["keys"])

    async def create_key(
        self,
        owner: str,
        *,
        scopes: Sequence[Literal["trigger", "read", "approve", "admin"]] | None = None,
        groups: Sequence[str] | None = None,
        workflows: Sequence[str] | None = None,
        origins: Sequence[str] | None = None,
        tenant: str | None = None,
        requests_per_minute: int | None = None,
    ) -> ApiKey:
        """Makes a key or, with `workflows`, a token for web pages. Only this reply has its secret, in `key`."""
        fields = {
            "owner": owner,
            "scopes": scopes,
            "groups": groups,
            "workflows": workflows,
            "origins": origins,
            "tenant": tenant,
            "requests_per_minute": requests_per_minute,
        }
        return cast(ApiKey, await self._change("POST", route("/keys"), fields, may_repeat=False))

    async def revoke_key(self, id: str) -> ApiKey:
        """Makes a key useless."""
        return cast(ApiKey, await self._change("DELETE", route("/keys/{}", id), may_repeat=True))

    async def usage(
        self,
        *,
        by: str | Sequence[str] = "workflow",
        workflow_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> UsageReport:
        """Tokens, calls and cost. Besides its sums, each row has a field for each name in `by`."""
        names = by if isinstance(by, str) else ",".join(by)
        query = {"by": names, "workflow_id": workflow_id, "label": pairs(labels), "since": since, "until": until}
        return cast(UsageReport, await self._get(route("/usage"), query))

    async def caps(self) -> list[Cap]:
        """The caps on cost, and what has been spent under each."""
        return cast(list[Cap], (await self._get(route("/caps")))["caps"])

    async def set_cap(
        self,
        of: Literal["tenant", "workflow"],
        name: str,
        per: Literal["day", "month"],
        cap: float,
        *,
        action: Literal["hold", "refuse"] = "hold",
    ) -> list[Cap]:
        """Sets a cap, and returns all. The name `*` stands for each that has no cap of its own."""
        fields = {"of": of, "name": name, "per": per, "cap": cap, "action": action}
        reply = await self._change("PUT", route("/caps"), fields, may_repeat=True)
        return cast(list[Cap], reply["caps"])

    async def unset_cap(self, of: Literal["tenant", "workflow"], name: str, per: Literal["day", "month"]) -> list[Cap]:
        """Removes a cap, and returns the others."""
        query = {"of": of, "name": name, "per": per}
        reply = await self._change("DELETE", route("/caps"), query=query, may_repeat=False)
        return cast(list[Cap], reply["caps"])

    async def settings(self) -> dict[str, str]:
        """The settings that the fleet stores."""
        return cast(dict[str, str], (await self._get(route("/settings")))["settings"])

    async def set_setting(self, name: str, value: str) -> dict[str, str]:
        """Changes a setting, and returns all."""
        reply = await self._change("PUT", route("/settings/{}", name), {"value": value}, may_repeat=True)
        return cast(dict[str, str], reply["settings"])

    async def unset_setting(self, name: str) -> dict[str, str]:
        """Gives a setting its default again, and returns all."""
        reply = await self._change("DELETE", route("/settings/{}", name), may_repeat=True)
        return cast(dict[str, str], reply["settings"])

    async def erase(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        run_ids: Sequence[str] | None = None,
        confirm: bool = False,
        timeout: int = 300,
    ) -> Erasure:
        """Erases the runs with these labels or ids, and waits `timeout` seconds at most for a ledger to finish.

        Without `confirm`, it only lists them.
        """
        fields = {"labels": labels, "run_ids": run_ids, "confirm": confirm, "timeout": timeout}
        request = self._request("POST", route("/erasures"), body=encode(given(fields), "request"))
        request.extensions["timeout"]["read"] = timeout + SILENCE_SECONDS
        # A repeat could erase runs that have begun since.
        return cast(Erasure, body_of(await self._send(request, may_repeat=not confirm)))

    async def forget(self, namespace: object) -> int:
        """Erases all that agents remember under a namespace, and returns how much that was."""
        reply = await self._change("POST", route("/memory/forget"), {"namespace": namespace}, may_repeat=False)
        return cast(int, reply["forgotten"])

    def actions(
        self,
        *,
        by: str | None = None,
        action: ActionKind | None = None,
        target: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> AsyncIterator[Action]:
        """Who has done what to the fleet, newest first."""
        query = {"by": by, "action": action, "target": target, "since": since, "until": until}
        return self._pages(route("/actions"), "actions", query)
