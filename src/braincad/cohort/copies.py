"""Finding exact and re-saved copies among scans.

Short keys that ignore mirroring and turning pick out candidate pairs. Each pair is then laid over
one another, and is a copy if re-saving explains nearly all of the difference.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from braincad.cohort.links import connect, first_equal
from braincad.features.fingerprint import GRIDS

_FREQUENCIES = {2: 16, 3: 8}  # kept in a key along each axis, by the number of axes
_KEY_RADIUS = 0.09  # between keys, which are at most of unit length
_CANDIDATES = 6  # tried for each scan; larger families of copies join up through their members
_LEAST_CORRELATION, _IDENTICAL = 0.99, 0.999998
# The unexplained difference, as the shift in cells that would cause as much. In a picture, JPEG at
# quality 40 leaves up to 0.09 and the next slice of a 1 mm volume at least 0.33. In a volume,
# resizing leaves about 0.02, and two registered sessions of one person about 0.045.
_MOST_SHIFT = {2: 0.12, 3: 0.033}
_PEAK = 12  # times that, at the most, in any one cell: a small lesion makes another scan
_MOST_DISAGREEING = 0.35  # the share of slopes in the tissue that do not run the same way
_BLOCK = 256


def find_copies(fingerprints: np.ndarray) -> np.ndarray:
    """An integer for each row of `fingerprints`, equal for copies of one scan."""
    count = len(fingerprints)
    originals = first_equal(fingerprints)
    links = list(enumerate(originals))
    for axes, grid in GRIDS.items():
        scans = np.flatnonzero((originals == np.arange(count)) & (fingerprints[:, 0] == axes))
        if len(scans) > 1:
            thumbnails = fingerprints[scans, 1:].reshape(-1, *grid)
            links += [(scans[i], scans[j]) for i, j in _copied_pairs(thumbnails)]
    return connect(count, *np.array(links, dtype=int).reshape(-1, 2).T)


def _copied_pairs(thumbnails: np.ndarray) -> Iterator[tuple[int, int]]:
    blocks = range(0, len(thumbnails), _BLOCK)
    keys = np.concatenate([_keys(thumbnails[start : start + _BLOCK]) for start in blocks])
    for i, j in _close_pairs(keys):
        if _is_copy(thumbnails[i], thumbnails[j]):
            yield i, j


def _keys(thumbnails: np.ndarray) -> np.ndarray:
    """Sizes of the low cosine terms, pooled over the orders of the axes.

    Two keys are never further apart than their standardised thumbnails, however those are turned.
    """
    count, side, axes = len(thumbnails), thumbnails.shape[1], thumbnails.ndim - 1
    kept = _FREQUENCIES[axes]
    cosines = np.cos(np.outer(np.arange(side) + 0.5, np.arange(kept)) * np.pi / side)
    cosines = (cosines / np.linalg.norm(cosines, axis=0)).astype(np.float32)
    terms = _standardised(thumbnails.reshape(count, -1)).reshape(thumbnails.shape)
    for _ in range(axes):
        terms = np.moveaxis(terms @ cosines, -1, 1)
    orders = np.sort(np.indices((kept,) * axes).reshape(axes, -1), axis=0)
    pools = np.ravel_multi_index(tuple(orders), (kept,) * axes)
    return np.sqrt(terms.reshape(count, -1) ** 2 @ (pools[:, None] == np.unique(pools)))


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    rows -= rows.mean(axis=-1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows))[..., None] + 1e-6
    return rows


def _close_pairs(keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each key with its nearest among those that follow it along the keys' main axis."""
    keys = keys - keys.mean(axis=0)
    position = keys @ np.linalg.eigh(keys.T @ keys)[1][:, -1]
    order = np.argsort(position, kind="stable")
    keys, position = keys[order], position[order]
    halves = np.vecdot(keys, keys) / 2
    ends = np.searchsorted(position, position + _KEY_RADIUS, side="right")
    for start in range(0, len(keys), _BLOCK):
        block = slice(start, start + _BLOCK)
        window = slice(start, ends[block][-1])
        closeness = keys[block] @ keys[window].T
        closeness -= halves[window]
        for row, least in enumerate(halves[block] - _KEY_RADIUS**2 / 2):
            later = closeness[row, row + 1 :]
            near = np.flatnonzero(later > least)
            for offset in near[np.argsort(-later[near], kind="stable")[:_CANDIDATES]]:
                yield order[start + row], order[start + row + 1 + offset]


@functools.cache
def _symmetries(grid: tuple[int, ...]) -> np.ndarray:
    """The cells of `grid` in each of its mirrored and turned orders: 8 in 2D, 48 in 3D."""
    cells, axes = np.arange(np.prod(grid)).reshape(grid), range(len(grid))
    flips = [flip for count in range(len(grid) + 1) for flip in itertools.combinations(axes, count)]
    turns = itertools.permutations(axes)
    return np.array([np.flip(cells.transpose(t), flip).ravel() for t in turns for flip in flips])


def _is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    fixed = _standardised(first.ravel())
    turned = _standardised(second.ravel()).take(_symmetries(first.shape))
    correlations = turned @ fixed
    if not _LEAST_CORRELATION < correlations.max() < _IDENTICAL:
        return bool(correlations.max() >= _IDENTICAL)
    fixed, best = fixed.reshape(first.shape), turned[correlations.argmax()].reshape(first.shape)
    left = np.abs(_unexplained(fixed, best))
    most = _MOST_SHIFT[first.ndim]
    small = np.sqrt(np.mean(left**2)) < most and left.max() < _PEAK * most
    return bool(small) and _share_grain(fixed, best)


def _unexplained(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The difference left by the best small shift, stretch and blur along each axis, in cells."""
    mean = (first + second) / 2
    slopes = np.gradient(mean)
    places = np.indices(mean.shape, dtype=np.float32, sparse=True)
    effects = [np.ones_like(mean), mean]
    for axis, (slope, place) in enumerate(zip(slopes, places, strict=True)):
        effects += [slope, slope * (place - place.mean()), np.gradient(slope, axis=axis)]
    basis = np.array(effects, dtype=np.float64).reshape(len(effects), -1)
    left = (first - second).ravel().astype(np.float64)
    left -= np.linalg.solve(basis @ basis.T + 1e-12 * np.eye(len(basis)), basis @ left) @ basis
    return left * np.sqrt(left.size) / np.linalg.norm(slopes)


def _share_grain(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether fine detail agrees in most of the tissue, and not only at its edges.

    Two scans of one plain shape, such as a phantom, differ by their noise alone.
    """
    total = first + second
    tissue = total[..., 1:] > 0
    shared, differing = (np.abs(np.diff(image))[tissue] for image in (total, first - second))
    return bool(np.count_nonzero(differing >= shared) < _MOST_DISAGREEING * len(shared))
