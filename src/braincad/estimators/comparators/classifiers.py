"""Comparator classifiers: nearest neighbours, naive Bayes, the random forest and GEPSVM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

from braincad.errors import InputError
from braincad.estimators.base import Classifier, weighted_indicators
from braincad.estimators.predictors import (
    Affine,
    Forest,
    NaiveBayes,
    NearestNeighbours,
    NearestPlanes,
    Predictor,
)

_MAX_GEPSVM_FEATURES = 1024  # Its time grows with the cube of their number.


@dataclass(eq=False, repr=False)
class WeightedNeighbours(Classifier):
    """A vote of the `k` nearest rows. Unlike in scikit-learn's, each votes with its weight."""

    k: int = 5

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Predictor:
        return NearestNeighbours(rows, weighted_indicators(labels, weights), min(self.k, len(rows)))


@dataclass(eq=False, repr=False)
class GaussianNaiveBayes(Classifier):
    """scikit-learn's Gaussian naive Bayes, in double precision."""

    smoothing: float = 1e-4

    _dtype = np.float64

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> NaiveBayes:
        model = GaussianNB(var_smoothing=self.smoothing).fit(rows, labels, weights)
        # The variances are 0 only if every feature is constant.
        return NaiveBayes(model.theta_, model.var_.clip(1e-30), model.class_prior_)


@dataclass(eq=False, repr=False)
class RandomForest(Classifier):
    """scikit-learn's random forest. A `depth` of 0 sets no limit."""

    trees: int = 100
    depth: int = 0
    min_samples_leaf: int = 1
    random_state: int = 0

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Forest:
        return Forest.of(self._grow(RandomForestClassifier(), rows, labels, weights))

    def _grow(
        self, forest: Any, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> list[tuple[np.ndarray, ...]]:
        """Fit one of scikit-learn's forests, and give its trees as `Forest.of` takes them."""
        forest.set_params(
            n_estimators=self.trees,
            max_depth=min(self.depth, len(rows)) or None,
            min_samples_leaf=min(self.min_samples_leaf, len(rows)),
            random_state=self.random_state,
        )
        trees: list[tuple[np.ndarray, ...]] = []
        for tree in (member.tree_ for member in forest.fit(rows, targets, weights).estimators_):
            children = np.c_[tree.children_left, tree.children_right]
            trees.append((children, tree.feature, tree.threshold, tree.value[:, 0]))
        return trees


@dataclass(eq=False, repr=False)
class GEPSVM(Classifier):
    """The generalised eigenvalue proximal SVM, which picks the class of the nearest plane.

    Each class's plane minimises the ratio of its own rows' squared distances to the other rows'.
    `delta` is the Tikhonov regularisation.
    """

    delta: float = 0.1

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Predictor:
        size = rows.shape[1]
        if size > _MAX_GEPSVM_FEATURES:
            raise InputError(
                f"gepsvm solves an eigenproblem as wide as its input, and {size:,} features are "
                f"more than its limit of {_MAX_GEPSVM_FEATURES:,}. Put a reducer such as pca "
                "before it."
            )
        scale = float(rows.std()) or 1.0
        moments = self._cached("moments", lambda: _class_moments(rows / scale, labels, weights))
        ridge = self.delta * np.eye(size + 1)
        problems = [(sum(moments) - own, own + ridge) for own in moments]
        planes = np.hstack([eigh(*pair, subset_by_index=(size, size))[1] for pair in problems])
        planes /= np.maximum(np.linalg.norm(planes[:-1], axis=0), 1e-6)
        return NearestPlanes(Affine(planes[:-1] / scale, planes[-1]))


def _class_moments(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Compute each class's matrix of second moments, of its rows with a column of ones added."""
    rows = np.c_[rows, np.ones(len(rows))]
    return [
        (rows[own > 0].T * own[own > 0]) @ rows[own > 0] / own.sum()
        for own in weighted_indicators(labels, weights).T
    ]
