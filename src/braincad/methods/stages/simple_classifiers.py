"""Nearest neighbours and naive Bayes."""

import math
from collections.abc import Iterator, Sequence

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.methods.stages.reducing import weighted_indicators
from braincad.predictors.neighbours import Neighbours
from braincad.predictors.probabilities import NaiveBayes


def _fit_knn(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    votes = weighted_indicators(sample)
    for settings in grid:
        yield Fitted(Neighbours(sample.rows, votes, min(settings["k"], len(votes))))


def _fit_nb(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    rows, indicators = sample.rows.astype(float), weighted_indicators(sample)
    sizes = indicators.sum(axis=0)
    means = (indicators / sizes).T @ rows
    variances = (indicators / sizes).T @ (rows - means[sample.labels]) ** 2
    for settings in grid:
        smoothed = variances + settings["smoothing"] * rows.var(axis=0).max()
        yield Fitted(NaiveBayes(means, smoothed.clip(1e-30), sizes / sizes.sum()))


KNN = Learner(
    name="knn",
    summary="k nearest neighbours",
    paper="dwt-pca-classifiers",
    parameters={"k": Parameter("neighbours that vote", (31, 15, 5, 1), limits=(1, math.inf))},
    fit=_fit_knn,
)

NB = Learner(
    name="nb",
    summary="Gaussian naive Bayes",
    paper="pca-vs-svm",
    parameters={"smoothing": Parameter("share of the largest variance added to each", (1e-4,))},
    fit=_fit_nb,
)
