"""Nearest neighbours and naive Bayes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from braincad.methods.stage import Fitted, Learner, Parameter, Sample, Settings
from braincad.predictors.neighbours import Neighbours
from braincad.predictors.probabilities import NaiveBayes


def _fit_knn(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    votes = np.eye(sample.classes)[sample.labels] * sample.weights[:, np.newaxis]
    for settings in grid:
        yield Fitted(Neighbours(sample.rows, votes, min(settings["k"], len(votes))))


def _fit_nb(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    from sklearn.naive_bayes import GaussianNB

    for settings in grid:
        bayes = GaussianNB(var_smoothing=settings["smoothing"])
        bayes.fit(sample.rows.astype(float), sample.labels, sample.weights)
        yield Fitted(NaiveBayes(bayes.theta_, bayes.var_.clip(1e-30), bayes.class_prior_))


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
