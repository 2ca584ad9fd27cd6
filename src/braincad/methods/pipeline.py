"""A method made of features, a reducer and a classifier."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.features.extraction import Step
from braincad.features.frame import Frame
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.methods.stage import Choice, Features, Learner, Settings, Trial
from braincad.methods.training import Training
from braincad.methods.tuning import reduce, standardise, tune
from braincad.predictors.kernels import KernelExpansion
from braincad.predictors.linear import Selection
from braincad.predictors.predictor import Chain, Predictor


@dataclass(frozen=True, eq=False)
class FittedPipeline:
    """The whole recipe from a scan to its probabilities."""

    step: Step
    scorer: Predictor  # from a row of features to a score for each class
    calibration: Predictor  # from a scan's mean scores to its probabilities

    def probabilities(self, scans: ScanSet) -> np.ndarray:
        return self.from_features(scans.features(self.step))

    def from_features(self, features: FeatureRows) -> np.ndarray:
        # In double precision, a scan's result does not depend on the others in its batch.
        block = max(1, 2**22 // features.values.shape[1])
        scores = [
            self.scorer(features.values[start : start + block].astype(float))
            for start in range(0, len(features.values), block)
        ]
        return self.calibration(features.pool(np.concatenate(scores)))


@dataclass(frozen=True)
class Account:
    """What a fit chose, for the report."""

    reducer: Settings
    classifier: Settings
    trials: tuple[Trial, ...]
    details: dict[str, Any]


@dataclass(frozen=True)
class Pipeline:
    name: str
    features: Choice[Features]
    reducer: Choice[Learner]
    classifier: Choice[Learner]

    @property
    def uses_boxes(self) -> bool:
        return self.features.stage.uses_boxes

    def step(self, frame: Frame | None) -> Step:
        return self.features.stage.step(self.features.grid[0], frame)

    def fit(self, training: Training) -> tuple[FittedPipeline, Account]:
        """Learn everything, from the frame to the calibration, from `training` alone."""
        import scipy.linalg  # noqa: F401  (the limit reaches only a BLAS that is loaded)

        with threadpool_limits(1):
            return self._fit(training)

    def _fit(self, training: Training) -> tuple[FittedPipeline, Account]:
        step = self.step(training.scans.frame)
        features = training.scans.features(step)
        layout = self._layout(features, training.scans.contrasts)
        tuning = tune(self.reducer, self.classifier, features, training, layout)

        scaling, sample = standardise(features, training, layout)
        [reducer] = self.reducer.stage.fit(sample, [tuning.reducer])
        [classifier] = self.classifier.stage.fit(
            reduce(sample, reducer.predictor), [tuning.classifier]
        )
        machine = classifier.predictor
        if isinstance(machine, KernelExpansion):
            machine = machine.pruned()
        scorer = Chain((scaling, reducer.predictor, machine))

        details = {**reducer.details, **classifier.details}
        if layout and isinstance(reducer.predictor, Selection):
            details |= {"layout": layout, "selected": reducer.predictor.columns.tolist()}
        account = Account(tuning.reducer, tuning.classifier, tuning.trials, details)
        return FittedPipeline(step, scorer, tuning.calibration), account

    def _layout(self, features: FeatureRows, contrasts: int) -> tuple[int, ...] | None:
        side = math.isqrt(features.values.shape[1] // contrasts)
        return (contrasts, side, side) if self.features.stage.pictorial else None

    def describe(self) -> list[str]:
        """A phrase for each stage, with its settings."""
        return [choice.describe() for choice in (self.features, self.reducer, self.classifier)]
