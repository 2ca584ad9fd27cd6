"""Fit methods fold by fold, and gather what they say of the scans that they did not see."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain
from typing import NamedTuple

import numpy as np

from braincad.methods.method import Account, FittedMethod, Method, Output
from braincad.methods.training import Training
from braincad.runtime.workers import map_tasks
from braincad.study.checkpoints import digest, files_key, method_key, remembered
from braincad.study.confounds import predict_without
from braincad.study.protocol import Plan
from braincad.validation.folds import Split


@dataclass(frozen=True, eq=False)
class Run:
    """One method on every fold of a plan."""

    method: Method
    cohort: Training
    plan: Plan
    confounds: tuple[np.ndarray, ...] = ()
    models: int = 0  # how many of the first repeat's models to keep, for explanations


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

    def keep(self, kept: np.ndarray) -> "HeldOut":
        return HeldOut(self.scans[kept], self.folds[kept], self.scores[kept])


@dataclass(frozen=True, eq=False)
class Outcome:
    repeats: list[HeldOut]
    outlines: list[np.ndarray]  # of the first repeat's scans, if the method draws any
    models: dict[str, FittedMethod]  # by fold
    accounts: list[Account]
    training_seconds: float
    prediction_seconds: float


@dataclass(frozen=True, eq=False)
class _Task:
    """One fold, as a pure task. The test side's labels and masks are not among its inputs."""

    method: Method
    training: Training
    test: np.ndarray
    confounds: tuple[np.ndarray, ...]
    keep_model: bool
    key: str | None  # under which the finished fold is kept


class _Done(NamedTuple):
    output: Output
    account: Account
    model: FittedMethod | None
    training_seconds: float
    prediction_seconds: float


def cross_validate(runs: Sequence[Run], *, jobs: int | None, title: str) -> list[Outcome]:
    """The outcome of each run on one cohort. All folds share a queue, so that no core idles."""
    files = files_key(runs[0].cohort.scans.cases, runs[0].cohort.masks)
    tasks = [task for run in runs for task in _tasks(run, files)]
    finished = []
    for result in map_tasks(_run, tasks, jobs=jobs, title=title):
        finished.append(result)
        if len(finished) == len(tasks) - 1 and runs[0].models:
            # A report will follow, and the last fold leaves a core free to load Matplotlib.
            import_module("braincad.report.evaluation")
    done = iter(finished)
    return [
        _outcome(run.plan, [[next(done) for _ in splits] for splits in run.plan.repeats])
        for run in runs
    ]


def _tasks(run: Run, files: str) -> Iterator[_Task]:
    cohort, method = replace(run.cohort, groups=run.plan.groups), method_key(run.method)
    whole = digest(
        method, files, cohort.labels, cohort.groups, cohort.priors, cohort.seed, *run.confounds
    )
    for repeat, splits in enumerate(run.plan.repeats):
        for fold, split in enumerate(splits):
            keep = repeat == 0 and fold < run.models
            key = method and digest(whole, split.train, split.test, keep)
            yield _Task(run.method, cohort.take(split.train), split.test, run.confounds, keep, key)


def _outcome(plan: Plan, repeats: list[list[_Done]]) -> Outcome:
    folds = list(chain(*repeats))
    first = list(zip(plan.repeats[0], repeats[0], strict=True))
    return Outcome(
        [
            HeldOut.gather(splits, [fold.output.probabilities for fold in repeat])
            for splits, repeat in zip(plan.repeats, repeats, strict=True)
        ],
        [outline for _, fold in first for outline in fold.output.outlines or ()],
        {split.name: fold.model for split, fold in first if fold.model},
        [fold.account for fold in folds],
        # Medians, as a worker's first fold also pays for its imports.
        float(np.median([fold.training_seconds for fold in folds])),
        float(np.median([fold.prediction_seconds for fold in folds])),
    )


def _run(task: _Task) -> _Done:
    return _Done(*remembered(task.key, partial(_fit_and_predict, task)))


def _fit_and_predict(task: _Task) -> _Done:
    started = time.perf_counter()
    if task.confounds:
        adjusted, account = predict_without(task.confounds, task.method, task.training, task.test)
        return _Done(Output(adjusted), account, None, time.perf_counter() - started, 0)
    fitted, account = task.training.fit(task.method)
    trained = time.perf_counter()
    output = fitted.predict(replace(task.training.scans, indices=task.test))
    each = (time.perf_counter() - trained) / len(task.test)
    return _Done(output, account, fitted if task.keep_model else None, trained - started, each)
