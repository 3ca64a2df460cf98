"""Deploying workflows, and steering them."""

from typing import cast

from .._http import body_of, route
from .._json import encode
from .._types import Contract, Deployment, Workflow, WorkflowGraph
from .transport import AsyncTransport


class AsyncWorkflows(AsyncTransport):
    async def deploy(
        self,
        contract: Contract | str,
        *,
        draft: bool = False,
        alias: str | None = None,
        canary: int | None = None,
        withdraw_on: str | None = None,
    ) -> Deployment:
        """Deploys a contract, given as data or as YAML. The gateway checks it, and its error lists the faults.

        A `canary` gets only so many per cent of the runs, until it passes a limit in `withdraw_on`.
        """
        if isinstance(contract, str):
            body, headers = contract.encode(), {"Content-Type": "application/yaml"}
        else:
            body, headers = encode(contract, "contract"), {}
        query = {"draft": draft, "alias": alias, "canary": canary, "withdraw_on": withdraw_on}
        request = self._request("POST", route("/workflows"), query, body, headers)
        return cast(Deployment, body_of(await self._send(request, may_repeat=True)))

    async def workflows(self) -> list[Workflow]:
        """All that are deployed."""
        return cast(list[Workflow], (await self._get(route("/workflows")))["workflows"])

    async def workflow(self, workflow_id: str) -> Workflow:
        """A workflow's versions, its aliases and its canary."""
        return cast(Workflow, await self._get(route("/workflows/{}", workflow_id)))

    async def workflow_graph(self, workflow_id: str, *, version: str | None = None) -> WorkflowGraph:
        """A version's graph, and the schema of its input."""
        return cast(WorkflowGraph, await self._get(route("/workflows/{}/graph", workflow_id), {"version": version}))

    async def pause(self, workflow_id: str) -> Workflow:
        """Holds its steps."""
        return cast(Workflow, await self._change("POST", route("/workflows/{}/pause", workflow_id), may_repeat=True))

    async def resume(self, workflow_id: str) -> Workflow:
        """Lets it go on."""
        return cast(Workflow, await self._change("POST", route("/workflows/{}/resume", workflow_id), may_repeat=True))

    async def pause_all(self) -> list[Workflow]:
        """Holds every workflow's steps."""
        reply = await self._change("POST", route("/fleet/pause"), may_repeat=True)
        return cast(list[Workflow], reply["workflows"])

    async def resume_all(self) -> list[Workflow]:
        """Lets every workflow go on."""
        reply = await self._change("POST", route("/fleet/resume"), may_repeat=True)
        return cast(list[Workflow], reply["workflows"])

    async def roll_back(self, workflow_id: str, *, to: str | None = None) -> Workflow:
        """Points new runs at an earlier version; by default, the one before the current one."""
        path = route("/workflows/{}/rollback", workflow_id)
        return cast(Workflow, await self._change("POST", path, {"to": to}, may_repeat=False))

    async def set_alias(self, workflow_id: str, alias: str, version: str) -> None:
        """Points a name at a version."""
        path = route("/workflows/{}/aliases/{}", workflow_id, alias)
        await self._change("POST", path, {"version": version}, may_repeat=True)
