"""A method made of stages: a feature extractor, some transformers and an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from braincad.errors import InputError
from braincad.estimators.catalogue import (
    CLASSIFIERS,
    REDUCERS,
    STANDARDISATION,
    EstimatorStage,
    Layout,
)
from braincad.estimators.predictors import Chain, KernelExpansion, Predictor, Selection
from braincad.features.extractor import Extractor
from braincad.models.method import INNER_FOLDS, Fit, FittedPipeline, Method, TrainingSet
from braincad.models.tuning import StageInput, as_predictor, tune
from braincad.runtime.limits import available_memory
from braincad.stages import parse_stage
from braincad.stats.diagnostics import Details, Diagnostics

_BYTES_PER_FEATURE = 12  # The table, an inner fold of it and a reducer's work, in single precision.


@dataclass(frozen=True)
class Pipeline(Method):
    """A method such as ``dwt+pca+svm``, whose stages are fitted and tuned inside each fold."""

    name: str
    extractor: Extractor
    transformers: tuple[EstimatorStage, ...]  # Standardisation comes first, and the reducer last.
    estimator: EstimatorStage

    @property
    def portable(self) -> bool:
        stages = (*self.transformers, self.estimator)
        return self.extractor.version is not None and all(stage.exportable for stage in stages)

    def pretrained_hash(self) -> str:
        return self.extractor.resolved().settings.get("weights", "")

    def for_regression(self) -> "Pipeline":
        transformers = tuple(stage.for_regression() for stage in self.transformers)
        return replace(self, transformers=transformers, estimator=self.estimator.for_regression())

    def describe(self) -> list[str]:
        stages = (self.extractor, *self.transformers, self.estimator)
        tuning = f"tuning and calibration on {INNER_FOLDS} inner folds"
        return [*(stage.describe() for stage in stages), tuning]

    def _fit(self, training: TrainingSet) -> Fit:
        n_rows, n_features = training.features.shape
        self._check_memory(n_rows, n_features)
        layout = mean_row = None
        if self.extractor.image_side:
            side = self.extractor.image_side(self.extractor.settings)
            layout = (n_features // side**2, side, side)
        if self.extractor.image_side or self.extractor.parts:
            mean_row = training.features.values().mean(axis=0, dtype=float).astype(np.float32)
        scorer, scores, diagnostics = _fit_stages(
            self.transformers, self.estimator, training, layout
        )
        calibration, held_out = training.calibrate(scores)
        fitted = FittedPipeline(self.extractor.resolved(), scorer, calibration, mean_row)
        return Fit(fitted, diagnostics, held_out)

    def _check_memory(self, n_rows: int, n_features: int) -> None:
        """Refuse a fit that would outgrow memory, before any time is spent on tuning."""
        for stage in (*self.transformers, self.estimator):
            if n_rows > stage.max_rows:
                raise InputError(
                    f"{stage.name} compares every pair of training slices, and {n_rows:,} are more "
                    f"than its limit of {stage.max_rows:,}. Use auto, or stages with no such "
                    "limit, such as the reducers pca and drkpls and the classifiers rf and knn."
                )
        needed, memory = n_rows * n_features * _BYTES_PER_FEATURE, available_memory()
        if needed > memory.available:
            raise InputError(
                f"{n_rows:,} training slices with {n_features:,} {self.extractor.name} features "
                f"each need about {needed / 1e9:.1f} GB, and {memory}. Use auto, or fewer "
                "features, such as pixels:size=32."
            )


def parse_classifier(spec: str) -> EstimatorStage:
    """Read a classifier as users spell it, such as ``lssvm:gamma=0.25,C=10``."""
    return parse_stage(spec, CLASSIFIERS, "classifier")


def fit_classifier(spec: str, training: TrainingSet) -> tuple[Predictor, Predictor, np.ndarray]:
    """Standardise the features, and fit a classifier to them.

    Return its scorer, its calibration and its held-out outputs.
    """
    transformers = STANDARDISATION, REDUCERS["none"]
    scorer, scores, _ = _fit_stages(transformers, parse_classifier(spec), training, None)
    return scorer, *training.calibrate(scores)


def _fit_stages(
    transformers: Sequence[EstimatorStage],
    estimator: EstimatorStage,
    training: TrainingSet,
    layout: Layout,
) -> tuple[Predictor, np.ndarray, Diagnostics]:
    """Tune the stages, and refit them on all of `training`. Give the scorer and held-out scores.

    The diagnostics include the ``details_`` of any fitted transformer that has them.
    """
    best, held_out, trials = tune(transformers, estimator, training, layout)
    settings = [*(stage.grid[0] for stage in transformers[:-1]), best.reducer]
    data, steps, details = StageInput.of(training, layout), [], Details()
    for stage, own in zip(transformers, settings, strict=True):
        fitted = data.fit(stage, own)
        step = as_predictor(fitted)
        details.update(getattr(fitted, "details_", Details()))
        if data.layout and isinstance(step, Selection):
            details.update({"layout": data.layout, "selected": step.columns.tolist()})
        steps.append(step)
        data = data.after(stage, step(data.rows))

    last = as_predictor(data.fit(estimator, best.classifier), training.label_task.n_scores)
    steps.append(last.pruned() if isinstance(last, KernelExpansion) else last)
    chosen = {
        f"{stage.name}:{name}": value
        for stage, own in ((transformers[-1], best.reducer), (estimator, best.classifier))
        for name, value in own.items()
    }
    return Chain(tuple(steps)), held_out, Diagnostics(chosen, trials, details)
