"""Choose the settings of a reducer and a classifier on inner folds of the training patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from braincad.features.scanset import FeatureRows
from braincad.methods.stage import Choice, Fitted, Learner, Sample, Settings, Trial
from braincad.methods.training import Training
from braincad.predictors.kernels import apply_each
from braincad.predictors.linear import Scaling
from braincad.predictors.probabilities import Softmax
from braincad.runtime.workers import map_threads
from braincad.validation.calibration import calibrate, class_weights
from braincad.validation.folds import inner_splits
from braincad.validation.metrics import ranking_error

INNER_FOLDS = 3
_QUIET = 0.02  # share of the mean spread added to each pixel's, lest empty corners blow up


@dataclass(frozen=True)
class Tuning:
    reducer: Settings
    classifier: Settings
    calibration: Softmax
    trials: tuple[Trial, ...] = ()  # in the order tried


def standardise(
    features: FeatureRows, training: Training, layout: tuple[int, ...] | None
) -> tuple[Scaling, Sample]:
    """The scaling that the training rows call for, and those rows after it."""
    centre = features.values.mean(axis=0, dtype=float).astype(np.float32)
    rows = features.values - centre
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    if layout:
        spread += _QUIET * spread.mean()
    spread[spread <= 1e-6 * np.abs(centre)] = 1  # constant, but for rounding
    rows /= spread
    labels = training.labels[features.scans]
    weights = class_weights(labels, training.priors)
    sample = Sample(rows, labels, weights, training.groups[features.scans], training.seed, layout)
    return Scaling(centre, spread), sample


def with_rows(sample: Sample, reduced: np.ndarray) -> Sample:
    return replace(sample, rows=np.ascontiguousarray(reduced, np.float32), layout=None)


def tune(
    reducer: Choice[Learner],
    classifier: Choice[Learner],
    features: FeatureRows,
    training: Training,
    layout: tuple[int, ...] | None,
) -> Tuning:
    """The best settings, and the calibration of their held-out scores."""
    rng = np.random.default_rng(training.seed)
    splits = inner_splits(training.groups, training.labels, INNER_FOLDS, rng)
    if not splits:
        untuned = Softmax(1.0, np.log(training.priors))
        return Tuning(reducer.grid[0], classifier.grid[0], untuned)

    def prepared(index: int) -> tuple[Sample, FeatureRows]:
        known, held = splits[index].train, features.take(splits[index].test)
        scaling, sample = standardise(features.take(known), training.take(known), layout)
        return sample, replace(held, values=scaling(held.values))

    # Only a search comes back to a fold. Otherwise each is dropped once it is scored.
    fold = cache(prepared) if reducer.stage.search else prepared
    tested = training.take(np.concatenate([split.test for split in splits]))
    tried: list[tuple[Trial, np.ndarray]] = []

    def score(machines: Sequence[Settings], grid: Sequence[Settings]) -> list[Trial]:
        def on(index: int) -> list[tuple[np.ndarray, float]]:
            return _try(reducer.stage, grid, classifier.stage, machines, *fold(index))

        results = list(map_threads(on, range(len(splits)), threads=training.threads))
        for settings, by_fold in zip(grid, zip(*results, strict=True), strict=True):
            scores = np.concatenate([scores for scores, _ in by_fold], axis=1)
            errors = [ranking_error(tested.labels, each, training.priors) for each in scores]
            best = int(np.argmin(errors))
            size = float(np.mean([size for _, size in by_fold]))
            trial = Trial(settings, machines[best], float(errors[best]), size)
            tried.append((trial, scores[best].astype(float)))
        return [trial for trial, _ in tried[len(tried) - len(grid) :]]

    grid = reducer.grid
    if search := reducer.stage.search:  # too many settings to cross with all the classifier's
        middling = classifier.grid[len(classifier.grid) // 2]
        grid = [search(grid, partial(score, [middling]), training.seed).reducer]
    path = tuple(trial for trial, _ in tried)
    tried.clear()
    score(classifier.grid, grid)
    chosen, scores = min(tried, key=lambda pair: (pair[0].error, pair[0].size))
    calibration = calibrate(scores, tested.labels, tested.groups, training.priors)
    return Tuning(
        chosen.reducer, chosen.classifier, calibration, path or tuple(t for t, _ in tried)
    )


def _try(
    reducer: Learner,
    grid: Sequence[Settings],
    classifier: Learner,
    machines: Sequence[Settings],
    sample: Sample,
    held: FeatureRows,
) -> list[tuple[np.ndarray, float]]:
    """For each of the reducer's settings, its size and the held-out scans' scores.

    Scores are shaped (the classifier's settings, scans, classes).
    """
    results = []
    path = list(reducer.fit(sample, grid))
    for fitted, rows, unseen in zip(
        path, _reduced(path, sample.rows), _reduced(path, held.values), strict=True
    ):
        trained = classifier.fit(with_rows(sample, rows), machines)
        rows = np.asarray(unseen, np.float32)
        scores = apply_each([machine.predictor for machine in trained], rows)
        results.append((np.stack([held.pool(each) for each in scores]), fitted.size))
    return results


def _reduced(path: Sequence[Fitted], rows: np.ndarray) -> list[np.ndarray]:
    quick = [fitted.shortcut(rows) for fitted in path if fitted.shortcut]
    return quick or apply_each([fitted.predictor for fitted in path], rows)
