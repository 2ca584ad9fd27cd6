"""The counterparts for a numeric target of the stages that otherwise learn from classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import f_regression

from braincad.estimators.base import Numeric, Regressor
from braincad.estimators.comparators.classifiers import RandomForest
from braincad.estimators.comparators.projections import KernelPCA, MultilinearPCA
from braincad.estimators.comparators.selectors import AnovaSelector
from braincad.estimators.kernel_pls import DRKPLS, KernelPLS
from braincad.estimators.linear import PLS
from braincad.estimators.predictors import Chain, Forest, NearestNeighbours, Predictor, Selection
from braincad.estimators.svm import KernelMachine, Solutions, least_squares_path, smo_path


class LSSVR(Regressor, KernelMachine):
    """The least-squares support vector machine: kernel ridge regression with a bias."""

    _dtype = np.float64

    def _solve(
        self, gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        return least_squares_path(gram, targets[:, np.newaxis], weights, costs)


class SVR(Regressor, KernelMachine):
    """Support vector regression with an epsilon of 0, which minimises the absolute error.

    The targets are standardised, so `C` does not depend on their unit.
    """

    _dtype = np.float32

    def _solve(
        self, gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        centre, scale = targets.mean(), targets.std() or 1.0
        standardised, bounds = (targets[np.newaxis] - centre) / scale, weights[np.newaxis]
        for coefficients, biases in smo_path(gram, standardised, -bounds, bounds, costs):
            yield scale * coefficients, scale * biases + centre


@dataclass(eq=False, repr=False)
class NeighboursRegressor(Regressor):
    """The weighted mean target of the `k` nearest rows."""

    k: int = 5

    def _learn(self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Predictor:
        # Each row splits its vote as t and 1 - t, so the first share of the votes is the mean.
        votes = np.c_[targets, 1 - targets] * weights[:, np.newaxis]
        shares = NearestNeighbours(rows, votes, min(self.k, len(rows)))
        return Chain((shares, Selection(np.array([0]))))


class ForestRegressor(Regressor, RandomForest):
    """scikit-learn's random forest, with Breiman's third of the features tried at each split."""

    def _learn(self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Forest:
        forest = RandomForestRegressor(max_features=1 / 3)
        trees = self._grow(forest, rows, targets, weights)
        means = np.concatenate([values for *_, values in trees])
        unweighted = Forest.of([(*tree, np.ones_like(values)) for *tree, values in trees])
        return replace(unweighted, shares=means)


class CorrelationSelector(Numeric, AnovaSelector):
    """Keep the features that correlate most with the target, by a two-tailed t-test."""

    def _learn(self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Selection:
        f_values, p_values = f_regression(rows.astype(float), targets)
        count = np.clip(np.count_nonzero(p_values < self.p), 1, self.max_features)
        return Selection(np.argsort(-f_values, kind="stable")[:count])


class NumericPLS(Numeric, PLS):
    """Partial least squares, on the target itself in place of class indicators."""


class NumericKernelPLS(Numeric, KernelPLS):
    """Kernel partial least squares, on the target itself even if it holds whole numbers."""


class NumericDRKPLS(Numeric, DRKPLS):
    """Downsized kernel partial least squares, on the target itself."""


class NumericKernelPCA(Numeric, KernelPCA):
    """Kernel principal components, which accept a numeric target and do not use it."""


class NumericMultilinearPCA(Numeric, MultilinearPCA):
    """Multilinear principal components, which accept a numeric target and do not use it."""
