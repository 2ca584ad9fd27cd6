"""What the rest of braincad may ask of any task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from braincad.estimators.predictors import Predictor
from braincad.report.records import AnyScores
from braincad.stats.intervals import Statistic, Tested


class MapGroup(NamedTuple):
    """Scans whose evidence maps are averaged in a report, such as those of one class."""

    name: str
    members: np.ndarray  # Whether each scan belongs to it.
    merits: np.ndarray  # Of a patient's scans, the one of highest merit is mapped.
    score: int  # The column of the scores that is explained.


class Task(ABC):
    """What a model learns to give for a scan."""

    @abstractmethod
    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Turn a cohort's labels into the targets that methods are fitted to."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Give each scan an integer code, whose shares every fold should keep."""


class LabelTask(Task):
    """A task with one target for each scan, which is learned from the scan's features.

    An estimator gives `n_scores` raw scores for each scan. Calibration turns these into the
    `n_outputs` outputs that users see. A patient's outputs are the mean of their scans'.
    """

    @property
    @abstractmethod
    def n_scores(self) -> int:
        """The number of columns of raw scores."""

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of columns of outputs."""

    @abstractmethod
    def check_learnable(self, targets: np.ndarray, groups: np.ndarray, unit: str) -> None:
        """Refuse targets that cannot be both learned and tested, if folds keep `groups` whole.

        The `unit` is what a group is: a "patient", an "estimated patient" or a "scan".
        """

    @abstractmethod
    def unlearned(self, targets: np.ndarray, train: np.ndarray) -> list[str]:
        """Name what could never be predicted, if only the scans `train` were learned from."""

    @abstractmethod
    def sample_weights(self, targets: np.ndarray) -> np.ndarray:
        """Weigh each training sample, with a mean of 1."""

    @abstractmethod
    def least_squares_targets(self, targets: np.ndarray) -> np.ndarray:
        """Code targets as columns, shaped (samples, scores), for ridge regression."""

    @abstractmethod
    def loss(self, targets: np.ndarray, scores: np.ndarray) -> float:
        """Measure the error of raw scores. Tuning minimises it."""

    @abstractmethod
    def calibrate(self, targets: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Predictor:
        """Fit the map from raw scores to outputs, on the scores of held-out patients."""

    @abstractmethod
    def default_calibration(self) -> Predictor:
        """Return that map for a cohort that is too small to hold anyone out."""

    @abstractmethod
    def uncalibrated(self, scores: np.ndarray) -> np.ndarray:
        """Give a least-squares fit the form of outputs, so that a baseline can be scored."""

    @abstractmethod
    def link(self, outputs: np.ndarray) -> np.ndarray:
        """Put outputs on the scale where effects add up, so that one can be regressed out."""

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """Give for each scan the column of the scores that its result rests on: its class, or 0."""

    @abstractmethod
    def certainty(self, outputs: np.ndarray) -> np.ndarray:
        """Rate how sure each scan's result is, so that a report can show the least sure first."""

    @abstractmethod
    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Rate how wrong each scan's result is, with 0 for one that is right."""

    @abstractmethod
    def map_groups(self, targets: np.ndarray, outputs: np.ndarray) -> Iterator[MapGroup]:
        """List the sets of scans for which a report shows a mean evidence map."""

    @abstractmethod
    def score(self, repeats: Sequence[Tested], *, retrained: bool) -> AnyScores:
        """Compute every metric of out-of-fold outputs, with its interval."""

    @abstractmethod
    def headline(self, tested: Tested) -> Statistic:
        """Compute the one metric by which methods are compared."""

    @abstractmethod
    def merit(self, tested: Tested) -> float:
        """Give the figure by which the best of several results is picked. Higher is better."""

    @abstractmethod
    def curves(self, scans: Sequence[Tested], patients: Sequence[Tested]) -> dict[str, Any]:
        """Compute the points of the report's plots, under their names in metrics.json."""

    @abstractmethod
    def labels(self, labels: np.ndarray) -> np.ndarray:
        """Turn a cohort's labels, which may be blank, into the column ``label`` of results."""

    @abstractmethod
    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Turn outputs into columns of predictions.csv, of which the first is ``predicted``."""

    @abstractmethod
    def assumptions(self) -> list[str]:
        """State in sentences what a reader must know to interpret the outputs."""


@dataclass(frozen=True)
class SegmentationTask(Task):
    """Learning from masks alone. Labels play no part, so all scans form one stratum.

    `braincad.segmentation.metrics` scores the masks.
    """

    def encode(self, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), int)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets
