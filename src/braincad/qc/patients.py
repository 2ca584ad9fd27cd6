"""Estimate which scans show one patient, from the pixels alone.

Variants of one image, and slices a millimetre or two apart, are found for certain by registering
them: see `matching`. Slices further apart need more. Plain similarity says only that two slices
were cut at the same height. Their partial correlation, given all the other scans, leaves what only
those two share: that they show the same head.

The slices of a series form a chain, in which each is most like the one before and the one after.
Following such chains joins a whole stack, though its ends look nothing alike, and since a chain
cannot branch, a few wrong links cannot tie the cohort into one group. Groups with many strong
links between them are then merged.
"""

from collections import Counter
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from braincad.preprocessing.filters import block_means, gradient_histograms, thumbnail
from braincad.preprocessing.resampling import grid
from braincad.preprocessing.views import RegisteredVolume
from braincad.qc.duplicates import connected_groups
from braincad.qc.matching import (
    SIDE,
    Matcher,
    Matches,
    batches,
    in_tissue_units,
    largest_products,
    standardise,
)

DESCRIPTOR_VERSION = 3  # Raise it whenever `descriptor` comes to give other numbers.
_SLAB_HEIGHTS_MM = (15, -20, -3, 40)  # In MNI space. The first cuts the lateral ventricles.
_CELL, _BINS = 4, 8  # Of the histograms of oriented gradients.
_WEAK_GRADIENT = 1.0  # In tissue units. A cell with less gradient than this counts for less.

_N_BEST, _N_FURTHER = 2, 3  # A scan is registered with its best candidates, then with other slices.
_MAX_QUICK_RANK = 2  # Among confirmed ids, a candidate further down is not registered.
_N_SPOT_CHECKS = 200  # This many scans tell whether the pixels bear the ids out.
_MIN_CONFIRMED = 0.7  # The share of them whose best match must be another slice with their id.
_VARIANT_CORRELATION = 0.965  # Above it, a match is the same slice rather than the next.

_N_NEIGHBOURS = 16
_RIDGE_PENALTY = 1.0  # Added to the diagonal of the cosine similarities, which is 1.
_MAD_TO_SD = 1.4826

_NEAR_DUPLICATE_COSINE = 0.5
# Margins over the z-score that the most similar of all the other patients would reach by chance.
_CHAIN_MARGIN, _STRONG_MARGIN = 1.5, 3.5
_DENSE_RATIO, _VERY_STRONG_RATIO = 0.65, 1.5  # Times the lowest score of a strong link.
_MAX_SMALL_GROUPS = 40  # Scans in two groups together, for both to count as small.
_WEAK_RATIO = 0.65  # Times the lowest score of a strong link. It is a little above chance.
_HEAD_WEIGHT = 0.7  # Of the scores of the heads alone, where whole images tell more.


def descriptor(grey: np.ndarray, in_mni: RegisteredVolume | None = None) -> np.ndarray:
    """Make two thumbnails of a scan's `head.grey_image`, as bytes shaped (2, 64, 64).

    For a 2D image, the first is of the head. The second is of the whole image, since the slices of
    a series share the head's place in it. For a volume, they are one axial slab and a mosaic of
    four, which are cut in MNI space if it could be registered.
    """
    if grey.ndim == 2:
        whole = Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BOX)
        images = np.array([thumbnail(grey, (SIDE, SIDE), blur=1 / 100), whole])
    else:
        if in_mni:
            grids = (grid([1.25, 1.5, 6], [-79.4, -113, height]) for height in _SLAB_HEIGHTS_MM)
            cuts = [in_mni.sample(each, (2 * SIDE, 2 * SIDE, 1))[0][..., 0] for each in grids]
            slabs = block_means(np.array(cuts).clip(0), 2)
        else:
            slabs = thumbnail(grey, (9, SIDE, SIDE), blur=1 / 100)[[4, 3, 5, 6]]
        a, b, c, d = block_means(slabs, 2)
        images = np.array([slabs[0], np.block([[a, b], [c, d]])])
    brightest = images.max(axis=(1, 2), keepdims=True).clip(1e-30)
    return (images / brightest * 255 + 0.5).astype(np.uint8)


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
        return self.where(self.scores > score)

    def up_to_size(self, groups: np.ndarray, size: float) -> "_Links":
        """Keep the links between groups that together hold at most `size` scans."""
        sizes = np.bincount(groups)
        return self.where(sizes[self.first] + sizes[self.second] <= size)

    def where(self, kept: np.ndarray) -> "_Links":
        return _Links(self.first[kept], self.second[kept], self.scores[kept])


class Resemblance:
    """What the pixels say about which scans belong together. Each part is computed when needed.

    `descriptors` holds the `descriptor` of each scan, and no two scans are duplicates. Every
    grouping, whether taken or returned, has an integer for each scan, numbered from 0.
    """

    def __init__(self, descriptors: np.ndarray, *, threads: int = 1) -> None:
        self._descriptors = descriptors
        self._scans = np.arange(len(descriptors))
        self._threads = threads
        self._matcher = Matcher(descriptors[:, 0], threads=threads)

    def confirms(self, groups: np.ndarray) -> bool:
        """Tell quickly whether `groups` are patients: most scans best match a slice of their own.

        A variant does not count, since an id that names a slice is shared by its variants too.
        """
        sample = self._scans[:: len(self._scans) // _N_SPOT_CHECKS + 1]
        best = self._matcher.register(sample, np.zeros_like(sample))
        own = groups[best.first] == groups[best.second]
        return bool(np.mean(own & (best.correlations < _VARIANT_CORRELATION)) > _MIN_CONFIRMED)

    def join_certain(self, groups: np.ndarray) -> np.ndarray:
        """Merge the `groups` between which there is a certain match, registering only those."""
        first, ranks = self._best_candidates(groups, 1)
        near = ranks <= _MAX_QUICK_RANK
        matches = self._matcher.register(first[near], ranks[near])
        return _merge(groups, groups[_certain_pairs(matches)])

    @property
    def certain_pairs(self) -> np.ndarray:
        """The pairs of scans that match for certain, shaped (2, pairs)."""
        return _certain_pairs(self._matches)

    @cached_property
    def certain_groups(self) -> np.ndarray:
        """The groups that certain matches alone give."""
        return _merge(self._scans, self.certain_pairs)

    def strong_pairs(self) -> np.ndarray:
        """List the pairs that are certain, or far more alike than chance, shaped (2, pairs)."""
        _, mutual_links, strong = self._links
        links = mutual_links.above(_VERY_STRONG_RATIO * strong)
        return np.hstack([self.certain_pairs, [links.first, links.second]])

    def estimate(self, known: np.ndarray, identified: np.ndarray, hints: np.ndarray) -> np.ndarray:
        """Merge the `known` groups into estimated patients.

        `hints`, shaped (2, pairs), holds pairs of scans that their names link. Two groups that both
        hold an `identified` scan are merged only on a certain match.
        """
        groups = _merge(known, known[self.certain_pairs])
        links, mutual_links, strong = self._links
        chains = _match_greedily(mutual_links, max_links=2)
        groups = _merge(groups, groups[np.hstack([hints, chains])], identified)
        while True:
            dense = _pool(links.above(strong), groups).above(_DENSE_RATIO * strong)
            free = _free_links(dense, groups, identified)
            if not (pairs := _match_greedily(free, max_links=1)).size:
                break
            groups = _merge(groups, pairs)
        # Where a slice has several variants, these crowd its neighbours out of the first chains.
        best = links.above(_VERY_STRONG_RATIO * strong)
        between = _unique_links(groups[best.first], groups[best.second], best.scores, np.maximum)
        small = between.up_to_size(groups, _MAX_SMALL_GROUPS)
        return _merge(groups, _match_greedily(small, max_links=2), identified)

    def coarsen(self, groups: np.ndarray, identified: np.ndarray) -> np.ndarray:
        """Merge groups in pairs, along links too weak for `estimate`, up to a third of all scans.

        A group with no such link is left alone, since a stranger would close no leak. Larger merges
        would gather the look-alikes of one disease, and so lower an honest score.
        """
        links, _, strong = self._links
        weak = links.above(_WEAK_RATIO * strong)
        between = _unique_links(groups[weak.first], groups[weak.second], weak.scores, np.maximum)
        free = _free_links(between.up_to_size(groups, len(groups) / 3), groups, identified)
        return _merge(groups, _match_greedily(free, max_links=1))

    def _best_candidates(
        self, groups: np.ndarray, count: int, first_rank: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """List each scan's `count` best candidates outside its group, as scans and ranks."""
        outside = groups[self._matcher.candidates] != groups[:, np.newaxis]
        outside[:, :first_rank] = False
        scans, ranks = np.nonzero(outside & (outside.cumsum(axis=1) <= count))
        return scans, ranks

    @cached_property
    def _matches(self) -> Matches:
        best = self._matcher.register(*self._best_candidates(self._scans, _N_BEST))
        variants = _merge(self._scans, _certain_pairs(best))
        further = self._matcher.register(*self._best_candidates(variants, _N_FURTHER, _N_BEST))
        return Matches(*map(np.concatenate, zip(astuple(best), astuple(further), strict=True)))

    @cached_property
    def _links(self) -> tuple[_Links, _Links, float]:
        """All the links, those that may form chains, and the lowest score of a strong one."""
        heads = np.concatenate(list(map(_edges, self._matcher.aligned(self._matches))))
        scans, sets = np.unique(_near_duplicates(heads, self.certain_groups), return_inverse=True)
        if len(scans) < 2:
            none = _Links(scans[:0], scans[:0], np.zeros(0))
            return none, none, np.inf
        images = np.concatenate(
            [_edges(self._descriptors[scans[at], 1]) for at in batches(len(scans))]
        )
        rankings = _rank_neighbours(images, _mean_rows(heads, sets), self._threads)
        chance = float(np.sqrt(2 * np.log(len(scans))))
        # In a large cohort, even a scan's last neighbour is more similar than chance predicts.
        last_score = max(float(np.median(ranking.scores[:, -1])) for ranking in rankings)
        return (
            _link_neighbours(rankings, scans),
            _link_neighbours(rankings, scans, mutual=2).above(chance + _CHAIN_MARGIN),
            max(chance + _STRONG_MARGIN, 2 * last_score),
        )


def _certain_pairs(matches: Matches) -> np.ndarray:
    return np.array([matches.first, matches.second])[:, matches.certain]


def _edges(thumbnails: np.ndarray) -> np.ndarray:
    """Describe the directions of the edges in each thumbnail, as a row of bytes."""
    cells = gradient_histograms(in_tissue_units(thumbnails), cell=_CELL, bins=_BINS)
    cells *= 255 / (cells.sum(axis=-1, keepdims=True) + _WEAK_GRADIENT)
    return cells.round().astype(np.uint8).reshape(len(cells), -1)


def _near_duplicates(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Find, for each scan, the first of its group that is nearly the same image, or else itself.

    A near duplicate would take a neighbour's place in the chain, and explain that neighbour away.
    """
    mean = rows.mean(axis=0).astype(np.float32)
    originals = np.arange(len(rows))
    seen: dict[int, list[int]] = {}
    for scan, group in enumerate(groups.tolist()):
        earlier = seen.setdefault(group, [])[-100:]  # Bounds the cost of a huge group.
        if earlier:
            cosines = standardise(rows[earlier] - mean) @ standardise(rows[scan] - mean)
            if cosines.max() > _NEAR_DUPLICATE_COSINE:
                originals[scan] = earlier[cosines.argmax()]
                continue
        seen[group].append(scan)
    return originals


def _mean_rows(rows: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Average the rows of bytes in each of the `sets`, which are numbered from 0."""
    means = rows[np.unique(sets, return_index=True)[1]]
    for number in np.flatnonzero(np.bincount(sets) > 1):
        means[number] = rows[sets == number].mean(axis=0).round()
    return means


def _rank_neighbours(images: np.ndarray, heads: np.ndarray, threads: int) -> list[Neighbours]:
    """Find the neighbours by whole images and by aligned heads, as far as each can be trusted.

    Whole images tell more, unless they were turned or cropped one by one: then they only mislead.
    """
    by_image, by_head = (
        find_neighbours(rows, max_neighbours=_N_NEIGHBOURS, threads=threads)
        for rows in (images, heads)
    )
    if np.median(by_head.scores[:, 0]) > np.median(by_image.scores[:, 0]):
        return [by_head]
    return [by_image, Neighbours(by_head.scans, by_head.scores * _HEAD_WEIGHT)]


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


def _free_links(links: _Links, groups: np.ndarray, identified: np.ndarray) -> _Links:
    """Drop the links between groups that both hold an `identified` scan."""
    has_id = np.bincount(groups, identified) > 0
    return links.where(~(has_id[links.first] & has_id[links.second]))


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


def _merge(
    groups: np.ndarray, pairs: np.ndarray, identified: np.ndarray | None = None
) -> np.ndarray:
    """Merge `pairs` of groups in turn, but never two that both hold an `identified` scan."""
    count = groups.max() + 1
    if identified is not None and identified.any():
        from scipy.cluster.hierarchy import DisjointSet

        sets, has_id = DisjointSet(range(count)), np.bincount(groups, identified) > 0
        for first, second in pairs.T.tolist():
            if (n_ids := has_id[[sets[first], sets[second]]].sum()) < 2:
                sets.merge(first, second)
                has_id[sets[first]] = n_ids > 0
        pairs = np.array([range(count), [sets[group] for group in range(count)]])
    return connected_groups(count, *pairs)[groups]


def find_neighbours(rows: np.ndarray, *, max_neighbours: int, threads: int = 1) -> Neighbours:
    """Find the nearest neighbours of each of two or more `rows`, by partial correlation."""
    factors = _partial_correlation_factors(rows)
    kept = min(max_neighbours, len(rows) - 1)
    scans, correlations = largest_products(factors, kept, threads=threads)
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
