"""Find duplicate scans, even if they were re-saved, resized, mirrored or turned by right angles.

Each scan's fingerprint is a thumbnail of its head. Short keys that ignore mirroring and turning
pick out candidate pairs. The thumbnails of a pair are then overlaid, and they are duplicates if
re-saving explains nearly all of their difference.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from braincad.preprocessing.filters import thumbnail
from braincad.qc.matching import standardise
from braincad.runtime.threads import one_thread

FINGERPRINT_VERSION = 3  # Raise it whenever `fingerprint` comes to give other numbers.

# These are looked up by the number of axes: 2 for an image, and 3 for a volume.
_THUMBNAIL_SHAPES = {2: (64, 64), 3: (16, 16, 16)}
_THUMBNAIL_BLUR = {2: 1 / 80, 3: 1 / 50}
_KEY_FREQUENCIES = {2: 16, 3: 8}  # Along each axis.
# The unexplained difference, as the shift in cells that would cause as much. In an image, JPEG at
# quality 40 leaves up to 0.09 and the next slice of a 1 mm volume at least 0.33. In a volume,
# resizing leaves about 0.02, and two registered sessions of one person about 0.045.
_MAX_RESIDUAL = {2: 0.12, 3: 0.033}

_MAX_PEAK_RATIO = 12  # Times that, in any one cell: a small lesion makes it another scan.
_MAX_KEY_DISTANCE = 0.09  # Keys are at most of unit length.
_MAX_CANDIDATES = 6  # For each scan. Larger sets of duplicates join up through their members.
_MIN_CORRELATION, _IDENTICAL_CORRELATION = 0.99, 0.999998
_MAX_DISAGREEMENT = 0.35  # The share of gradients in the tissue that may point opposite ways.
_BLOCK_ROWS = 256  # Bounds the memory of intermediate arrays.


def fingerprint(image: np.ndarray) -> np.ndarray:
    """Summarise a `head.grey_image` in 4,097 bytes: its number of axes, and then a thumbnail."""
    small = thumbnail(image, _THUMBNAIL_SHAPES[image.ndim], blur=_THUMBNAIL_BLUR[image.ndim])
    levels = small.ravel() * (255 / max(float(small.max()), 1e-6)) + 0.5
    return np.concatenate([[image.ndim], levels], dtype=np.uint8, casting="unsafe")


def find_duplicates(fingerprints: np.ndarray) -> np.ndarray:
    """Give each row of `fingerprints` an integer, which is equal for duplicates of one scan."""
    count = len(fingerprints)
    originals = first_equal(fingerprints)
    links = list(enumerate(originals))
    for n_axes, shape in _THUMBNAIL_SHAPES.items():
        scans = np.flatnonzero((originals == np.arange(count)) & (fingerprints[:, 0] == n_axes))
        if len(scans) > 1:
            thumbnails = fingerprints[scans, 1:].reshape(-1, *shape)
            with one_thread():  # So that no sum depends on the number of cores.
                links += [(scans[i], scans[j]) for i, j in _duplicate_pairs(thumbnails)]
    return connected_groups(count, *np.array(links, dtype=int).reshape(-1, 2).T)


def connected_groups(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Group `count` items so that each of `first` is with the matching one of `second`.

    The groups are the connected components, numbered from 0 in order of first appearance.
    """
    if np.array_equal(first, second):  # Nothing is linked, so SciPy need not be imported.
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(int)


def first_equal(rows: np.ndarray) -> np.ndarray:
    """Find, for each row, the index of the first row that is equal to it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows)], dtype=int)


def _duplicate_pairs(thumbnails: np.ndarray) -> list[tuple[int, int]]:
    blocks = np.split(thumbnails, range(_BLOCK_ROWS, len(thumbnails), _BLOCK_ROWS))
    close = _close_pairs(np.concatenate([_keys(block) for block in blocks]))
    return [(i, j) for i, j in close if _are_duplicates(thumbnails[i], thumbnails[j])]


def _keys(thumbnails: np.ndarray) -> np.ndarray:
    """Compute the magnitudes of the low cosine terms, pooled over the orders of the axes.

    Two keys are never further apart than their standardised thumbnails, however those are turned.
    """
    count, side, n_axes = len(thumbnails), thumbnails.shape[1], thumbnails.ndim - 1
    kept = _KEY_FREQUENCIES[n_axes]
    cosines = np.cos(np.outer(np.arange(side) + 0.5, np.arange(kept)) * np.pi / side)
    cosines = (cosines / np.linalg.norm(cosines, axis=0)).astype(np.float32)
    terms = standardise(thumbnails.reshape(count, -1)).reshape(thumbnails.shape)
    for _ in range(n_axes):
        terms = np.moveaxis(terms @ cosines, -1, 1)
    frequencies = np.sort(np.indices((kept,) * n_axes).reshape(n_axes, -1), axis=0)
    pools = np.ravel_multi_index(tuple(frequencies), (kept,) * n_axes)
    return np.sqrt(terms.reshape(count, -1) ** 2 @ (pools[:, None] == np.unique(pools)))


def _close_pairs(keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pair each key with its nearest few within `_MAX_KEY_DISTANCE`.

    The keys are sorted along their first principal axis, so that each is compared only with those
    that closely follow it.
    """
    keys = keys - keys.mean(axis=0)
    position = keys @ np.linalg.eigh(keys.T @ keys)[1][:, -1]
    order = np.argsort(position, kind="stable")
    keys, position = keys[order], position[order]
    half_squares = np.vecdot(keys, keys) / 2
    ends = np.searchsorted(position, position + _MAX_KEY_DISTANCE, side="right")
    for start in range(0, len(keys), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        window = slice(start, ends[block][-1])
        closeness = keys[block] @ keys[window].T
        closeness -= half_squares[window]
        for row, threshold in enumerate(half_squares[block] - _MAX_KEY_DISTANCE**2 / 2):
            later = closeness[row, row + 1 :]
            near = np.flatnonzero(later > threshold)
            for offset in near[np.argsort(-later[near], kind="stable")[:_MAX_CANDIDATES]]:
                yield order[start + row], order[start + row + 1 + offset]


@functools.cache
def _symmetries(shape: tuple[int, ...]) -> np.ndarray:
    """List the cells of a grid in each of its mirrored and turned orders: 8 in 2D, 48 in 3D."""
    cells, axes = np.arange(np.prod(shape)).reshape(shape), range(len(shape))
    flips = [flip for n in range(len(shape) + 1) for flip in itertools.combinations(axes, n)]
    transposed = [cells.transpose(order) for order in itertools.permutations(axes)]
    return np.array([np.flip(each, flip).ravel() for each in transposed for flip in flips])


def _are_duplicates(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two thumbnails show one scan, in the orientation in which they agree best."""
    fixed = standardise(first.ravel())
    variants = standardise(second.ravel()).take(_symmetries(first.shape))
    correlations = variants @ fixed
    if not _MIN_CORRELATION < correlations.max() < _IDENTICAL_CORRELATION:
        return bool(correlations.max() >= _IDENTICAL_CORRELATION)
    fixed, best = fixed.reshape(first.shape), variants[correlations.argmax()].reshape(first.shape)
    residuals = np.abs(_residuals(fixed, best))
    limit = _MAX_RESIDUAL[first.ndim]
    small = np.sqrt(np.mean(residuals**2)) < limit and residuals.max() < _MAX_PEAK_RATIO * limit
    return bool(small) and _share_fine_detail(fixed, best)


def _residuals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Measure, in cells, the difference that no small shift, stretch or blur can explain."""
    mean = (first + second) / 2
    gradients = np.gradient(mean)
    positions = np.indices(mean.shape, dtype=np.float32, sparse=True)
    effects = [np.ones_like(mean), mean]
    for axis, (gradient, position) in enumerate(zip(gradients, positions, strict=True)):
        stretch, blur = gradient * (position - position.mean()), np.gradient(gradient, axis=axis)
        effects += [gradient, stretch, blur]
    basis = np.array(effects, dtype=np.float64).reshape(len(effects), -1)
    difference = (first - second).ravel().astype(np.float64)
    normal = basis @ basis.T + 1e-12 * np.eye(len(basis))
    difference -= np.linalg.solve(normal, basis @ difference) @ basis
    return difference * np.sqrt(difference.size) / np.linalg.norm(gradients)


def _share_fine_detail(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether fine detail agrees in most of the tissue, and not only at its edges.

    Two scans of one plain shape, such as a phantom, differ by their noise alone.
    """
    total = first + second
    tissue = total[..., 1:] > 0
    shared, differing = (np.abs(np.diff(image))[tissue] for image in (total, first - second))
    return bool(np.count_nonzero(differing >= shared) < _MAX_DISAGREEMENT * len(shared))
