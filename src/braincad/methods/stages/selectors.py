"""Reducers that keep some of the features as they are."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from braincad.errors import InputError
from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.methods.stages.reducing import by_significance, count, largest
from braincad.predictors.linear import Selection

# From (sample, candidate columns, most wanted) to positions among the candidates, best first.
Ranker = Callable[[Sample, np.ndarray, int], np.ndarray]


def _fit_swlda(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from braincad.estimators.solvers.stepwise import replay, stepwise

    @functools.cache
    def steps_at(p_enter: float, p_remove: float) -> list:
        if p_remove < p_enter:
            raise InputError(
                f"swlda's p_remove ({p_remove}) is below its p_enter ({p_enter}), so a feature "
                "could leave as soon as it enters. Raise p_remove."
            )
        most = largest(grid, "features")
        return list(
            stepwise(sample.rows, sample.labels, p_enter=p_enter, p_remove=p_remove, most=most)
        )

    for settings in grid:
        path = steps_at(settings["p_enter"], settings["p_remove"])
        steps, chosen = replay(path, settings["features"])
        columns = np.array(chosen) if chosen else by_significance(sample)[:1]
        yield Fitted(Selection(columns), details={"steps": [step._asdict() for step in steps]})


def _fit_ttest(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    for settings in grid:
        yield Fitted(Selection(by_significance(sample, settings["p"])[: settings["features"]]))


def _fit_ranked(rank: Ranker, sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    @functools.cache
    def ranking(level: float, pool: int) -> np.ndarray:
        columns = by_significance(sample, level)[:pool]
        return columns[rank(sample, sample.rows[:, columns], largest(grid, "features"))]

    for settings in grid:
        yield Fitted(Selection(ranking(settings["p"], settings["pool"])[: settings["features"]]))


class _HeldOutFit:
    """A weighted least-squares classifier that gains a feature at a time, and its held-out errors.

    Every column is kept as its residual on the features gained, by the training rows' regression.
    """

    def __init__(self, sample: Sample, values: np.ndarray, held_out: np.ndarray) -> None:
        table = np.c_[values, np.eye(sample.classes)[sample.labels]]
        table -= np.average(table[~held_out], axis=0, weights=sample.weights[~held_out])
        table *= np.sqrt(sample.weights)[:, np.newaxis]
        self.size, self.held = values.shape[1], table[held_out]
        self.scatter = table[~held_out].T @ table[~held_out]
        self.scatter += 1e-6 * len(table) * np.eye(len(self.scatter))

    def gains(self) -> np.ndarray:
        """How far each feature would lower the held-out squared error."""
        features, errors = np.hsplit(self.held, [self.size])
        squares = np.maximum(self.scatter.diagonal()[: self.size], 1e-12)
        slopes = self.scatter[self.size :, : self.size] / squares
        cost = slopes * np.einsum("ij,ij->j", features, features)
        return np.sum(slopes * (2 * errors.T @ features - cost), axis=0)

    def add(self, feature: int) -> None:
        slopes = self.scatter[feature] / self.scatter[feature, feature]
        self.held -= np.outer(self.held[:, feature], slopes)
        self.scatter -= np.outer(self.scatter[feature], slopes)


def _forward(sample: Sample, values: np.ndarray, most: int) -> np.ndarray:
    """Add the feature that most lowers the error on held-out patients, while one does."""
    _, first, patients = np.unique(sample.patients, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(sample.seed).random(len(first))
    folds = np.argsort(np.lexsort((shuffled, sample.labels[first])))[patients] % 3  # by class
    if not folds.any():  # a single patient leaves nobody to hold out
        return np.arange(values.shape[1])
    fits = [_HeldOutFit(sample, values, folds == fold) for fold in np.unique(folds)]
    chosen: list[int] = []
    while len(chosen) < min(most, values.shape[1]):
        gains = np.sum([fit.gains() for fit in fits], axis=0)
        gains[chosen] = -np.inf
        if chosen and gains.max() <= 0:
            break
        chosen.append(int(gains.argmax()))
        for fit in fits:
            fit.add(chosen[-1])
    return np.array(chosen)


def _eliminate(sample: Sample, values: np.ndarray, most: int) -> np.ndarray:
    """Drop the quarter of the features that a linear SVM weighs least, until one is left."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    svm = LinearSVC(C=0.01, dual=False, tol=1e-2)
    order, size = np.arange(values.shape[1]), values.shape[1]
    while size > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # only the weights' order is used
            svm.fit(values[:, order[:size]], sample.labels, sample.weights)
        order[:size] = order[np.argsort(-np.square(svm.coef_).sum(axis=0), kind="stable")]
        size = size * 3 // 4
    return order


def _level(summary: str, value: float) -> Parameter:
    return Parameter(summary, (value,), limits=(1e-300, 1))


_P = _level("a feature must differ between the classes at this p-value", 0.1)
_RANKED = {
    "p": _P,
    "pool": count("how many of the most significant features it chooses among", 500, most=4096),
    "features": count("most features kept", 5, 15, 40),
}

SWLDA = Learner(
    name="swlda",
    summary="stepwise linear discriminant analysis",
    paper="stepwise-lda",
    parameters={
        "p_enter": _level("a feature enters below this p-value", 0.15),
        "p_remove": _level("a feature leaves above this p-value", 0.20),
        "features": count("most features kept", 5, 15, 40, 100, most=2000),
    },
    fit=_fit_swlda,
)

TTEST = Learner(
    name="ttest",
    summary="the features that differ most by a t-test, or by ANOVA for more classes",
    paper="pca-vs-svm",
    parameters={"p": _P, "features": count("most features kept", 20, 100, 500)},
    fit=_fit_ttest,
)

FORWARD = Learner(
    name="forward",
    summary="a t-test, then forward selection by the error on held-out patients",
    paper="pca-vs-svm",
    parameters=_RANKED,
    fit=functools.partial(_fit_ranked, _forward),
)

RFE = Learner(
    name="rfe",
    summary="a t-test, then recursive feature elimination by a linear SVM",
    paper="pca-vs-svm",
    parameters=_RANKED,
    fit=functools.partial(_fit_ranked, _eliminate),
)
