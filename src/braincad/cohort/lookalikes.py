"""Estimating which scans show one patient, from the pixels alone.

The slices of a series form a chain, in which each is most like the one before and the one after.
Following such chains joins a whole stack, though its ends look nothing alike, and since a chain
cannot branch, a few wrong links cannot tie the cohort into one group. Groups with many strong
links between them (repeat scans, augmented copies) are then merged.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from braincad.cohort.affinity import Neighbours, find_neighbours
from braincad.cohort.links import connect, first_equal

_NEIGHBOURS = 16
_TWIN_COSINE = 0.85
# Margins over the score that the best of so many strangers would reach by chance.
_CHAIN_MARGIN, _STRONG_MARGIN = 1.5, 3.5
_DENSE, _VERY_STRONG = 0.65, 1.5  # in units of the least score of a strong link
_SMALL = 40  # scans in two groups together
_BESIDE_FRAMES = 0.7  # the weight of the heads' scores where frames serve better


@dataclass(frozen=True, eq=False)
class _Links:
    """Pairs of scans, or of groups, with their scores. Each pair occurs once."""

    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray

    def above(self, score: float) -> "_Links":
        return self._where(self.scores > score)

    def within(self, groups: np.ndarray, size: float) -> "_Links":
        """The links between groups that together hold at most `size` scans."""
        sizes = np.bincount(groups)
        return self._where(sizes[self.first] + sizes[self.second] <= size)

    def _where(self, kept: np.ndarray) -> "_Links":
        return _Links(self.first[kept], self.second[kept], self.scores[kept])


def estimate_patients(likenesses: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups of scans that look like one patient, and those groups merged in pairs.

    `known` is equal for scans that are known to belong together, and they stay together. Each
    result has an integer for each scan, numbered from 0 in order of appearance.
    """
    count = len(known)
    if count < 2:
        return np.arange(count), np.arange(count)
    equals = np.concatenate([first_equal(known), first_equal(likenesses)])
    groups = connect(count, np.tile(np.arange(count), 2), equals)
    scans = _without_twins(likenesses[:, -1], groups)
    if len(scans) < 2:
        return groups, groups
    views = _views(likenesses, scans)
    chance = float(np.sqrt(2 * np.log(len(scans))))
    chains = _best(_links(views, scans, mutual=2).above(chance + _CHAIN_MARGIN), each=2)
    groups = _merged(groups, groups[chains])
    # In a large cohort even a scan's last neighbour is a closer stranger than chance predicts.
    crowd = max(float(np.median(view.scores[:, -1])) for view in views)
    strong = max(chance + _STRONG_MARGIN, 2 * crowd)
    links = _links(views, scans)
    groups = _merge_dense(groups, links.above(strong), _DENSE * strong)
    groups = _chain_small(groups, links.above(_VERY_STRONG * strong))
    return groups, _pair_up(groups, links)


def _merge_dense(groups: np.ndarray, links: _Links, least: float) -> np.ndarray:
    """Merge groups for as long as the pooled links between two of them exceed `least`."""
    while (pairs := _best(_pooled(links, groups).above(least), each=1)).size:
        groups = _merged(groups, pairs)
    return groups


def _chain_small(groups: np.ndarray, links: _Links) -> np.ndarray:
    """Chain small groups. In an augmented set each slice's variants crowd out its neighbours."""
    between = _combined(groups[links.first], groups[links.second], links.scores, np.maximum)
    return _merged(groups, _best(between.within(groups, _SMALL), each=2))


def _pair_up(groups: np.ndarray, links: _Links) -> np.ndarray:
    """Merge each group with the most alike one that is still free, short of a third of all."""
    return _merged(groups, _best(_pooled(links, groups).within(groups, len(groups) / 3), each=1))


def _without_twins(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The scans that are not all but the same picture as an earlier one of their group.

    A twin would take a neighbour's place in the chain, and explain that neighbour away.
    """
    mean = rows.mean(axis=0).astype(np.float32)
    seen: dict[int, np.ndarray] = {}
    kept = []
    shared = np.bincount(groups) > 1
    for scan, group in enumerate(groups.tolist()):
        if shared[group]:
            row = rows[scan] - mean
            row /= np.linalg.norm(row) + 1e-9
            earlier = seen.get(group, np.empty((0, len(row)), dtype=np.float32))
            if (earlier @ row > _TWIN_COSINE).any():
                continue
            seen[group] = np.vstack([earlier[-100:], row])  # bounds the cost of a huge group
        kept.append(scan)
    return np.array(kept)


def _views(likenesses: np.ndarray, scans: np.ndarray) -> list[Neighbours]:
    """Neighbours by whole frames and by heads alone, as far as each can be trusted.

    Frames tell more, unless pictures were cropped one by one: then they only mislead.
    """
    frames, heads = (
        find_neighbours(rows[scans], most=_NEIGHBOURS) for rows in likenesses.swapaxes(0, 1)
    )
    if np.median(heads.scores[:, 0]) > np.median(frames.scores[:, 0]):
        return [heads]
    return [frames, Neighbours(heads.scans, heads.scores * _BESIDE_FRAMES)]


def _links(views: list[Neighbours], scans: np.ndarray, *, mutual: int | None = None) -> _Links:
    """Links from each scan to its neighbours, with the best score that any view gives them.

    With `mutual`, only between scans that are among that many nearest of one another.
    """
    parts = []
    for view in views:
        others, scores = view.scans[:, :mutual], view.scores[:, :mutual]
        own = np.indices(others.shape)[0]
        kept = (others[others] == own[..., None]).any(axis=2) if mutual else own != others
        parts.append((scans[own[kept]], scans[others[kept]], scores[kept]))
    first, second, scores = map(np.concatenate, zip(*parts, strict=True))
    return _combined(first, second, scores, np.maximum)


def _pooled(links: _Links, groups: np.ndarray) -> _Links:
    """Links between groups. Dividing by their sizes keeps a large group from snowballing."""
    sizes = np.bincount(groups)
    first, second = groups[links.first], groups[links.second]
    return _combined(first, second, links.scores / np.sqrt(sizes[first] * sizes[second]), np.add)


def _combined(first: np.ndarray, second: np.ndarray, scores: np.ndarray, how: np.ufunc) -> _Links:
    """One link for each pair of different ends, its scores reduced by `how`."""
    apart = first != second
    span = max(first.max(initial=0), second.max(initial=0)) + 1
    pairs = np.minimum(first, second) * span + np.maximum(first, second)
    pairs, which = np.unique(pairs[apart], return_inverse=True)
    combined = np.zeros(len(pairs))
    how.at(combined, which, scores[apart])
    return _Links(pairs // span, pairs % span, combined)


def _best(links: _Links, *, each: int) -> np.ndarray:
    """The best links that give no end more than `each` of them, shaped (2, links)."""
    order = np.argsort(-links.scores, kind="stable")
    taken: Counter[int] = Counter()
    kept = []
    for pair in zip(links.first[order].tolist(), links.second[order].tolist(), strict=True):
        if taken[pair[0]] < each and taken[pair[1]] < each:
            taken.update(pair)
            kept.append(pair)
    return np.array(kept, dtype=int).reshape(-1, 2).T


def _merged(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return connect(groups.max() + 1, *pairs)[groups]
