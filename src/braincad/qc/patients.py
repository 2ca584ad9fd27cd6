"""Estimate which scans show one patient, from the pixels alone.

Plain similarity says that two slices were cut at the same height. Their partial correlation, given
all the other scans, leaves what only those two share: that they show the same head.

The slices of a series form a chain, in which each is most like the one before and the one after.
Following such chains joins a whole stack, though its ends look nothing alike, and since a chain
cannot branch, a few wrong links cannot tie the cohort into one group. Groups with many strong
links between them (repeat scans, augmented copies) are then merged.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from PIL import Image

from braincad.io.scan import Scan
from braincad.preprocessing.filters import gradient_histograms, thumbnail
from braincad.preprocessing.head import grey_image
from braincad.qc.duplicates import connected_groups, first_equal

DESCRIPTOR_VERSION = 2  # Raise it whenever `descriptor` comes to give other numbers.
_SIDE, _CELL, _BINS = 96, 6, 8  # Of the descriptor's histograms of oriented gradients.
_WEAK_GRADIENT = 1.0  # In tissue units. A cell with less gradient than this counts for less.

_N_NEIGHBOURS = 16
_RIDGE_PENALTY = 1.0  # Added to the diagonal of the cosine similarities, which is 1.
_BLOCK_ROWS = 1024  # Bounds the matrix of correlations that is in memory.
_MAD_TO_SD = 1.4826

_NEAR_DUPLICATE_COSINE = 0.85
# Margins over the z-score that the most similar of all the other patients would reach by chance.
_CHAIN_MARGIN, _STRONG_MARGIN = 1.5, 3.5
_DENSE_RATIO, _VERY_STRONG_RATIO = 0.65, 1.5  # Times the lowest score of a strong link.
_MAX_SMALL_GROUPS = 40  # Scans in two groups together, for both to count as small.
_HEAD_WEIGHT = 0.7  # Of the scores of the heads alone, where whole images tell more.


def descriptor(scan: Scan) -> np.ndarray:
    """Describe the directions of a scan's edges in two ways, as bytes shaped (2, 2048).

    For a 2D image, the first is of the whole image, since the slices of a series share the head's
    place in it. The second is of the head alone, for images that were cropped one by one. For a
    volume, they are of four axial and of four coronal slabs of the head.
    """
    grey = grey_image(scan)
    if scan.is_picture:
        whole = Image.fromarray(grey).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        images = [np.asarray(whole), thumbnail(grey, (_SIDE, _SIDE), blur=1 / 250)]
    else:
        side = _SIDE // 2
        head = thumbnail(grey, (side,) * 3, blur=1 / 100)
        slabs = [head.take(np.arange(3, 7) * side // 9, axis).swapaxes(0, axis) for axis in (0, 1)]
        images = [np.block([[a, b], [c, d]]) for a, b, c, d in slabs]
    cells = gradient_histograms(np.array(images), cell=_CELL, bins=_BINS)
    cells *= 255 / (cells.sum(axis=-1, keepdims=True) + _WEAK_GRADIENT)
    return cells.round().astype(np.uint8).reshape(2, -1)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each scan's most similar others, the best first. Both arrays are shaped (scans, kept)."""

    scans: np.ndarray
    scores: np.ndarray  # Standard deviations above the partial correlation of a typical pair.


@dataclass(frozen=True, eq=False)
class _Links:
    """Pairs of scans, or of groups, with their scores. Each pair occurs once."""

    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray

    def above(self, score: float) -> "_Links":
        return self._where(self.scores > score)

    def up_to_size(self, groups: np.ndarray, size: float) -> "_Links":
        """Keep the links between groups that together hold at most `size` scans."""
        sizes = np.bincount(groups)
        return self._where(sizes[self.first] + sizes[self.second] <= size)

    def _where(self, kept: np.ndarray) -> "_Links":
        return _Links(self.first[kept], self.second[kept], self.scores[kept])


def group_by_patient(descriptors: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the scans that seem to show one patient, and merge those groups in pairs.

    `descriptors` holds each scan's `descriptor`. `known` is equal for scans that are known to
    belong together, and they stay together. The results are the estimated patients and the coarser
    groups. Each has an integer for each scan, numbered from 0 in order of first appearance.
    """
    count = len(known)
    if count < 2:
        return np.arange(count), np.arange(count)
    equals = np.concatenate([first_equal(known), first_equal(descriptors)])
    groups = connected_groups(count, np.tile(np.arange(count), 2), equals)
    scans = _drop_near_duplicates(descriptors[:, -1], groups)
    if len(scans) < 2:
        return groups, groups

    # Chain the slices of each series.
    rankings = _rank_neighbours(descriptors, scans)
    chance = float(np.sqrt(2 * np.log(len(scans))))
    mutual_links = _link_neighbours(rankings, scans, mutual=2).above(chance + _CHAIN_MARGIN)
    groups = _merge(groups, groups[_match_greedily(mutual_links, max_links=2)])

    # In a large cohort, even a scan's last neighbour is more similar than chance predicts.
    last_score = max(float(np.median(ranking.scores[:, -1])) for ranking in rankings)
    strong = max(chance + _STRONG_MARGIN, 2 * last_score)
    links = _link_neighbours(rankings, scans)

    # Merge groups for as long as two of them are densely linked.
    while True:
        dense = _pool(links.above(strong), groups).above(_DENSE_RATIO * strong)
        if not len(dense.scores):
            break
        groups = _merge(groups, _match_greedily(dense, max_links=1))

    # Chain small groups. In an augmented set, each slice's variants crowd out its neighbours.
    best = links.above(_VERY_STRONG_RATIO * strong)
    between = _unique_links(groups[best.first], groups[best.second], best.scores, np.maximum)
    small = between.up_to_size(groups, _MAX_SMALL_GROUPS)
    groups = _merge(groups, _match_greedily(small, max_links=2))

    # Pair each group with the most similar one that is still free, up to a third of all scans.
    pooled = _pool(links, groups).up_to_size(groups, count / 3)
    return groups, _merge(groups, _match_greedily(pooled, max_links=1))


def _drop_near_duplicates(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """List the scans that are not nearly the same image as an earlier one of their group.

    A near duplicate would take a neighbour's place in the chain, and explain that neighbour away.
    """
    mean = rows.mean(axis=0).astype(np.float32)
    seen: dict[int, np.ndarray] = {}
    kept = []
    has_several = np.bincount(groups) > 1
    for scan, group in enumerate(groups.tolist()):
        if has_several[group]:
            row = rows[scan] - mean
            row /= np.linalg.norm(row) + 1e-9
            earlier = seen.get(group, np.empty((0, len(row)), dtype=np.float32))
            if (earlier @ row > _NEAR_DUPLICATE_COSINE).any():
                continue
            seen[group] = np.vstack([earlier[-100:], row])  # Bounds the cost of a huge group.
        kept.append(scan)
    return np.array(kept)


def _rank_neighbours(descriptors: np.ndarray, scans: np.ndarray) -> list[Neighbours]:
    """Find the neighbours by whole images and by heads alone, as far as each can be trusted.

    Whole images tell more, unless they were cropped one by one: then they only mislead.
    """
    images, heads = (
        find_neighbours(rows[scans], max_neighbours=_N_NEIGHBOURS)
        for rows in descriptors.swapaxes(0, 1)
    )
    if np.median(heads.scores[:, 0]) > np.median(images.scores[:, 0]):
        return [heads]
    return [images, Neighbours(heads.scans, heads.scores * _HEAD_WEIGHT)]


def _link_neighbours(
    rankings: list[Neighbours], scans: np.ndarray, *, mutual: int | None = None
) -> _Links:
    """Link each scan to its neighbours, with the best score that any ranking gives them.

    With `mutual`, two scans are linked only if each is among that many nearest of the other.
    """
    parts = []
    for ranking in rankings:
        others, scores = ranking.scans[:, :mutual], ranking.scores[:, :mutual]
        own = np.indices(others.shape)[0]
        kept = (others[others] == own[..., None]).any(axis=2) if mutual else own != others
        parts.append((scans[own[kept]], scans[others[kept]], scores[kept]))
    first, second, scores = map(np.concatenate, zip(*parts, strict=True))
    return _unique_links(first, second, scores, np.maximum)


def _pool(links: _Links, groups: np.ndarray) -> _Links:
    """Sum the links between groups. Dividing by their sizes keeps a large one from taking all."""
    sizes = np.bincount(groups)
    first, second = groups[links.first], groups[links.second]
    scores = links.scores / np.sqrt(sizes[first] * sizes[second])
    return _unique_links(first, second, scores, np.add)


def _unique_links(
    first: np.ndarray, second: np.ndarray, scores: np.ndarray, combine: np.ufunc
) -> _Links:
    """Keep one link for each pair of different ends, and `combine` the scores of its repeats."""
    different = first != second
    n_ends = max(first.max(initial=0), second.max(initial=0)) + 1
    pairs = np.minimum(first, second) * n_ends + np.maximum(first, second)
    pairs, pair_of_link = np.unique(pairs[different], return_inverse=True)
    combined = np.zeros(len(pairs))
    combine.at(combined, pair_of_link, scores[different])
    return _Links(pairs // n_ends, pairs % n_ends, combined)


def _match_greedily(links: _Links, *, max_links: int) -> np.ndarray:
    """Choose the best links that give no end more than `max_links`, shaped (2, links)."""
    order = np.argsort(-links.scores, kind="stable")
    degrees: Counter[int] = Counter()
    kept = []
    for pair in zip(links.first[order].tolist(), links.second[order].tolist(), strict=True):
        if degrees[pair[0]] < max_links and degrees[pair[1]] < max_links:
            degrees.update(pair)
            kept.append(pair)
    return np.array(kept, dtype=int).reshape(-1, 2).T


def _merge(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return connected_groups(groups.max() + 1, *pairs)[groups]


def find_neighbours(rows: np.ndarray, *, max_neighbours: int) -> Neighbours:
    """Find the nearest neighbours of each of two or more `rows`, by partial correlation."""
    factors = _partial_correlation_factors(rows)
    scans, correlations = _largest_products(factors, min(max_neighbours, len(rows) - 1))
    # The median and its absolute deviation describe a typical pair, and ignore the true pairs.
    sample = factors[:: len(factors) // 600 + 1]
    products = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    typical = float(np.median(products))
    spread = _MAD_TO_SD * float(np.median(np.abs(products - typical)))
    # With few scans the spread is itself uncertain, and with two it is 0.
    spread = max(spread, 0.3 / len(rows))
    return Neighbours(scans, (correlations - typical) / spread)


def _partial_correlation_factors(rows: np.ndarray) -> np.ndarray:
    """Compute vectors whose inner products are the partial correlations between `rows`.

    These are -P[i, j] / sqrt(P[i, i] P[j, j]) with P = inv(cosines + ridge + 4 / n), where the
    last term absorbs the dependence that centring brings. Woodbury's identity turns that n-by-n
    inverse into a whitening of the features, whose cost is linear in n.
    """
    from scipy import linalg

    count = len(rows)
    factors = np.empty((count, rows.shape[1] + 1), dtype=np.float32)
    np.subtract(rows, rows.mean(axis=0).astype(np.float32), out=factors[:, 1:])
    factors[:, 0] = 0
    factors /= np.sqrt(np.vecdot(factors, factors))[:, None] + 1e-9
    factors[:, 0] = np.sqrt(4 / count)
    scatter = factors.T @ factors
    scatter[np.diag_indices_from(scatter)] += _RIDGE_PENALTY
    root = linalg.cholesky(scatter, lower=True, overwrite_a=True, check_finite=False)
    factors = linalg.solve_triangular(
        root, factors.T, lower=True, overwrite_b=True, check_finite=False
    ).T
    factors /= np.sqrt(1 - np.vecdot(factors, factors))[:, None]
    return factors


def _largest_products(factors: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Find, for each row, the `kept` others with the largest products, and those products.

    The matrix of products is symmetric, so only half of it is computed, a block at a time.
    """
    scans = np.zeros((len(factors), kept), dtype=np.intp)
    best = np.full(scans.shape, -np.inf, dtype=np.float32)

    def keep_best(products: np.ndarray, first_row: int, first_column: int) -> None:
        block = slice(first_row, first_row + len(products))
        # Once a row has seen a few blocks, little beats what it holds.
        improved = np.flatnonzero(products.max(axis=1) > best[block].min(axis=1))
        rows = first_row + improved
        values = np.hstack([best[rows], products[improved]])
        chosen = np.argpartition(values, -kept, axis=1)[:, -kept:]
        held = np.take_along_axis(scans[rows], np.minimum(chosen, kept - 1), axis=1)
        scans[rows] = np.where(chosen < kept, held, first_column + chosen - kept)
        best[rows] = np.take_along_axis(values, chosen, axis=1)

    for start in range(0, len(factors), _BLOCK_ROWS):
        for other in range(0, start + 1, _BLOCK_ROWS):
            products = factors[start : start + _BLOCK_ROWS] @ factors[other : other + _BLOCK_ROWS].T
            if other == start:
                np.fill_diagonal(products, -np.inf)
            else:
                keep_best(products.T, other, start)
            keep_best(products, start, other)
    order = np.argsort(-best, axis=1, kind="stable")
    return np.take_along_axis(scans, order, axis=1), np.take_along_axis(best, order, axis=1)
