# Generated from _async/scores.py by `sdk/check --write-types`.
"""Scores, feedback and reviews."""

from collections.abc import Mapping
from typing import Literal, cast

from .._http import pairs, route
from .._types import RunScores, VersionScores
from .transport import Transport


class Scores(Transport):
    def scores(self, run_id: str) -> RunScores:
        """A run's scores, its review and its latest feedback."""
        return cast(RunScores, self._get(route("/runs/{}/scores", run_id)))

    def workflow_scores(
        self,
        workflow_id: str,
        *,
        labels: Mapping[str, str] | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> list[VersionScores]:
        """The sums of scores, feedback and reviews for each version, the highest first."""
        query = {"label": pairs(labels), "since": since, "until": until}
        reply = self._get(route("/workflows/{}/scores", workflow_id), query)
        return cast(list[VersionScores], reply["versions"])

    def feedback(
        self, run_id: str, rating: Literal["good", "bad"], *, comment: str | None = None, visitor: str | None = None
    ) -> None:
        """Says whether an ended run's result was good. It replaces this caller's earlier feedback."""
        fields = {"rating": rating, "comment": comment}
        self._change("POST", route("/runs/{}/feedback", run_id), fields, may_repeat=True, visitor=visitor)

    def review(self, run_id: str, rating: Literal["good", "bad"], *, comment: str | None = None) -> None:
        """Gives an ended run its review, which scorers are compared with. It replaces any earlier one."""
        fields = {"rating": rating, "comment": comment}
        self._change("POST", route("/runs/{}/review", run_id), fields, may_repeat=True)
