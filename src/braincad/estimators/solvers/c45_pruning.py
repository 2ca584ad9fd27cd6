"""Pruning a C4.5 tree. A tree is (children, features, thresholds, class weights), parents first."""

from statistics import NormalDist

import numpy as np
from numba import njit

from braincad.predictors.trees import LEAF

Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
MARGIN = 0.1 + 1e-6  # the estimated errors that C4.5 gives up for a simpler tree


def collapse(tree: Tree) -> None:
    """Make a leaf of every subtree that misses as many training rows as a leaf would."""
    children, _, _, counts = tree
    errors = counts.sum(axis=1) - counts.max(axis=1)
    for node in np.flatnonzero(children[:, 0] != LEAF)[::-1]:
        as_leaf, errors[node] = errors[node], errors[children[node]].sum()
        if errors[node] >= as_leaf - 1e-3:
            children[node] = LEAF


def prune(
    tree: Tree,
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
        if errors[node] <= min(as_tree, as_branch) + MARGIN:
            children[node] = LEAF
        elif as_branch <= as_tree + MARGIN:
            for part in (children, features, thresholds):
                part[node] = part[larger]
            pending.append((node, rows, False))  # the raised branch has more rows to answer for
        else:
            errors[node] = as_tree


def compact(tree: Tree) -> Tree:
    """The tree without the nodes that pruning has cut off."""
    children, features, thresholds, counts = tree
    kept = [0]
    for node in kept:
        kept += [child for child in children[node] if child != LEAF]
    numbers = np.full(len(children) + 1, LEAF)  # the spare last entry maps LEAF to itself
    numbers[kept] = np.arange(len(kept))
    return numbers[children[kept]], features[kept], thresholds[kept], counts[kept]


@njit(cache=True)
def _estimated_errors(counts: np.ndarray, confidence: float, z: float) -> float:
    """The upper confidence limit of a leaf's errors."""
    total = counts.sum()
    missed = total - counts.max()
    errors = max(missed, 1.0)
    if errors + 0.5 >= total:
        limit = max(total, errors)
    else:  # Wilson's bound, with a continuity correction
        rate, shift = (errors + 0.5) / total, z * z / total
        spread = np.sqrt(shift * (rate * (1 - rate) + shift / 4))
        limit = total * (rate + shift / 2 + spread) / (1 + shift)
    if missed >= 1:
        return limit
    flawless = total * (1 - confidence ** (1 / total))  # exact, where the normal bound is poor
    return flawless + missed * (limit - flawless)


@njit(cache=True)
def _branch_errors(
    tree: Tree,
    root: int,
    rows: np.ndarray,
    columns: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    confidence: float,
    z: float,
) -> float:
    """The estimated errors if all `rows` went down the branch at `root`."""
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
