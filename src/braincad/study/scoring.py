"""From held-out scores to figures with intervals, per scan and per patient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.results.scores import ClassScores, Scores
from braincad.study.crossval import HeldOut
from braincad.study.screening import Screened, number
from braincad.validation import intervals
from braincad.validation.intervals import Estimate
from braincad.validation.metrics import Key, Measure, confusion, measure

_OVERALL = (
    "balanced_accuracy",
    "accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "recall",
    "f",
)


@dataclass(frozen=True, eq=False)
class Judged:
    """The labels, scores and groups of the scans or patients tested in one repeat."""

    labels: np.ndarray
    scores: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True, eq=False)
class Scoring:
    screened: Screened
    retrained: bool
    positive: int | None = None

    def scans(self, repeats: Sequence[HeldOut]) -> list[Judged]:
        labels, groups = self.screened.labels, self.screened.groups
        return [Judged(labels[each.scans], each.scores, groups[each.scans]) for each in repeats]

    def patients(self, repeats: Sequence[HeldOut]) -> list[Judged]:
        """From the mean of each patient's scores; one whose label changes counts once a label."""
        units = number((entry.patient, entry.label) for entry in self.screened.cohort.entries)
        pooled = []
        for held, scans in zip(repeats, self.scans(repeats), strict=True):
            _, first, unit = np.unique(units[held.scans], return_index=True, return_inverse=True)
            sums = np.column_stack([np.bincount(unit, column) for column in held.scores.T])
            means = sums / np.bincount(unit)[:, np.newaxis]
            pooled.append(Judged(scans.labels[first], means, scans.groups[first]))
        return pooled

    def both(self, repeats: Sequence[HeldOut]) -> tuple[Scores, Scores]:
        return self.scores(self.scans(repeats)), self.scores(self.patients(repeats))

    def scores(self, repeats: Sequence[Judged]) -> Scores:
        measures = self._measures(repeats)
        estimates = {
            key: intervals.interval(values, retrained=self.retrained)
            for key, values in measures.items()
        }
        counts = np.mean([confusion(each.labels, each.scores) for each in repeats], axis=0)
        classes = {
            name: ClassScores(
                **{
                    part: estimates[part, code]
                    for part in ("recall", "specificity", "precision", "f")
                },
                auc=estimates.get(("auc", code)),
            )
            for code, name in enumerate(self.screened.classes)
            if ("recall", code) in estimates
        }
        return Scores(
            count=round(counts.sum()),
            **{name: estimates[name, None] for name in _OVERALL},
            auc=estimates.get(("auc", None)),
            chance=1 / len(classes),
            majority=float(counts.sum(axis=1).max() / counts.sum()),
            classes=classes,
            confusion=counts.tolist(),
        )

    def without(self, classes: Sequence[int], repeats: Sequence[HeldOut]) -> Scores | None:
        """Per scan, as if `classes` did not exist. None if fewer than two others are left."""
        rest = []
        for each in self.scans(repeats):
            kept = ~np.isin(each.labels, classes)
            scores = each.scores[kept]
            scores[:, classes] = -1
            rest.append(Judged(each.labels[kept], scores, each.groups[kept]))
        enough = all(len(np.unique(each.labels)) > 1 for each in rest)
        return self.scores(rest) if classes and enough else None

    def difference(self, first: Sequence[Judged], second: Sequence[Judged]) -> Estimate:
        pair = (self._measures(each)["balanced_accuracy", None] for each in (first, second))
        return intervals.difference(*pair, retrained=self.retrained)

    def _measures(self, repeats: Sequence[Judged]) -> dict[Key, list[Measure]]:
        measures: dict[Key, list[Measure]] = {}
        for each in repeats:
            for key, value in measure(each.labels, each.scores, each.groups, self.positive).items():
                measures.setdefault(key, []).append(value)
        return measures
