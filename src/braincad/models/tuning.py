"""Fit a pipeline's stages, and choose their settings on inner folds of the training patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from braincad.estimators.catalogue import EstimatorStage
from braincad.estimators.predictors import Predictor, apply_each
from braincad.features.table import FeatureTable
from braincad.models.method import INNER_FOLDS, TrainingSet
from braincad.models.tabu import search_grid, trial_cost
from braincad.runtime.workers import map_threads
from braincad.stages import Settings
from braincad.stats.diagnostics import Trial
from braincad.stats.splits import inner_splits

Layout = tuple[int, ...] | None  # (images, rows, columns), while a row is a stack of images.


@dataclass(frozen=True, eq=False)
class StageInput:
    """The training rows as they reach one stage, with all else that its `fit` may ask for.

    An estimator's `fit` gets those that it names: the weights as ``sample_weight`` or
    ``target_weight``, the ``groups``, and during tuning the ``cache`` that its settings share.
    """

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    seed: int
    layout: Layout
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingSet, layout: Layout) -> Self:
        """Make the first stage's input, in which each row has its scan's target and group."""
        scans = training.features.scans
        targets, groups = training.targets[scans], training.groups[scans]
        weights = training.label_task.sample_weights(targets)
        return cls(training.features.values(), targets, weights, groups, training.seed, layout)

    def after(self, stage: EstimatorStage, transformed: np.ndarray) -> Self:
        """Make the next stage's input, from the rows as `stage` has transformed them."""
        rows = np.ascontiguousarray(transformed, np.float32)
        return replace(
            self, rows=rows, layout=self.layout if stage.keeps_layout else None, cache={}
        )

    def fit(self, stage: EstimatorStage, settings: Settings) -> Any:
        """Fit the stage's estimator with one of its settings."""
        estimator = stage.build(self.seed, self.layout).set_params(**stage.translate(settings))
        estimator.fit(self.rows, self.targets, **stage.fit_parameters(estimator, self._offered()))
        return estimator

    def fit_grid(self, stage: EstimatorStage, grid: Sequence[Settings]) -> list[Any]:
        """Fit an estimator for each of the settings. They may share work, even between calls."""
        from sklearn.base import clone

        estimator = stage.build(self.seed, self.layout)
        arguments = stage.fit_parameters(estimator, {**self._offered(), "cache": self.cache})
        translated = [stage.translate(settings) for settings in grid]
        if hasattr(estimator, "fit_grid"):
            return estimator.fit_grid(translated, self.rows, self.targets, **arguments)
        models = [clone(estimator).set_params(**parameters) for parameters in translated]
        for model in models:
            model.fit(self.rows, self.targets, **arguments)
        return models

    def _offered(self) -> Mapping[str, Any]:
        return {"sample_weight": self.weights, "target_weight": self.weights, "groups": self.groups}


@dataclass(frozen=True, eq=False)
class _LiveTransformer(Predictor):
    """A fitted transformer without the `export` hook. No model file can hold it."""

    estimator: Any

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.estimator.transform(rows))


@dataclass(frozen=True, eq=False)
class _LiveClassifier(Predictor):
    """A fitted classifier without the `export` hook, which gives the finest scores that it has."""

    estimator: Any
    n_outputs: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(rows)
            return np.c_[-scores, scores] if scores.ndim == 1 else scores
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(rows)
        return np.eye(self.n_outputs)[self.estimator.predict(rows)]


def transformer_predictor(fitted: Any) -> Predictor:
    """Return a fitted transformer's map from rows to new rows."""
    return fitted.export() if hasattr(fitted, "export") else _LiveTransformer(fitted)


def estimator_predictor(fitted: Any, n_outputs: int) -> Predictor:
    """Return a fitted final estimator's map from rows to raw scores."""
    return fitted.export() if hasattr(fitted, "export") else _LiveClassifier(fitted, n_outputs)


@dataclass(frozen=True)
class Tuning:
    """The best settings, the calibration of their held-out scores, and the trials in order."""

    reducer: Settings
    estimator: Settings
    calibration: Predictor
    trials: tuple[Trial, ...] = ()


def tune(
    transformers: Sequence[EstimatorStage],
    estimator: EstimatorStage,
    training: TrainingSet,
    layout: Layout,
) -> Tuning:
    """Choose the settings of the last transformer, which is the reducer, and of the estimator.

    The least loss wins, and of equal losses the reducer with the least ``share_kept_`` of the rows.
    Any earlier transformers are fitted in each inner fold too, with their first settings.
    """
    reducer, task = transformers[-1], training.label_task
    folds = _InnerFolds(transformers, estimator, training, layout)
    if not folds.splits:
        return Tuning(reducer.grid[0], estimator.grid[0], task.default_calibration())

    grid = reducer.grid
    searched: tuple[Trial, ...] = ()
    if reducer.tabu_parameters:
        # There are too many settings to cross with all of the estimator's, so it keeps to one.
        middle = estimator.grid[len(estimator.grid) // 2]
        try_settings = partial(folds.trials, estimator_grid=[middle])
        best, searched = search_grid(grid, reducer.tabu_parameters, try_settings, training.seed)
        grid = [best.reducer]
    results = folds.score(grid, estimator.grid)
    best, scores = min(results, key=lambda result: trial_cost(result[0]))
    calibration = task.calibrate(folds.tested.targets, scores, folds.tested.groups)
    trials = searched or tuple(trial for trial, _ in results)
    return Tuning(best.reducer, best.classifier, calibration, trials)


class _InnerFolds:
    """The cross-validation of one training set, on which settings are scored."""

    def __init__(
        self,
        transformers: Sequence[EstimatorStage],
        estimator: EstimatorStage,
        training: TrainingSet,
        layout: Layout,
    ) -> None:
        *self.leading, self.reducer = transformers
        self.estimator, self.training, self.layout = estimator, training, layout
        strata, rng = training.task.strata(training.targets), np.random.default_rng(training.seed)
        self.splits = inner_splits(training.groups, strata, INNER_FOLDS, rng)
        # Folds are kept only for a tabu search, which comes back to them with other settings.
        self._prepared: dict[int, tuple[StageInput, FeatureTable, np.ndarray]] = {}

    @property
    def tested(self) -> TrainingSet:
        """The held-out scans of all the folds, in the order of their scores."""
        return self.training.take(np.concatenate([split.test for split in self.splits]))

    def trials(self, grid: Sequence[Settings], estimator_grid: Sequence[Settings]) -> list[Trial]:
        """Give the trials of `score` alone."""
        return [trial for trial, _ in self.score(grid, estimator_grid)]

    def score(
        self, grid: Sequence[Settings], estimator_grid: Sequence[Settings]
    ) -> list[tuple[Trial, np.ndarray]]:
        """For each setting of the reducer, give its best trial and that trial's held-out scores."""
        work = partial(self._score_fold, grid, estimator_grid)
        by_fold = list(map_threads(work, range(len(self.splits)), threads=self.training.threads))
        targets, results = self.tested.targets, []
        for settings, folds in zip(grid, zip(*by_fold, strict=True), strict=True):
            scores = np.concatenate([scores for scores, _ in folds], axis=1)
            errors = [self.training.label_task.loss(targets, each) for each in scores]
            best = int(np.argmin(errors))
            size = float(np.mean([size for _, size in folds]))
            trial = Trial(settings, estimator_grid[best], float(errors[best]), size)
            results.append((trial, scores[best].astype(float)))
        return results

    def _prepare(self, fold: int) -> tuple[StageInput, FeatureTable, np.ndarray]:
        """Give the reducer's input, the held-out scans, and their rows as they reach it."""
        if fold in self._prepared:
            return self._prepared[fold]
        split = self.splits[fold]
        data = StageInput.of(self.training.take(split.train), self.layout)
        held_out = self.training.features.take(split.test)
        held_rows = held_out.values()
        for stage in self.leading:
            transform = transformer_predictor(data.fit(stage, stage.grid[0]))
            data, held_rows = data.after(stage, transform(data.rows)), transform(held_rows)
        if self.reducer.tabu_parameters:
            self._prepared[fold] = data, held_out, held_rows
        return data, held_out, held_rows

    def _score_fold(
        self, grid: Sequence[Settings], estimator_grid: Sequence[Settings], fold: int
    ) -> list[tuple[np.ndarray, float]]:
        """For each setting of the reducer, give the held-out scores and the reducer's size.

        The scores are shaped (settings of the estimator, scans, outputs).
        """
        data, held_out, held_rows = self._prepare(fold)
        n_outputs = self.training.label_task.n_outputs
        reducers = data.fit_grid(self.reducer, grid)
        transforms = [transformer_predictor(reducer) for reducer in reducers]
        reduced = apply_each(transforms, data.rows), apply_each(transforms, held_rows)
        results = []
        for reducer, rows, unseen in zip(reducers, *reduced, strict=True):
            models = data.after(self.reducer, rows).fit_grid(self.estimator, estimator_grid)
            scorers = [estimator_predictor(model, n_outputs) for model in models]
            scores = apply_each(scorers, np.asarray(unseen, np.float32))
            pooled = np.stack([held_out.pool(each) for each in scores])
            results.append((pooled, getattr(reducer, "share_kept_", 0.0)))
        return results
