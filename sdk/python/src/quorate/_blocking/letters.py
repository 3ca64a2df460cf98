# Generated from _async/letters.py by `sdk/check --write-types`.
"""Dead letters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, cast

from .._http import pairs, route
from .._types import DeadLetter, LetterCause, LetterResult
from .transport import Transport


class Letters(Transport):
    def dead_letters(
        self, *, workflow_id: str | None = None, code: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Iterator[DeadLetter]:
        """The open dead letters, oldest first."""
        query = {"workflow_id": workflow_id, "code": code, "label": pairs(labels)}
        return self._pages(route("/dead-letters"), "dead_letters", query)

    def dead_letter(self, id: str) -> DeadLetter:
        """A letter, with its run's `input`, or the `headers` and `body` of the message that was refused."""
        return cast(DeadLetter, self._get(route("/dead-letters/{}", id)))

    def dead_letter_causes(self) -> list[LetterCause]:
        """The open letters, counted by workflow and code, the commonest first."""
        return cast(list[LetterCause], (self._get(route("/dead-letter-causes")))["causes"])

    def replay(self, id: str, *, input: object = None, version: str | None = None) -> str | None:
        """Goes on from a dead letter's failed step, and returns the new run's id. An unreadable message has none."""
        fields = {"input": input, "version": version}
        reply = self._change("POST", route("/dead-letters/{}/replay", id), fields, may_repeat=True)
        return cast(str | None, reply["run_id"])

    def drop_dead_letter(self, id: str) -> None:
        """Closes a letter without running it."""
        self._change("DELETE", route("/dead-letters/{}", id), may_repeat=False)

    def act_on_dead_letters(
        self,
        action: Literal["replay", "close"],
        ids: Sequence[str],
        *,
        input: object = None,
        version: str | None = None,
        dry_run: bool = False,
    ) -> list[LetterResult]:
        """Replays or closes up to 500 letters. One that is refused has an `error`, and does not stop the others."""
        fields = {"action": action, "ids": ids, "input": input, "version": version, "dry_run": dry_run}
        # A repeat would report each letter as one that was not open.
        reply = self._change("POST", route("/dead-letter-actions"), fields, may_repeat=False)
        return cast(list[LetterResult], reply["results"])
