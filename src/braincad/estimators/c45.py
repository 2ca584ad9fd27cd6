"""The C4.5 decision tree: growing by gain ratio, and pessimistic pruning."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from braincad.estimators.base import Classifier
from braincad.estimators.predictors import LEAF, Forest
from braincad.runtime.compiled import kernel

# For each node, parents first: its children, its feature, its threshold and its class weights.
_Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_EPSILON = 1e-6  # J48 counts values this close as equal, which decides its ties.
_PRUNING_MARGIN = 0.1 + _EPSILON  # C4.5 accepts this many more estimated errors for a simpler tree.


@dataclass(eq=False, repr=False, kw_only=True)
class C45(Classifier):
    """Quinlan's C4.5 (release 8) for numeric features, with the defaults of Weka's J48.

    It splits by gain ratio, charges each split for the thresholds tried (the MDL correction),
    collapses subtrees that save no training error, and prunes pessimistically. Unlike J48 it
    takes no missing or nominal values, and judges two values equal relative to their column's
    spread, so the tree does not depend on the features' units. Rows are taken in single precision.

    Parameters
    ----------
    confidence : float or None, default 0.25
        The confidence level of pruning, up to 0.5. Lower prunes more, and None not at all.
    min_samples_leaf : float, default 2
        The least weight on each side of a split.
    subtree_raising : bool, default True
        Whether pruning may replace a subtree by its larger branch.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    n_leaves_ : int
        The number of leaves.
    predictor_ : Forest
        The tree, as a forest of one.
    """

    confidence: float | None = 0.25
    min_samples_leaf: float = 2
    subtree_raising: bool = True

    _dtype = np.float32

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give the probabilities of `classes_`, shaped (rows, classes)."""
        return self._apply(X)

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Forest:
        confidence, min_leaf = self.confidence, self.min_samples_leaf
        check_scalar(min_leaf, "min_samples_leaf", Real, min_val=0, include_boundaries="neither")
        if confidence is not None and not 0 < confidence <= 0.5:
            raise ValueError(f"confidence must be None, or above 0 and up to 0.5, not {confidence}")
        used = weights > 0
        data = np.ascontiguousarray(rows[used].T), labels[used], weights[used]
        tree = _grow(*data, len(self.classes_), float(min_leaf))
        _collapse(tree)
        if confidence is not None:
            _prune(tree, *data, confidence=confidence, raising=self.subtree_raising)
        forest = Forest.of([_compact(tree)])
        self.n_leaves_ = int(np.sum(forest.children[:, 0] == LEAF))
        return forest


def _grow(
    columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, min_leaf: float
) -> _Tree:
    """Grow the unpruned tree. Columns are sorted once, and stay so as nodes divide their rows.

    `columns` is (features, rows), and `min_leaf` the weight that each side of a split must have.
    """
    order = np.argsort(columns, axis=1).astype(np.int32)
    ordered = np.take_along_axis(columns, order, axis=1)
    gaps = 1e-5 * columns.std(axis=1, dtype=float)  # Closer values differ only by rounding.
    spans, children, features, thresholds, totals = [(0, len(labels))], [], [], [], []
    for start, stop in spans:  # This is a queue: splitting a node appends its children.
        members = order[0, start:stop]
        counts = np.bincount(labels[members], weights[members], classes)
        feature, threshold, pair = LEAF, 0.0, (LEAF, LEAF)
        if np.count_nonzero(counts) > 1 and counts.sum() > 2 * min_leaf - _EPSILON:
            cuts = _best_cuts(columns, order, start, stop, labels, weights, counts, gaps, min_leaf)
            feature, cut = _choose_split(*cuts)
        if feature != LEAF:
            middle = columns[feature, order[feature, cut - 1 : cut + 1]].mean(dtype=float)
            # C4.5 lowers a threshold to a value seen in training, at this node or any other.
            threshold = ordered[feature, np.searchsorted(ordered[feature], middle, "right") - 1]
            threshold += gaps[feature] / 2  # Rounding must not carry that value across it.
            _divide(order, start, stop, columns[feature] <= threshold)
            pair = (len(spans), len(spans) + 1)
            spans += [(start, cut), (cut, stop)]
        children.append(pair)
        features.append(feature)
        thresholds.append(threshold)
        totals.append(counts)
    return np.array(children), np.array(features), np.array(thresholds, float), np.array(totals)


def _choose_split(gains: np.ndarray, ratios: np.ndarray, cuts: np.ndarray) -> tuple[int, int]:
    """Pick the feature and cut with the best gain ratio, of those with at least average gain."""
    useful = gains > _EPSILON
    if not useful.any():
        return LEAF, 0
    ratios = np.where(useful & (gains >= gains[useful].mean() - 1e-3), ratios, -1)
    feature = int(np.argmax(ratios > ratios.max() - _EPSILON))
    return feature, int(cuts[feature])


@kernel
def _bits(weight: float) -> float:
    """Compute one term of an entropy that is not normalised."""
    return weight * np.log2(weight) if weight > _EPSILON else 0.0


@kernel
def _best_cuts(
    columns: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    gaps: np.ndarray,
    min_leaf: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each feature's best cut of a node: its MDL-corrected gain, gain ratio and position."""
    gains, ratios = np.zeros(len(columns)), np.zeros(len(columns))
    cuts = np.zeros(len(columns), np.int64)
    total = counts.sum()
    min_leaf = max(min_leaf, min(0.1 * total / len(counts), 25.0)) - _EPSILON
    whole, below, terms = np.zeros(len(counts)), np.zeros(len(counts)), np.zeros(len(counts))
    for label in range(len(counts)):
        whole[label] = _bits(counts[label])
    entropy = _bits(total)
    for feature in range(len(columns)):
        for label in range(len(counts)):
            below[label], terms[label] = 0.0, whole[label]
        left, change, best, split_bits, tried = 0.0, 0.0, 0.0, 1.0, 0
        for position in range(start, stop - 1):
            row, following = order[feature, position], order[feature, position + 1]
            label = labels[row]  # Moving one row across changes only its own class's term.
            left += weights[row]
            below[label] += weights[row]
            term = _bits(below[label]) + _bits(counts[label] - below[label])
            change += term - terms[label]
            terms[label] = term
            distinct = columns[feature, following] - columns[feature, row] > gaps[feature]
            if distinct and left > min_leaf and total - left > min_leaf:
                tried += 1
                split = entropy - _bits(left) - _bits(total - left)
                if split + change > best + _EPSILON * total:
                    best, split_bits, cuts[feature] = split + change, split, position + 1
        if tried:
            gains[feature] = (best - np.log2(tried)) / total
            ratios[feature] = gains[feature] * total / split_bits
    return gains, ratios, cuts


@kernel
def _divide(order: np.ndarray, start: int, stop: int, goes_left: np.ndarray) -> None:
    """Move a node's left rows to the front of its span in every column, keeping their order."""
    right = np.empty(stop - start, np.int32)
    for feature in range(len(order)):
        lefts, rights = start, 0
        for position in range(start, stop):
            row = order[feature, position]
            order[feature, lefts], right[rights] = row, row  # This has no branch to mispredict.
            lefts += goes_left[row]
            rights += 1 - goes_left[row]
        for index in range(rights):
            order[feature, lefts + index] = right[index]


def _collapse(tree: _Tree) -> None:
    """Make a leaf of every subtree that misses as many training rows as a leaf would."""
    children, _, _, counts = tree
    errors = counts.sum(axis=1) - counts.max(axis=1)
    for node in np.flatnonzero(children[:, 0] != LEAF)[::-1]:
        as_leaf, errors[node] = errors[node], errors[children[node]].sum()
        if errors[node] >= as_leaf - 1e-3:
            children[node] = LEAF


def _prune(
    tree: _Tree,
    columns: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    confidence: float,
    raising: bool,
) -> None:
    """From the leaves up, replace a subtree by a leaf or by its larger branch if no worse."""
    children, features, thresholds, counts = tree
    bound = (confidence, NormalDist().inv_cdf(1 - confidence))
    errors = np.zeros(len(children))
    pending = [(0, np.arange(len(labels)), False)]
    while pending:
        node, rows, branches_done = pending.pop()
        left, right = children[node]
        if not branches_done:
            counts[node] = np.bincount(labels[rows], weights[rows], counts.shape[1])
            errors[node] = _estimated_errors(counts[node], *bound)
            if left != LEAF:
                low = columns[features[node], rows] <= thresholds[node]
                pending += [
                    (node, rows, True),
                    (left, rows[low], False),
                    (right, rows[~low], False),
                ]
            continue
        larger = left if counts[left].sum() > counts[right].sum() + 1e-6 else right
        as_tree, as_branch = errors[left] + errors[right], np.inf
        if raising:
            as_branch = _branch_errors(tree, larger, rows, columns, labels, weights, *bound)
        if errors[node] <= min(as_tree, as_branch) + _PRUNING_MARGIN:
            children[node] = LEAF
        elif as_branch <= as_tree + _PRUNING_MARGIN:
            for part in (children, features, thresholds):
                part[node] = part[larger]
            pending.append((node, rows, False))  # The raised branch now gets more rows.
        else:
            errors[node] = as_tree


def _compact(tree: _Tree) -> _Tree:
    """Drop the nodes that pruning has cut off."""
    children, features, thresholds, counts = tree
    kept = [0]
    for node in kept:
        kept += [child for child in children[node] if child != LEAF]
    numbers = np.full(len(children) + 1, LEAF)  # The spare last entry maps LEAF to itself.
    numbers[kept] = np.arange(len(kept))
    return numbers[children[kept]], features[kept], thresholds[kept], counts[kept]


@kernel
def _estimated_errors(counts: np.ndarray, confidence: float, z: float) -> float:
    """Compute the upper confidence limit of a leaf's errors."""
    total = counts.sum()
    missed = total - counts.max()
    errors = max(missed, 1.0)
    if errors + 0.5 >= total:
        limit = max(total, errors)
    else:  # This is Wilson's bound, with a continuity correction.
        rate, shift = (errors + 0.5) / total, z * z / total
        spread = np.sqrt(shift * (rate * (1 - rate) + shift / 4))
        limit = total * (rate + shift / 2 + spread) / (1 + shift)
    if missed >= 1:
        return limit
    # With no errors the normal approximation is poor, and the exact bound is simple.
    without_errors = total * (1 - confidence ** (1 / total))
    return without_errors + missed * (limit - without_errors)


@kernel
def _branch_errors(
    tree: _Tree,
    root: int,
    rows: np.ndarray,
    columns: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    confidence: float,
    z: float,
) -> float:
    """Estimate the errors if all `rows` went down the branch at `root`."""
    children, features, thresholds, counts = tree
    reached, visited = np.zeros(counts.shape), np.zeros(len(counts), np.bool_)
    for row in rows:
        node = root
        while children[node, 0] != LEAF:
            node = children[node, int(columns[features[node], row] > thresholds[node])]
        reached[node, labels[row]] += weights[row]
        visited[node] = True
    errors = 0.0
    for node in range(len(counts)):
        if visited[node]:
            errors += _estimated_errors(reached[node], confidence, z)
    return errors
