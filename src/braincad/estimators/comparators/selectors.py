"""Comparators that start from the features with the most significant one-way ANOVA."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif
from sklearn.svm import LinearSVC

from braincad.estimators.base import Supervised, Transformer, weighted_indicators
from braincad.estimators.predictors import PairTables, Selection, bin_numbers

_FORWARD_FOLDS = 3
_MDR_BINS = 3  # MDR was made for genotypes, which have three values.
_MDR_CANDIDATES = 256  # Every pair of this many of the most significant features is tried.


def significant_features(rows: np.ndarray, labels: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    """List the columns whose ANOVA has p < `alpha`, best first, or else only the best column.

    For two classes that is the two-tailed t-test with equal variances.
    """
    f_values, p_values = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
    varying = np.ptp(rows, axis=0) > 0
    if varying.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            tested = rows if varying.all() else rows[:, varying]
            f_values[varying], p_values[varying] = f_classif(tested, labels)
    # If a feature is constant within each class, rounding can make its F negative and its p NaN.
    order = np.argsort(-np.nan_to_num(np.abs(f_values)), kind="stable")
    return order[: max(1, np.count_nonzero(np.nan_to_num(p_values) < alpha))]


@dataclass(eq=False, repr=False)
class AnovaSelector(Supervised, Transformer):
    """Keep up to `max_features` of the features whose p-value is below `p`, best first."""

    max_features: int = 20
    p: float = 0.1

    _nested_parameter = "max_features"

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Selection:
        return Selection(significant_features(rows, labels, self.p)[: self.max_features])


@dataclass(eq=False, repr=False)
class ForwardSelector(AnovaSelector):
    """Add the feature that most lowers a least-squares classifier's error on held-out groups."""

    pool: int = 500  # It chooses among this many of the most significant features.
    random_state: int = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        rows, labels, weights = self._validate_labelled(X, y, sample_weight)
        columns = significant_features(rows, labels, self.p)[: self.pool]
        folds = self._folds(labels, np.arange(len(rows)) if groups is None else groups)
        if folds.any():  # A single group leaves nothing to hold out.
            values = rows[:, columns]
            fits = [
                _HeldOutFit(values, labels, weights, folds == each) for each in np.unique(folds)
            ]
            columns = columns[_select_forward(fits, min(self.max_features, len(columns)))]
        self.predictor_ = Selection(columns[: self.max_features])
        return self

    def _folds(self, labels: np.ndarray, groups: ArrayLike) -> np.ndarray:
        """Give groups to the folds in rotation, class by class. Return each row's fold."""
        _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(self.random_state).random(len(first_rows))
        places = np.argsort(np.lexsort((shuffled, labels[first_rows])))
        return places[group_of_row] % _FORWARD_FOLDS


class _HeldOutFit:
    """A weighted least-squares classifier that gains a feature at a time, and its held-out errors.

    Every column is kept as its residual on the features gained, by the training rows' regression.
    """

    def __init__(
        self, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, held_out: np.ndarray
    ) -> None:
        table = np.c_[values, np.eye(labels.max() + 1)[labels]]
        table -= np.average(table[~held_out], axis=0, weights=weights[~held_out])
        table *= np.sqrt(weights)[:, np.newaxis]
        self.size, self.held = values.shape[1], table[held_out]
        self.scatter = table[~held_out].T @ table[~held_out]
        self.scatter += 1e-6 * len(table) * np.eye(len(self.scatter))

    def gains(self) -> np.ndarray:
        """Compute how far each feature would lower the held-out squared error."""
        features, errors = np.hsplit(self.held, [self.size])
        squares = np.maximum(self.scatter.diagonal()[: self.size], 1e-12)
        slopes = self.scatter[self.size :, : self.size] / squares
        cost = slopes * np.einsum("ij,ij->j", features, features)
        return np.sum(slopes * (2 * errors.T @ features - cost), axis=0)

    def add(self, feature: int) -> None:
        """Regress the feature out of every column."""
        slopes = self.scatter[feature] / self.scatter[feature, feature]
        self.held -= np.outer(self.held[:, feature], slopes)
        self.scatter -= np.outer(self.scatter[feature], slopes)


def _select_forward(fits: list[_HeldOutFit], limit: int) -> list[int]:
    """Add the feature with the largest gain over all folds, for as long as there is a gain."""
    chosen: list[int] = []
    while len(chosen) < limit:
        gains = np.sum([fit.gains() for fit in fits], axis=0)
        gains[chosen] = -np.inf
        if chosen and gains.max() <= 0:
            break
        chosen.append(int(gains.argmax()))
        for fit in fits:
            fit.add(chosen[-1])
    return chosen


@dataclass(eq=False, repr=False)
class RecursiveEliminator(AnovaSelector):
    """Rank features by dropping the quarter that a linear SVM weighs least, until one is left."""

    pool: int = 500  # It chooses among this many of the most significant features.
    random_state: int = 0

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Selection:
        columns = significant_features(rows, labels, self.p)[: self.pool]
        svm = LinearSVC(C=0.01, dual=False, tol=1e-2, random_state=self.random_state)
        size = len(columns)
        while size > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # Only the ranking is used.
                svm.fit(rows[:, columns[:size]], labels, weights)
            columns[:size] = columns[np.argsort(-np.square(svm.coef_).sum(axis=0), kind="stable")]
            size = size * 3 // 4
        return Selection(columns[: self.max_features])


@dataclass(eq=False, repr=False)
class MDR(Supervised, Transformer):
    """Multifactor dimensionality reduction, with `n_components` pairs of features.

    Features are cut into thirds. Each pair gives the likeliest class in a row's cell of its table.
    """

    n_components: int = 5

    _nested_parameter = "n_components"

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> PairTables:
        n_classes = len(self.classes_)
        columns = significant_features(rows, labels)[:_MDR_CANDIDATES]
        values = rows[:, columns]
        edges = np.quantile(values, np.arange(1, _MDR_BINS) / _MDR_BINS, axis=0).T
        edges += 1e-4  # An edge can be a common value, which rounding must not carry across it.
        tables = _pair_tables(bin_numbers(values, edges), weighted_indicators(labels, weights))
        pairs = _best_pairs(tables.max(axis=-1).sum(axis=(2, 3)), self.n_components)
        cells = tables[pairs[:, 0], pairs[:, 1]]
        entries = np.eye(n_classes, dtype=np.float32)[cells.argmax(axis=-1)]
        entries[~cells.any(axis=-1)] = 1 / n_classes  # An empty cell favours no class.
        if n_classes == 2:
            entries = entries[..., 1:]
        return PairTables(columns[pairs], edges[pairs], entries)


def _pair_tables(bins: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Sum the class weights in each cell, shaped (features, features, bins, bins, classes)."""
    n_features, tables = bins.shape[1], []
    for weights in indicators.T.astype(np.float32):
        one_hot = np.eye(_MDR_BINS, dtype=np.float32)[bins[weights > 0]]
        one_hot = one_hot.reshape(-1, n_features * _MDR_BINS)
        tables.append((one_hot.T * weights[weights > 0]) @ one_hot)
    shape = (-1, n_features, _MDR_BINS, n_features, _MDR_BINS)
    return np.reshape(tables, shape).transpose(1, 3, 2, 4, 0)


def _best_pairs(accuracy: np.ndarray, limit: int) -> np.ndarray:
    """Pick the most accurate pairs that share no feature. A lone feature pairs with itself."""
    pairs: list[tuple[int, int]] = []
    accuracy = accuracy.copy()
    np.fill_diagonal(accuracy, 0)
    while len(pairs) < limit and accuracy.max() >= 0:
        pair = divmod(int(accuracy.argmax()), len(accuracy))
        accuracy[pair, :] = accuracy[:, pair] = -1
        pairs.append(pair)
    return np.array(pairs)
