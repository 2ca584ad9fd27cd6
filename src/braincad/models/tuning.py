"""Fit a pipeline's stages, and choose their settings on inner folds of the training patients."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from braincad.estimators.catalogue import EstimatorStage, Layout
from braincad.estimators.predictors import Predictor, apply_each
from braincad.features.table import FeatureTable
from braincad.models.method import INNER_FOLDS, TrainingSet
from braincad.runtime.workers import map_threads
from braincad.stages import Settings
from braincad.stats.diagnostics import Trial
from braincad.stats.splits import inner_splits

_TABU_TENURE = 3  # Going back to a value just left is tabu for this many moves.
_TABU_PATIENCE = 4  # The search ends after this many moves without a new best,
_TABU_BUDGET = 24  # or when it has scored this many points.

_LIVE_LOCK = threading.RLock()  # Threads share a model, but a user's estimator may be unsafe there.

_Point = tuple[int, ...]  # An index along each axis of a lattice.


@dataclass(frozen=True, eq=False)
class StageInput:
    """The training rows as they reach one stage, with all else that its `fit` may ask for."""

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    seed: int
    layout: Layout
    cache: dict[Any, Any] = field(default_factory=dict)  # The work that settings share.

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
        estimator = stage.build(self.seed, self.layout)
        estimator.set_params(**stage.translate(settings, self.rows))
        estimator.fit(self.rows, self.targets, **self._fit_parameters(stage, estimator))
        return estimator

    def fit_grid(self, stage: EstimatorStage, grid: Sequence[Settings]) -> list[Any]:
        """Fit an estimator for each of the settings. They may share work, even between calls."""
        estimator = stage.build(self.seed, self.layout)
        if not hasattr(estimator, "fit_grid"):
            return [self.fit(stage, settings) for settings in grid]
        translated = [stage.translate(settings, self.rows) for settings in grid]
        arguments = self._fit_parameters(stage, estimator)
        return estimator.fit_grid(translated, self.rows, self.targets, self.cache, **arguments)

    def _fit_parameters(self, stage: EstimatorStage, estimator: Any) -> dict[str, Any]:
        from sklearn.utils.validation import has_fit_parameter

        offered = stage.fit_parameters(self.weights, self.groups)
        return {name: offered[name] for name in offered if has_fit_parameter(estimator, name)}


@dataclass(frozen=True, eq=False)
class _LiveEstimator(Predictor):
    """A user's fitted estimator without the `export` hook. No model file can hold it."""

    estimator: Any
    n_scores: int | None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with _LIVE_LOCK:
            return self._apply(rows)

    def _apply(self, rows: np.ndarray) -> np.ndarray:
        if self.n_scores is None:
            return np.asarray(self.estimator.transform(rows))
        if self.n_scores == 1:
            return np.reshape(self.estimator.predict(rows), (-1, 1))
        if hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(rows)
            return np.c_[-scores, scores] if scores.ndim == 1 else scores
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(rows)
        return np.eye(self.n_scores)[self.estimator.predict(rows)]


def as_predictor(fitted: Any, n_scores: int | None = None) -> Predictor:
    """Give a fitted transformer's map to new rows or, with `n_scores`, an estimator's scores."""
    return fitted.export() if hasattr(fitted, "export") else _LiveEstimator(fitted, n_scores)


def tune(
    transformers: Sequence[EstimatorStage],
    estimator: EstimatorStage,
    training: TrainingSet,
    layout: Layout,
) -> tuple[Trial, np.ndarray, tuple[Trial, ...]]:
    """Choose the settings of the last transformer, which is the reducer, and of the estimator.

    Any earlier transformers are fitted in each inner fold too, with their first settings. Return
    the best trial, its held-out scores as `TrainingSet.calibrate` takes them, and all the trials.
    """
    reducer = transformers[-1]
    held_out = np.full((len(training.targets), training.label_task.n_scores), np.nan)
    folds = _InnerFolds(transformers, estimator, training, layout)
    if not folds.splits:
        untried = Trial(reducer.grid[0], estimator.grid[0], error=np.nan, size=np.nan)
        return untried, held_out, ()

    grid = reducer.grid
    searched: list[Trial] = []
    if reducer.tabu_parameters:
        # There are too many settings to cross with all of the estimator's, so it keeps to one.
        middle = [estimator.grid[len(estimator.grid) // 2]]
        best, searched = tabu_search(
            grid, reducer.tabu_parameters, lambda some: folds.score(some, middle)[0], training.seed
        )
        grid = [best.reducer]
    trials, scores = folds.score(grid, estimator.grid)
    best = min(trials, key=_cost)
    held_out[folds.tested] = scores[trials.index(best)]
    return best, held_out, tuple(searched or trials)


def _cost(trial: Trial) -> tuple[float, float]:
    """Rank trials by their error, and then by the share of the rows that their reducer keeps."""
    return trial.error, trial.size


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
    def tested(self) -> np.ndarray:
        """The held-out scans of all the folds, in the order of their scores."""
        return np.concatenate([split.test for split in self.splits])

    def score(
        self, grid: Sequence[Settings], estimator_grid: Sequence[Settings]
    ) -> tuple[list[Trial], list[np.ndarray]]:
        """For each setting of the reducer, give its best trial and that trial's held-out scores."""
        work = partial(self._score_fold, grid, estimator_grid)
        by_fold = list(map_threads(work, range(len(self.splits)), threads=self.training.threads))
        targets, trials, best_scores = self.training.targets[self.tested], [], []
        for settings, folds in zip(grid, zip(*by_fold, strict=True), strict=True):
            scores = np.concatenate([scores for scores, _ in folds], axis=1)
            errors = [self.training.label_task.loss(targets, each) for each in scores]
            best = int(np.argmin(errors))
            size = float(np.mean([size for _, size in folds]))
            trials.append(Trial(settings, estimator_grid[best], float(errors[best]), size))
            best_scores.append(scores[best].astype(float))
        return trials, best_scores

    def _prepare(self, fold: int) -> tuple[StageInput, FeatureTable, np.ndarray]:
        """Give the reducer's input, the held-out scans, and their rows as they reach it."""
        if fold in self._prepared:
            return self._prepared[fold]
        split = self.splits[fold]
        data = StageInput.of(self.training.take(split.train), self.layout)
        held_out = self.training.features.take(split.test)
        held_rows = held_out.values()
        for stage in self.leading:
            transform = as_predictor(data.fit(stage, stage.grid[0]))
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
        n_scores = self.training.label_task.n_scores
        reducers = data.fit_grid(self.reducer, grid)
        transforms = [as_predictor(reducer) for reducer in reducers]
        reduced = apply_each(transforms, data.rows), apply_each(transforms, held_rows)
        results = []
        for reducer, rows, unseen in zip(reducers, *reduced, strict=True):
            models = data.after(self.reducer, rows).fit_grid(self.estimator, estimator_grid)
            scorers = [as_predictor(model, n_scores) for model in models]
            scores = apply_each(scorers, np.asarray(unseen, np.float32))
            pooled = np.stack([held_out.pool(each) for each in scores])
            results.append((pooled, getattr(reducer, "share_kept_", 0.0)))
        return results


def tabu_search(
    grid: Sequence[Settings],
    names: Sequence[str],
    try_settings: Callable[[Sequence[Settings]], list[Trial]],
    seed: int,
) -> tuple[Trial, list[Trial]]:
    """Search `grid` along the parameters `names`. Return the best trial, and all in their order.

    The walk starts from the middle of their lattice, where a point costs as much as the best of the
    settings that have its values. Each move goes one step along one axis to the best neighbour,
    even uphill. A tabu move is allowed if it beats the best point so far (aspiration).
    """
    # A parameter that has no effect, such as the width of a linear kernel, is in no settings.
    axes = {name: sorted({each[name] for each in grid if name in each}) for name in names}
    shape = [max(1, len(values)) for values in axes.values()]
    tried: list[Trial] = []
    best_at: dict[_Point, Trial] = {}

    def lies_at(settings: Settings, point: _Point) -> bool:
        indices = zip(names, point, strict=True)
        return all(settings[name] == axes[name][at] for name, at in indices if name in settings)

    def score(points: list[_Point]) -> None:
        trials = try_settings([each for point in points for each in grid if lies_at(each, point)])
        tried.extend(trials)
        for point in points:
            best_at[point] = min((one for one in trials if lies_at(one.reducer, point)), key=_cost)

    rng = np.random.default_rng(seed)  # This breaks ties.
    best = here = tuple(size // 2 for size in shape)
    score([here])
    tabu_until: dict[tuple[int, int], int] = {}  # The keys are (axis, value).
    move = improved = 0
    while move - improved < _TABU_PATIENCE and len(best_at) < _TABU_BUDGET:
        near = _neighbours(here, shape)
        if not near:
            break
        move += 1
        points = [list(near)[index] for index in rng.permutation(len(near))]
        if new := [point for point in points if point not in best_at]:
            score(new[: _TABU_BUDGET - len(best_at)])
        costs = {point: _cost(trial) for point, trial in best_at.items()}
        waits = {
            point: max(0, tabu_until.get((near[point], point[near[point]]), 0) - move + 1)
            for point in points
            if point in costs
        }
        # If every move is tabu, the one that is freed soonest is taken.
        chosen = min(waits, key=lambda p: (0 if costs[p] < costs[best] else waits[p], costs[p]))
        tabu_until[near[chosen], here[near[chosen]]] = move + _TABU_TENURE
        here = chosen
        if costs[here] < costs[best]:
            best, improved = here, move
    return best_at[best], tried


def _neighbours(point: _Point, shape: Sequence[int]) -> dict[_Point, int]:
    """Map each of a point's neighbours to the axis along which it lies."""
    return {
        (*point[:axis], value, *point[axis + 1 :]): axis
        for axis, size in enumerate(shape)
        for value in (point[axis] - 1, point[axis] + 1)
        if 0 <= value < size
    }
