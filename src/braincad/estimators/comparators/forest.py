"""Breiman's random forest, with splits by Gini impurity.

Each feature is first cut into 256 bins, so that no node has to sort. A whole fit then takes a third
of the time that it does with scikit-learn's forest, whose trees it grows if there are no more rows
than bins.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from braincad.estimators.base import ProbabilityClassifier, validate_labelled
from braincad.estimators.predictors import LEAF, Forest
from braincad.runtime.compiled import kernel

_BINS = 256
_EDGES_AT_GAPS = 64  # This many bins end at a feature's widest gaps, rather than at quantiles.


class RandomForest(ProbabilityClassifier):
    """Trees grown on rows that are drawn with replacement, in proportion to their weights.

    The defaults are scikit-learn's. A `max_depth` of 0 sets no limit.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int = 0,
        min_samples_leaf: int = 1,
        random_state: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, sample_weight, np.float32)
        rng, binned = np.random.default_rng(self.random_state), BinnedRows(rows)
        trees = [
            binned.grow_tree(
                labels,
                rng.multinomial(len(rows), weights / weights.sum()),
                max_features=int(rows.shape[1] ** 0.5),
                max_depth=min(self.max_depth or len(rows), len(rows)),
                min_leaf=min(self.min_samples_leaf, len(rows)),
                rng=rng,
            )
            for _ in range(self.n_estimators)
        ]
        self.predictor_ = Forest.of(trees)
        return self


class BinnedRows:
    """Rows as bin numbers, with the lowest and the highest value in each bin of each feature."""

    def __init__(self, rows: np.ndarray) -> None:
        self.bins = np.empty(rows.shape[::-1], np.uint8)
        self.lows, self.highs = np.empty((2, rows.shape[1], _BINS))
        for feature, column in enumerate(rows.T):
            ordered = np.sort(column)
            highs = self.highs[feature] = ordered[_bin_ends(ordered)]
            starts = np.append(0, ordered.searchsorted(highs[:-1], "right"))
            self.lows[feature] = ordered.take(starts, mode="clip")
            self.bins[feature] = highs.searchsorted(column)

    def grow_tree(
        self,
        labels: np.ndarray,
        draws: np.ndarray,
        *,
        max_features: int,
        max_depth: int,
        min_leaf: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, ...]:
        """Grow a tree for `Forest.of`. A row counts `draws` times, but once towards `min_leaf`."""
        children, features, gaps, counts = _grow(
            self.bins, labels, draws, max_features, max_depth, min_leaf, rng
        )
        thresholds = (self.highs[features, gaps[:, 0]] + self.lows[features, gaps[:, 1]]) / 2
        return children, features, thresholds, counts


def _bin_ends(ordered: np.ndarray) -> np.ndarray:
    """Space the bins evenly, but end some at the widest gaps, where a rare class may begin."""
    gaps = 0 if len(ordered) <= _BINS else _EDGES_AT_GAPS
    even = (np.arange(1, _BINS - gaps + 1) * len(ordered) - 1) // (_BINS - gaps)
    widest = np.argsort(-np.diff(ordered), kind="stable")[:gaps]
    return np.sort(np.concatenate([even, widest]))


@kernel
def _grow(
    bins: np.ndarray,
    labels: np.ndarray,
    draws: np.ndarray,
    max_features: int,
    max_depth: int,
    min_leaf: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give each node's children, its feature, the bins beside its cut, and its class counts."""
    order, candidates = np.flatnonzero(draws), np.arange(len(bins))
    max_nodes, classes = 2 * len(order), labels.max() + 1
    children, features = np.full((max_nodes, 2), LEAF), np.full(max_nodes, LEAF)
    gaps, counts = np.zeros((max_nodes, 2), np.int64), np.zeros((max_nodes, classes))
    histogram, below = np.zeros((_BINS, classes + 1)), np.empty(classes)
    # This queue holds where each node's rows lie in `order`, and its level.
    spans = [(0, len(order), 0)]
    for node, (start, stop, level) in enumerate(spans):
        members = order[start:stop]
        for row in members:
            counts[node, labels[row]] += draws[row]
        if level == max_depth or np.count_nonzero(counts[node]) < 2:
            continue
        best = 0.0
        for index in range(len(bins)):
            if index >= max_features and best:
                break
            pick = index + int(rng.random() * (len(bins) - index))
            candidates[index], candidates[pick] = candidates[pick], candidates[index]
            purity, left, right = _best_cut(
                bins[candidates[index]],
                members,
                labels,
                draws,
                counts[node],
                min_leaf,
                histogram,
                below,
            )
            if purity > best:
                best, features[node] = purity, candidates[index]
                gaps[node, 0], gaps[node, 1] = left, right
        if best:
            middle = start + _divide(members, bins[features[node]], gaps[node, 0])
            children[node, 0], children[node, 1] = len(spans), len(spans) + 1
            spans.extend([(start, middle, level + 1), (middle, stop, level + 1)])
    size = len(spans)
    return children[:size].copy(), features[:size], gaps[:size], counts[:size].copy()


@kernel
def _best_cut(
    column: np.ndarray,
    members: np.ndarray,
    labels: np.ndarray,
    draws: np.ndarray,
    counts: np.ndarray,
    min_leaf: int,
    histogram: np.ndarray,
    below: np.ndarray,
) -> tuple[float, int, int]:
    """Find the purity of a feature's best cut, or 0 if there is none, and the bins beside it.

    `histogram` is left as it came, all zero. Its last column counts distinct rows.
    """
    classes, lowest, highest = len(counts), _BINS, 0
    for row in members:
        at = int(column[row])
        histogram[at, labels[row]] += draws[row]
        histogram[at, classes] += 1
        lowest, highest = min(lowest, at), max(highest, at)
    below[:] = 0
    best, passed, previous = (0.0, 0, 0), 0.0, 0
    for at in range(lowest, highest + 1):
        if not histogram[at, classes]:
            continue
        left, right, left_squares, right_squares = 0.0, 0.0, 0.0, 0.0
        for label in range(classes):
            own, rest = below[label], counts[label] - below[label]
            left, left_squares = left + own, left_squares + own * own
            right, right_squares = right + rest, right_squares + rest * rest
            below[label] += histogram[at, label]
            histogram[at, label] = 0
        if min_leaf <= passed <= len(members) - min_leaf:
            purity = left_squares / left + right_squares / right
            if purity > best[0]:
                best = purity, previous, at
        passed, previous = passed + histogram[at, classes], at
        histogram[at, classes] = 0
    return best


@kernel
def _divide(members: np.ndarray, column: np.ndarray, last_left: int) -> int:
    """Move the rows that go left to the front, and count them."""
    lefts = 0
    for index, row in enumerate(members):
        members[index], members[lefts] = members[lefts], row  # This has no branch to mispredict.
        lefts += column[row] <= last_left
    return lefts
