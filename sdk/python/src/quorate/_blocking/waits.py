# Generated from _async/waits.py by `sdk/check --write-types`.
"""What waits for a person: approvals, questions and writes in doubt."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from .._http import pairs, route
from .._types import Approval, Decision, Question, WriteInDoubt
from .transport import Transport


class Waits(Transport):
    def approvals(
        self,
        *,
        workflow_id: str | None = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        search: str | None = None,
        mine: bool = False,
    ) -> Iterator[Approval]:
        """The open approvals, oldest first. With `mine`, only those that this key may decide."""
        return self._waits("approvals", workflow_id, run_id, labels, search, mine)

    def approval(self, id: str) -> Approval:
        """An approval, with its `decision` once it has one."""
        return cast(Approval, self._get(route("/approvals/{}", id)))

    def approve(
        self,
        id: str,
        *,
        reason: str | None = None,
        digest: str | None = None,
        by: str | None = None,
        data: object = None,
    ) -> Decision:
        """Approves, as the key's owner. With a `digest`, it counts only if that is what the approval is about.

        `data` holds the fields that a correction changes, or the output of a step that is held.
        """
        fields = {"reason": reason, "digest": digest, "by": by, "data": data}
        return cast(Decision, self._change("POST", route("/approvals/{}/approve", id), fields, may_repeat=True))

    def reject(
        self,
        id: str,
        *,
        reason: str | None = None,
        digest: str | None = None,
        by: str | None = None,
        data: object = None,
    ) -> Decision:
        """Rejects, on the terms of `approve`."""
        fields = {"reason": reason, "digest": digest, "by": by, "data": data}
        return cast(Decision, self._change("POST", route("/approvals/{}/reject", id), fields, may_repeat=True))

    def questions(
        self,
        *,
        workflow_id: str | None = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        search: str | None = None,
        mine: bool = False,
    ) -> Iterator[Question]:
        """The open questions, oldest first. With `mine`, only those that this key may answer."""
        return self._waits("questions", workflow_id, run_id, labels, search, mine)

    def question(self, id: str) -> Question:
        """A question, with its `decision` once it has one."""
        return cast(Question, self._get(route("/questions/{}", id)))

    def answer(
        self,
        id: str,
        value: object,
        *,
        reason: str | None = None,
        digest: str | None = None,
        by: str | None = None,
        visitor: str | None = None,
    ) -> Decision:
        """Answers a question, on the terms of `approve`. One to a run's visitor takes that `visitor`."""
        fields = {"reason": reason, "digest": digest, "by": by, "data": value}
        return cast(
            Decision,
            self._change("POST", route("/questions/{}/answer", id), fields, may_repeat=True, visitor=visitor),
        )

    def decline(
        self,
        id: str,
        *,
        reason: str | None = None,
        digest: str | None = None,
        by: str | None = None,
        visitor: str | None = None,
    ) -> Decision:
        """Declines a question, on the terms of `answer`."""
        fields = {"reason": reason, "digest": digest, "by": by}
        return cast(
            Decision,
            self._change("POST", route("/questions/{}/decline", id), fields, may_repeat=True, visitor=visitor),
        )

    def effects(
        self,
        *,
        workflow_id: str | None = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        search: str | None = None,
        mine: bool = False,
    ) -> Iterator[WriteInDoubt]:
        """The writes whose result is unknown, oldest first. With `mine`, only those that this key may settle."""
        return self._waits("effects", workflow_id, run_id, labels, search, mine)

    def effect(self, id: str) -> WriteInDoubt:
        """A write in doubt, with its `decision` once it has one."""
        return cast(WriteInDoubt, self._get(route("/effects/{}", id)))

    def effect_done(
        self,
        id: str,
        *,
        reason: str | None = None,
        digest: str | None = None,
        by: str | None = None,
        data: object = None,
    ) -> Decision:
        """Says that the write was made, on the terms of `approve`. `data` is what its tool would have answered."""
        fields = {"reason": reason, "digest": digest, "by": by, "data": data}
        return cast(Decision, self._change("POST", route("/effects/{}/done", id), fields, may_repeat=False))

    def effect_not_done(
        self, id: str, *, reason: str | None = None, digest: str | None = None, by: str | None = None
    ) -> Decision:
        """Says that the write was not made, so that it is sent again."""
        fields = {"reason": reason, "digest": digest, "by": by}
        return cast(Decision, self._change("POST", route("/effects/{}/not-done", id), fields, may_repeat=False))

    def _waits(
        self,
        kind: str,
        workflow_id: str | None,
        run_id: str | None,
        labels: Mapping[str, str] | None,
        search: str | None,
        mine: bool,
    ) -> Iterator[Any]:
        query = {"workflow_id": workflow_id, "run_id": run_id, "label": pairs(labels), "search": search}
        # An earlier gateway would refuse `mine=false`.
        return self._pages(route("/{}", kind), kind, query | {"mine": mine or None})
