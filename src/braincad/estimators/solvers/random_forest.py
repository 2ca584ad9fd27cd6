"""Breiman's random forest, with splits by Gini impurity.

Each feature is first cut into 256 bins, so that no node has to sort. That makes it
several times faster than scikit-learn's, whose trees it grows if there are no more rows than bins.
"""

import numpy as np

from braincad.runtime.compiled import kernel
from braincad.predictors.trees import LEAF, Forest

BINS = 256
_AT_GAPS = 64


def random_forest(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    trees: int,
    depth: int | None,
    leaf: int,
    seed: int,
) -> Forest:
    """Each tree learns from rows drawn in proportion to `weights`, with replacement."""
    rng, binned = np.random.default_rng(seed), Binned(rows)
    tried = int(rows.shape[1] ** 0.5)
    draws = (rng.multinomial(len(rows), weights / weights.sum()) for _ in range(trees))
    return Forest.of(
        [binned.tree(labels, each, tried=tried, depth=depth, leaf=leaf, rng=rng) for each in draws]
    )


class Binned:
    """Rows as bin numbers, with the lowest and the highest value in each feature's each bin."""

    def __init__(self, rows: np.ndarray) -> None:
        self.bins = np.empty(rows.shape[::-1], np.uint8)
        self.lows, self.highs = np.empty((2, rows.shape[1], BINS))
        for feature, column in enumerate(rows.T):
            ordered = np.sort(column)
            highs = self.highs[feature] = ordered[_bin_ends(ordered)]
            starts = np.append(0, ordered.searchsorted(highs[:-1], "right"))
            self.lows[feature] = ordered.take(starts, mode="clip")
            self.bins[feature] = highs.searchsorted(column)

    def tree(
        self,
        labels: np.ndarray,
        draws: np.ndarray,
        *,
        tried: int,
        depth: int | None,
        leaf: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, ...]:
        """A tree for `Forest.of`. A row counts `draws` times, but once towards a `leaf`'s size."""
        depth, leaf = min(depth or len(labels), len(labels)), min(leaf, len(labels))
        children, features, gaps, counts = _grow(self.bins, labels, draws, tried, depth, leaf, rng)
        thresholds = (self.highs[features, gaps[:, 0]] + self.lows[features, gaps[:, 1]]) / 2
        return children, features, thresholds, counts


def _bin_ends(ordered: np.ndarray) -> np.ndarray:
    """Evenly spaced, but for some at the widest gaps, beyond which a rare class may lie."""
    gaps = 0 if len(ordered) <= BINS else _AT_GAPS
    even = (np.arange(1, BINS - gaps + 1) * len(ordered) - 1) // (BINS - gaps)
    widest = np.argsort(-np.diff(ordered), kind="stable")[:gaps]
    return np.sort(np.concatenate([even, widest]))


@kernel
def _grow(
    bins: np.ndarray,
    labels: np.ndarray,
    draws: np.ndarray,
    tried: int,
    depth: int,
    leaf: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each node: its children, its feature, the bins beside its cut, and its class counts."""
    order, candidates = np.flatnonzero(draws), np.arange(len(bins))
    most, classes = 2 * len(order), labels.max() + 1
    children, features = np.full((most, 2), LEAF), np.full(most, LEAF)
    gaps, counts = np.zeros((most, 2), np.int64), np.zeros((most, classes))
    histogram, below = np.zeros((BINS, classes + 1)), np.empty(classes)
    spans = [(0, len(order), 0)]  # a queue of where each node's rows lie in `order`, and its level
    for node, (start, stop, level) in enumerate(spans):
        members = order[start:stop]
        for row in members:
            counts[node, labels[row]] += draws[row]
        if level == depth or np.count_nonzero(counts[node]) < 2:
            continue
        best = 0.0
        for index in range(len(bins)):
            if index >= tried and best:
                break
            pick = index + int(rng.random() * (len(bins) - index))
            candidates[index], candidates[pick] = candidates[pick], candidates[index]
            purity, left, right = _best_cut(
                bins[candidates[index]],
                members,
                labels,
                draws,
                counts[node],
                leaf,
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
    leaf: int,
    histogram: np.ndarray,
    below: np.ndarray,
) -> tuple[float, int, int]:
    """The purity of a feature's best cut, or 0 if there is none, and the bins on either side.

    `histogram` is left as it came, all zero. Its last column counts distinct rows.
    """
    classes, lowest, highest = len(counts), BINS, 0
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
        if leaf <= passed <= len(members) - leaf:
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
        members[index], members[lefts] = members[lefts], row  # no branch to mispredict
        lefts += column[row] <= last_left
    return lefts
