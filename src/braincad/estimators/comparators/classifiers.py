"""Comparator classifiers: nearest neighbours, naive Bayes and GEPSVM."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.naive_bayes import GaussianNB

from braincad.errors import InputError
from braincad.estimators.base import (
    FitCache,
    MarginClassifier,
    ProbabilityClassifier,
    cached,
    validate_labelled,
    weighted_indicators,
)
from braincad.estimators.predictors import (
    Affine,
    NaiveBayes,
    NearestNeighbours,
    NearestPlanes,
)

_MAX_GEPSVM_FEATURES = 1024  # Its time grows with the cube of their number.


class WeightedNeighbours(ProbabilityClassifier):
    """A vote of the nearest rows. Unlike in scikit-learn's, each votes with its sample weight."""

    def __init__(self, n_neighbours: int = 5) -> None:
        self.n_neighbours = n_neighbours

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, sample_weight)
        votes = weighted_indicators(labels, weights)
        self.predictor_ = NearestNeighbours(rows, votes, min(self.n_neighbours, len(rows)))
        return self


class GaussianNaiveBayes(ProbabilityClassifier):
    """scikit-learn's Gaussian naive Bayes, in double precision."""

    def __init__(self, var_smoothing: float = 1e-4) -> None:
        self.var_smoothing = var_smoothing

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, sample_weight, np.float64)
        model = GaussianNB(var_smoothing=self.var_smoothing).fit(rows, labels, weights)
        # The variances are 0 only if every feature is constant.
        self.predictor_ = NaiveBayes(model.theta_, model.var_.clip(1e-30), model.class_prior_)
        return self


class GEPSVM(MarginClassifier):
    """The generalised eigenvalue proximal SVM, which picks the class of the nearest plane.

    Each class's plane minimises the ratio of its own rows' squared distances to the other rows'.
    `delta` is the Tikhonov regularisation.
    """

    def __init__(self, delta: float = 0.1) -> None:
        self.delta = delta

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        cache: FitCache | None = None,
    ) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, sample_weight)
        size = rows.shape[1]
        if size > _MAX_GEPSVM_FEATURES:
            raise InputError(
                f"gepsvm solves an eigenproblem as wide as its input, and {size:,} features are "
                f"more than its limit of {_MAX_GEPSVM_FEATURES:,}. Put a reducer such as pca "
                "before it."
            )
        scale = float(rows.std()) or 1.0
        moments = cached(cache, "moments", lambda: _class_moments(rows / scale, labels, weights))
        ridge = self.delta * np.eye(size + 1)
        problems = [(sum(moments) - own, own + ridge) for own in moments]
        planes = np.hstack([eigh(*pair, subset_by_index=(size, size))[1] for pair in problems])
        planes /= np.maximum(np.linalg.norm(planes[:-1], axis=0), 1e-6)
        self.predictor_ = NearestPlanes(Affine(planes[:-1] / scale, planes[-1]))
        return self


def _class_moments(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Compute each class's matrix of second moments, of its rows with a column of ones added."""
    rows = np.c_[rows, np.ones(len(rows))]
    return [
        (rows[own > 0].T * own[own > 0]) @ rows[own > 0] / own.sum()
        for own in weighted_indicators(labels, weights).T
    ]
