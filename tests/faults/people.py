"""The people who answer approvals, and who settle writes in doubt from the shop's log."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from clients import PEOPLE, Api
from fleet import PASSING_ERRORS
from records import Answer, Json
from shop import Shop, receipt
from workflows import is_refused

log = logging.getLogger(__name__)

AT_ONCE = 32


class People:
    def __init__(self, api: Api, shop: Shop, answers: list[Answer]) -> None:
        self._api, self._shop, self._answers = api, shop, answers
        self.findings = Counter[str]()

    async def work(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as desks:
            desks.create_task(self._attend("approvals", self._decide))
            desks.create_task(self._attend("effects", self._settle))

    async def _attend(self, name: str, handle: Callable[[Json], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(0.5)
            waits = [wait async for wait in self._api.listed(name)]
            for start in range(0, len(waits), AT_ONCE):
                await asyncio.gather(*map(handle, waits[start : start + AT_ONCE]))

    async def _decide(self, approval: Json) -> None:
        """All answer at once, and only one of them may count."""
        verdict = "reject" if is_refused(approval["input"]["amount"]) else "approve"

        async def answer(person: str) -> None:
            sent = Answer(approval["correlation_id"], approval["id"], person, time.monotonic(), was_accepted=False)
            # Noted first, since it may take effect long before its reply comes.
            position = len(self._answers)
            self._answers.append(sent)
            if await self._post(f"approvals/{approval['id']}/{verdict}", {}, person):
                self._answers[position] = sent._replace(was_accepted=True)

        await asyncio.gather(*map(answer, PEOPLE))

    async def _settle(self, doubt: Json) -> None:
        call = doubt["input"]
        request = self._shop.carried_out(call["arguments"]["order"], is_undo=call["tool"].endswith("-undo"))
        finding, body = ("done", {"data": receipt(request)}) if request else ("not-done", {})
        if await self._post(f"effects/{doubt['id']}/{finding}", body, PEOPLE[0]):
            self.findings[finding] += 1

    async def _post(self, path: str, body: Json, person: str) -> bool:
        try:
            await self._api.call(path, body, person)
        except PASSING_ERRORS as error:
            # If it is still open, the next listing has it.
            log.debug("%s as %s: %r", path, person, error)
            return False
        log.debug("%s as %s: accepted", path, person)
        return True
