"""Regression: predicting a number, such as age, with a conformal prediction interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.estimators.predictors import Affine
from braincad.models.tasks.base import LabelTask, MapGroup
from braincad.stats import regression
from braincad.stats.intervals import Statistic, Tested
from braincad.stats.regression import RegressionScores
from braincad.stats.splits import groups_per_stratum

_MIN_PATIENTS = 12  # With fewer, a training side cannot give a 90% interval.
_VALUES_PER_STRATUM, _MAX_STRATA = 5, 5


@dataclass(frozen=True)
class RegressionTask(LabelTask):
    """Predicting a number. The outputs are the prediction and the two ends of its interval."""

    target: str  # What the number is, such as "age".

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def n_outputs(self) -> int:
        return 3

    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        return np.array([float(label) for label in labels])

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Cut the targets into ranges that hold equally many distinct values."""
        values, ranks = np.unique(targets, return_inverse=True)
        return ranks * np.clip(len(values) // _VALUES_PER_STRATUM, 2, _MAX_STRATA) // len(values)

    def check_learnable(self, targets: np.ndarray, groups: np.ndarray, unit: str) -> None:
        if (count := len(np.unique(groups))) < _MIN_PATIENTS:
            raise InputError(
                f"Regression needs at least {_MIN_PATIENTS} {unit}s, and there are {count}. Add "
                f"more, or if the values of {self.target} are classes, pass --task classification."
            )
        strata = self.strata(targets)
        if np.count_nonzero(groups_per_stratum(groups, strata) > 2) < 2:
            raise self._too_uniform()

    def unlearned(self, targets: np.ndarray, train: np.ndarray) -> list[str]:
        return []

    def sample_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets))

    def least_squares_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, np.newaxis]

    def loss(self, targets: np.ndarray, scores: np.ndarray) -> float:
        """Give 1 less the correlation, since calibration will set the slope and the offset."""
        groups = np.zeros(len(targets), int)
        return 1 - regression.correlation(targets[:, np.newaxis], scores, groups).value

    def calibrate(self, targets: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Affine:
        """Fit a line that never falls, and a conformal margin to what it leaves unexplained."""
        centred = scores[:, 0] - scores.mean()
        slope = max(0.0, float(centred @ targets / (centred @ centred or np.inf)))
        offset = targets.mean() - slope * scores.mean()
        margin = regression.conformal_margin(targets - slope * scores[:, 0] - offset, groups)
        return Affine(np.full((1, 3), slope), offset + margin * np.array([0, -1, 1]))

    def default_calibration(self) -> Affine:
        raise self._too_uniform()  # Without held-out patients there is no interval.

    def uncalibrated(self, scores: np.ndarray) -> np.ndarray:
        return scores.repeat(3, axis=1)

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, :1]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return np.zeros(len(outputs), int)

    def certainty(self, outputs: np.ndarray) -> np.ndarray:
        return np.zeros(len(outputs))  # All the intervals of one model are equally wide.

    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.abs(outputs[:, 0] - targets)

    def map_groups(self, targets: np.ndarray, outputs: np.ndarray) -> Iterator[MapGroup]:
        low, high = np.quantile(targets, [1 / 3, 2 / 3], method="nearest")
        yield MapGroup(f"{self.target} up to {low:g}", targets <= low, -outputs[:, 0], 0)
        yield MapGroup(f"{self.target} from {high:g}", targets >= high, outputs[:, 0], 0)

    def score(self, repeats: Sequence[Tested], *, retrained: bool) -> RegressionScores:
        return regression.score_regression(repeats, retrained=retrained)

    def headline(self, tested: Tested) -> Statistic:
        return regression.statistics(*tested)["mae"]

    def merit(self, tested: Tested) -> float:
        return -self.headline(tested).value

    def curves(self, scans: Sequence[Tested], patients: Sequence[Tested]) -> dict[str, Any]:
        targets, outputs, _ = patients[0]
        return {"scatter": np.c_[targets, outputs[:, 0]].tolist()}

    def labels(self, labels: np.ndarray) -> np.ndarray:
        return np.array([np.nan if label is None else float(label) for label in labels])

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(("predicted", "lower", "upper"), outputs.T, strict=True))

    def assumptions(self) -> list[str]:
        return [
            f"Each interval is meant to hold the true {self.target} for {regression.COVERAGE:.0%} "
            "of patients like those of training. Elsewhere it may hold it far less often."
        ]

    def _too_uniform(self) -> InputError:
        return InputError(
            f"Too few patients differ in {self.target} to learn it and to test it. Add more, or "
            "pick another column with --label."
        )
