"""Growing a C4.5 tree. Columns are sorted once, and stay sorted as nodes divide their rows."""

import numpy as np
from numba import njit

from braincad.predictors.trees import LEAF

ROUNDING = 1e-6  # J48 counts values this close as equal, which decides its ties


def grow(
    columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, least: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The unpruned tree as (children, features, thresholds, class weights), parents first.

    `columns` is (features, rows), and `least` the weight that each side of a split must have.
    """
    order = np.argsort(columns, axis=1).astype(np.int32)
    ordered = np.take_along_axis(columns, order, axis=1)
    gaps = 1e-5 * columns.std(axis=1, dtype=float)  # closer values differ only by rounding
    spans, children, features, thresholds, totals = [(0, len(labels))], [], [], [], []
    for start, stop in spans:  # a queue: splitting a node appends its children
        members = order[0, start:stop]
        counts = np.bincount(labels[members], weights[members], classes)
        feature, threshold, pair = LEAF, 0.0, (LEAF, LEAF)
        if np.count_nonzero(counts) > 1 and counts.sum() > 2 * least - ROUNDING:
            cuts = _best_cuts(columns, order, start, stop, labels, weights, counts, gaps, least)
            feature, cut = _choose(*cuts)
        if feature != LEAF:
            middle = columns[feature, order[feature, cut - 1 : cut + 1]].mean(dtype=float)
            # C4.5 lowers a threshold to a value seen in training, at this node or any other.
            threshold = ordered[feature, np.searchsorted(ordered[feature], middle, "right") - 1]
            threshold += gaps[feature] / 2  # so that rounding cannot carry that value across it
            _divide(order, start, stop, columns[feature] <= threshold)
            pair = (len(spans), len(spans) + 1)
            spans += [(start, cut), (cut, stop)]
        children.append(pair)
        features.append(feature)
        thresholds.append(threshold)
        totals.append(counts)
    return np.array(children), np.array(features), np.array(thresholds, float), np.array(totals)


def _choose(gains: np.ndarray, ratios: np.ndarray, cuts: np.ndarray) -> tuple[int, int]:
    """The best gain ratio among the features whose gain is at least the average."""
    useful = gains > ROUNDING
    if not useful.any():
        return LEAF, 0
    ratios = np.where(useful & (gains >= gains[useful].mean() - 1e-3), ratios, -1)
    feature = int(np.argmax(ratios > ratios.max() - ROUNDING))
    return feature, int(cuts[feature])


@njit(cache=True)
def _bits(weight: float) -> float:
    return weight * np.log2(weight) if weight > ROUNDING else 0.0


@njit(cache=True)
def _best_cuts(
    columns: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    gaps: np.ndarray,
    least: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's best cut of a node: its gain after the MDL correction, ratio and position."""
    gains, ratios = np.zeros(len(columns)), np.zeros(len(columns))
    cuts = np.zeros(len(columns), np.int64)
    total = counts.sum()
    least = max(least, min(0.1 * total / len(counts), 25.0)) - ROUNDING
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
            label = labels[row]  # moving one row across changes only its own class's term
            left += weights[row]
            below[label] += weights[row]
            term = _bits(below[label]) + _bits(counts[label] - below[label])
            change += term - terms[label]
            terms[label] = term
            distinct = columns[feature, following] - columns[feature, row] > gaps[feature]
            if distinct and left > least and total - left > least:
                tried += 1
                split = entropy - _bits(left) - _bits(total - left)
                if split + change > best + ROUNDING * total:
                    best, split_bits, cuts[feature] = split + change, split, position + 1
        if tried:
            gains[feature] = (best - np.log2(tried)) / total
            ratios[feature] = gains[feature] * total / split_bits
    return gains, ratios, cuts


@njit(cache=True)
def _divide(order: np.ndarray, start: int, stop: int, goes_left: np.ndarray) -> None:
    """Move a node's left rows to the front of its span in every column, keeping their order."""
    right = np.empty(stop - start, np.int32)
    for feature in range(len(order)):
        lefts, rights = start, 0
        for position in range(start, stop):
            row = order[feature, position]
            order[feature, lefts], right[rights] = row, row  # no branch to mispredict
            lefts += goes_left[row]
            rights += 1 - goes_left[row]
        for index in range(rights):
            order[feature, lefts + index] = right[index]
