"""Fit methods fold by fold, and gather what they say of the scans that they did not see."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from braincad.methods.method import Account, Method
from braincad.methods.training import Training
from braincad.runtime.workers import map_tasks
from braincad.study.protocol import Plan
from braincad.validation.folds import Split


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Scores of the scans tested in one repeat."""

    scans: np.ndarray
    folds: np.ndarray
    scores: np.ndarray  # (scans, classes)

    @classmethod
    def gather(cls, splits: Sequence[Split], scores: Sequence[np.ndarray]) -> "HeldOut":
        return cls(
            np.concatenate([split.test for split in splits]),
            np.repeat([split.name for split in splits], [len(split.test) for split in splits]),
            np.concatenate(scores),
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    repeats: list[HeldOut]
    accounts: list[Account]
    training_seconds: float
    prediction_seconds: float


@dataclass(frozen=True, eq=False)
class _Fold:
    """A pure task. The test side's labels are not among its inputs."""

    method: Method
    training: Training
    test: np.ndarray


def cross_validate(
    runs: Sequence[tuple[Method, Training, Plan]], *, jobs: int | None, title: str
) -> list[Outcome]:
    """The outcome of each method on its plan. All folds share one queue, so no core idles."""
    tasks = [
        _Fold(method, replace(cohort, groups=plan.groups).take(split.train), split.test)
        for method, cohort, plan in runs
        for splits in plan.repeats
        for split in splits
    ]
    results = iter(list(map_tasks(_run, tasks, jobs=jobs, title=title)))
    outcomes = []
    for _, _, plan in runs:
        by_repeat = [[next(results) for _ in splits] for splits in plan.repeats]
        repeats = [
            HeldOut.gather(splits, [fold[0] for fold in folds])
            for splits, folds in zip(plan.repeats, by_repeat, strict=True)
        ]
        _, accounts, fitting, predicting = zip(*chain(*by_repeat), strict=True)
        # Medians, as a worker's first fold also pays for its imports.
        seconds = float(np.median(fitting)), float(np.median(predicting))
        outcomes.append(Outcome(repeats, list(accounts), *seconds))
    return outcomes


def _run(fold: _Fold) -> tuple[np.ndarray, Account, float, float]:
    started = time.perf_counter()
    fitted, account = fold.training.fit(fold.method)
    trained = time.perf_counter()
    probabilities = fitted.predict(replace(fold.training.scans, indices=fold.test)).probabilities
    return (
        probabilities,
        account,
        trained - started,
        (time.perf_counter() - trained) / len(fold.test),
    )
