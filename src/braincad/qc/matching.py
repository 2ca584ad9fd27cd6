"""Match thumbnails of heads, however they were turned, mirrored, cropped, stretched or brightened.

1. The moments of a head's silhouette give an affine frame in which it is a disc. Two variants of
   one slice then differ only by a rotation, and perhaps a reflection.
2. The disc is sampled in rings. Keys made of their Fourier terms ignore both, and shortlist each
   thumbnail's candidates. Circular cross-correlation finds the angle of each candidate.
3. The best candidates are registered by the inverse compositional algorithm (Baker and Matthews,
   2004, doi:10.1023/B:VISI.0000011205.11775.fd), and scored by the correlation of their detail.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from braincad.preprocessing.filters import blur
from braincad.runtime.threads import one_thread
from braincad.runtime.workers import map_threads

Result = TypeVar("Result")

SIDE = 64  # Of a thumbnail, in pixels.
HEAD_RADIUS = 0.47 * SIDE  # Of a head that has been aligned.
_BATCH = 48  # The arrays of this many thumbnails or pairs fit in the processor's cache.
_MAX_THREADS = 4  # The steps are short, so more would mostly wait for the interpreter's lock.
# Bounds the matrix of products that is in memory. A power of two would be slow to transpose.
_BLOCK_ROWS = 1000

# Each band of detail has two blurs, whose difference it is, and the contrast that counts as flat.
_COARSE_BAND, _FINE_BAND = (1.3, 3.5, 0.04), (0.5, 1.6, 0.015)
_LEVELS = 32  # Detail is stored in bytes, with this many levels to its local standard deviation.
_N_RINGS, _N_ANGLES, N_TERMS, _N_KEY_TERMS = 16, 96, 24, 16
_N_CANDIDATES = 32
KEY_WEIGHT = 0.5  # In ranking candidates. Keys suffer less from a crop than the rings do.

# Variants of a slice correlate by about 0.97, slices 1 mm apart by 0.93, and strangers in one atlas
# space by up to 0.76. Heads simulated from one template reach 0.9, hence the ratio.
_MIN_CORRELATION = 0.86
_MAX_DISTANCE_RATIO = 0.29  # Of 1 - correlation, to that of a candidate far down the shortlist.
_MIN_DETAIL = 0.25  # The mean square of the fine band in the core. Blank slices have less.

_PIXELS = np.indices((SIDE, SIDE), np.float32).reshape(2, -1)
GRID = np.vstack([_PIXELS - (SIDE - 1) / 2, np.ones_like(_PIXELS[0])])
_RADII = np.hypot(GRID[0], GRID[1]) / (SIDE / 2)
_COARSE_POINTS = np.flatnonzero((_RADII < 0.9) & (_PIXELS % 3 == 0).all(axis=0))
_FINE_POINTS = np.flatnonzero((_RADII < 0.92) & (_PIXELS.sum(axis=0) % 2 == 0))
_IN_CORE = _RADII[_FINE_POINTS] < 0.66  # It holds no scalp, and crops seldom reach it.

_ANGLES = np.arange(_N_ANGLES) * 2 * np.pi / _N_ANGLES
RINGS = np.linspace(0.12, 1, _N_RINGS, dtype=np.float32)[:, np.newaxis]
_POLAR = np.array(np.broadcast_arrays(RINGS * np.cos(_ANGLES), RINGS * np.sin(_ANGLES), 1), "f4")
_PHASES = np.outer(np.arange(1, N_TERMS + 1), _ANGLES)
# It takes a ring to the real and imaginary parts of its Fourier terms, and its transpose back.
_FOURIER = np.stack([np.cos(_PHASES), -np.sin(_PHASES)], 1).reshape(-1, _N_ANGLES).T.astype("f4")
ORIENTATIONS = np.array(
    [
        [[np.cos(a), -np.sin(a) * mirror, 0], [np.sin(a), np.cos(a) * mirror, 0], [0, 0, 1]]
        for mirror in (1, -1)
        for a in _ANGLES
    ],
    np.float32,
)


@dataclass(frozen=True, eq=False)
class Matches:
    """Pairs of thumbnails that were registered. Each array has a row for each pair."""

    first: np.ndarray
    second: np.ndarray
    transforms: np.ndarray  # Affines from the pixels of the first to those of the second.
    correlations: np.ndarray
    certain: np.ndarray  # Whether the two are too alike to show two people.


class Matcher:
    """Ranks the candidate matches of `thumbnails`, and registers those asked for.

    The number of `threads` changes no result.

    Attributes
    ----------
    candidates
        The most similar others of each thumbnail, the best first, shaped (thumbnails, ranks). A
        lone thumbnail is its own candidate.
    """

    def __init__(self, thumbnails: np.ndarray, *, threads: int = 1) -> None:
        count = len(thumbnails)
        self._thumbnails = thumbnails
        self._threads = min(threads, _MAX_THREADS)
        parts = self._map(lambda batch: describe_heads(thumbnails[batch]), count)
        self._frames, self._coarse, spectra = map(np.concatenate, zip(*parts, strict=True))
        spectra /= (np.vecdot(spectra, spectra).real.mean(axis=0)[:, np.newaxis] + 1e-9) ** 0.25
        spectra /= np.linalg.norm(spectra, axis=(1, 2), keepdims=True) + 1e-9

        keys = np.concatenate(self._map(lambda batch: spectrum_keys(spectra[batch]), count))
        keys = standardise(keys - keys.mean(axis=0))
        kept = int(np.clip(count - 1, 1, _N_CANDIDATES))
        shortlist, key_scores = largest_products(keys, kept, threads=threads)
        best = self._map(lambda batch: best_turns(spectra[batch], spectra[shortlist[batch]]), count)
        scores, orientations = map(np.concatenate, zip(*best, strict=True))
        order = np.argsort(-scores - KEY_WEIGHT * key_scores, axis=1, kind="stable")
        self.candidates = np.take_along_axis(shortlist, order, axis=1)
        self._orientations = np.take_along_axis(orientations, order, axis=1)
        self._background = -np.sort(-scores)[:, min(count // 10, _N_CANDIDATES // 2)]

    def register(self, first: np.ndarray, ranks: np.ndarray) -> Matches:
        """Register each of the thumbnails `first` with its candidate of the given rank."""
        second = self.candidates[first, ranks]
        turns = ORIENTATIONS[self._orientations[first, ranks]]
        transforms = self._frames[second] @ turns @ np.linalg.inv(self._frames[first])
        used, places = np.unique([first, second], return_inverse=True)
        fine = np.empty((len(used), SIDE, SIDE), np.int8)
        correlations, detail = np.empty((2, len(first)))

        def filter_batch(batch: slice) -> None:
            fine[batch] = fine_detail(self._thumbnails[used[batch]])

        def register_batch(batch: slice) -> None:
            coarse_pair = self._coarse[first[batch]], self._coarse[second[batch]]
            fixed, moving = fine[places[:, batch]]
            found = refine_transforms(*coarse_pair, transforms[batch], _COARSE_POINTS, n_steps=6)
            transforms[batch] = found = refine_transforms(
                fixed, moving, found, _FINE_POINTS, n_steps=2
            )
            ours = fixed.reshape(len(fixed), -1)[:, _FINE_POINTS]
            theirs = sample_at(moving, found, GRID[:, _FINE_POINTS])
            whole, core = (_correlate(ours[:, at], theirs[:, at]) for at in (slice(None), _IN_CORE))
            correlations[batch] = (whole + core) / 2
            detail[batch] = np.mean((theirs[:, _IN_CORE] / _LEVELS) ** 2, axis=1)

        self._map(filter_batch, len(used))
        self._map(register_batch, len(first))
        background = np.maximum(self._background[first], self._background[second])
        stands_out = 1 - correlations < _MAX_DISTANCE_RATIO * (1 - background)
        certain = (correlations > _MIN_CORRELATION) & stands_out & (detail > _MIN_DETAIL)
        return Matches(first, second, transforms, correlations, certain)

    def aligned(self, matches: Matches) -> Iterator[np.ndarray]:
        """Yield the thumbnails in batches, each resampled to lie like those that it matches best.

        Poses are passed along the maximum spanning tree of the `matches`. Only their rotation and
        reflection are kept, since errors in the rest would add up along the way.
        """
        from scipy.sparse import coo_array, csgraph

        count = len(self._frames)
        pairs = matches.first, matches.second
        tree = csgraph.minimum_spanning_tree(
            coo_array((2 - matches.correlations, pairs), (count, count))
        ).tocoo()
        between = np.linalg.solve(self._frames[pairs[1]], matches.transforms)
        left, _, right = np.linalg.svd((between @ self._frames[pairs[0]])[:, :2, :2])
        turn_of = dict(zip(zip(*pairs, strict=True), left @ right, strict=True))
        steps: list[list[tuple[int, np.ndarray]]] = [[] for _ in range(count)]
        for first, second in zip(*tree.coords, strict=True):
            steps[first].append((second, turn_of[first, second]))
            steps[second].append((first, turn_of[first, second].T))

        turns: dict[int, np.ndarray] = {}
        waiting = [(root, np.eye(2)) for root in reversed(range(count))]
        while waiting:
            index, turn = waiting.pop()
            if index not in turns:
                turns[index] = turn
                waiting += [(other, step @ turn) for other, step in steps[index]]
        poses = self._frames.copy()
        poses[:, :2, :2] @= np.array([turns[index] for index in range(count)]) / HEAD_RADIUS
        for batch in batches(count):
            yield sample_at(self._thumbnails[batch], poses[batch], GRID).reshape(-1, SIDE, SIDE)

    def _map(self, work: Callable[[slice], Result], count: int) -> list[Result]:
        """Do `work` on the `batches` of `count` items, each with one BLAS thread."""
        with one_thread():
            return list(map_threads(work, batches(count), threads=self._threads))


def in_tissue_units(thumbnails: np.ndarray) -> np.ndarray:
    """Scale each thumbnail so that its typical tissue is 1, as single-precision numbers."""
    images = thumbnails.astype(np.float32)
    rows = images.reshape(len(images), -1)
    images *= (rows.sum(axis=1) / (np.vecdot(rows, rows) + 1e-6))[:, np.newaxis, np.newaxis]
    return images


def standardise(rows: np.ndarray) -> np.ndarray:
    """Centre each row and scale it to unit length."""
    rows = rows.astype(np.float32)
    rows -= rows.mean(axis=-1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows))[..., None] + 1e-6
    return rows


def batches(count: int) -> list[slice]:
    """Cut `count` thumbnails, or pairs, into batches that are quick to work on."""
    return [slice(start, start + _BATCH) for start in range(0, count, _BATCH)]


def fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Keep the finest band of detail, in which two people differ most."""
    return _detail(_compress(thumbnails), *_FINE_BAND)


def _correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(standardise(first), standardise(second))


def _compress(thumbnails: np.ndarray) -> np.ndarray:
    return np.sqrt(in_tissue_units(thumbnails))


def _detail(images: np.ndarray, narrow: float, wide: float, flat: float) -> np.ndarray:
    """Band-pass images and divide by the local contrast, so that folds count as much as scalp."""
    band = blur(images, narrow) - blur(images, wide)
    band *= _LEVELS / np.sqrt(blur(band * band, wide) + flat**2)
    return band.clip(-127, 127).astype(np.int8)


def describe_heads(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute each head's frame, its coarse detail, and its spectrum, shaped (terms, rings)."""
    images = _compress(thumbnails)
    silhouettes = (4 * images.reshape(len(images), -1) - 1.4).clip(1e-6, 1)
    moments = (silhouettes @ (GRID[:, np.newaxis] * GRID).reshape(9, -1).T).reshape(-1, 3, 3)
    moments /= moments[:, 2:, 2:]
    centres = moments[:, :2, 2:]
    variances, axes = np.linalg.eigh(moments[:, :2, :2] - centres @ centres.mT)
    frames = np.tile(np.eye(3, dtype=np.float32), (len(images), 1, 1))
    frames[:, :2, :2] = 2 * (axes * np.sqrt(variances.clip(1))[:, np.newaxis]) @ axes.mT
    frames[:, :2, 2:] = centres

    coarse = _detail(images, *_COARSE_BAND)
    rings = sample_at(coarse, frames, _POLAR.reshape(3, -1)).reshape(-1, _N_RINGS, _N_ANGLES)
    return frames, coarse, (rings * np.sqrt(RINGS) @ _FOURIER).view(np.complex64).mT.copy()


def spectrum_keys(spectra: np.ndarray) -> np.ndarray:
    """Multiply each term by its conjugate in nearby rings, which cancels any turn or reflection."""
    terms = spectra[:, :_N_KEY_TERMS]
    terms = terms / np.sqrt(np.abs(terms) + 1e-9)
    products = [terms[..., gap:] * terms[..., : _N_RINGS - gap].conj() for gap in (0, 2, 4)]
    return np.concatenate(products, axis=2).real.reshape(len(terms), -1)


def best_turns(spectra: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the best correlation of each spectrum with each of its `others`, and its orientation."""
    products = others.swapaxes(1, 2) @ np.stack([spectra.conj(), spectra], axis=-1)
    terms = np.ascontiguousarray(np.moveaxis(products, 1, -1)).view(np.float32)
    correlations = (terms.reshape(-1, 2 * N_TERMS) @ _FOURIER.T).reshape(*others.shape[:2], -1)
    best = correlations.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(correlations, best, axis=-1)[..., 0], best[..., 0]


def sample_at(images: np.ndarray, transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate each image bilinearly at the `points`, moved by its own affine transform."""
    places = (transforms[:, :2] @ points + np.float32((SIDE - 1) / 2)).clip(0, SIDE - 1.001)
    corners = np.floor(places)
    places -= corners
    at = (corners[:, 0] * SIDE + corners[:, 1]).astype(np.intp)
    at += np.arange(len(images))[:, np.newaxis] * SIDE**2
    pixels = images.astype(np.float32).ravel()
    top, top_right, low, low_right = (pixels[step:].take(at) for step in (0, 1, SIDE, SIDE + 1))
    top += (top_right - top) * places[:, 1]
    low += (low_right - low) * places[:, 1]
    return top + (low - top) * places[:, 0]


def refine_transforms(
    fixed: np.ndarray, moving: np.ndarray, transforms: np.ndarray, at: np.ndarray, *, n_steps: int
) -> np.ndarray:
    """Improve affine `transforms` by Gauss-Newton steps on the pixels `at` of the fixed images."""
    rows, points = fixed.reshape(len(fixed), 1, -1), GRID[:, at]
    ahead, behind = (
        [rows.take(at + sign * step, axis=2).astype(np.float32) for step in (SIDE, 1)]
        for sign in (1, -1)
    )
    jacobians = np.hstack([(a - b) / 2 * points for a, b in zip(ahead, behind, strict=True)])
    inverses = np.linalg.inv(jacobians @ jacobians.mT + 10 * np.eye(6))
    target = rows[:, 0].take(at, axis=1).astype(np.float32)
    for _ in range(n_steps):
        warped = sample_at(moving, transforms, points)
        # Only the part that the two images share pulls, so the step is scaled up by its share.
        shared = _correlate(warped, target)[:, np.newaxis]
        steps = inverses @ (jacobians @ ((warped - shared * target) / shared.clip(0.4))[..., None])
        steps = steps.reshape(-1, 2, 3).clip([-0.2, -0.2, -4], [0.2, 0.2, 4]).astype(np.float32)
        transforms = transforms - transforms[..., :2] @ steps
    return transforms


def largest_products(
    factors: np.ndarray, kept: int, *, threads: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Find, for each row, the `kept` others with the largest products, and those products.

    The matrix of products is symmetric, so only half of it is computed, a block at a time.
    """

    def search(corner: tuple[int, int]) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Give the first row, best columns and their products, for a block and its transpose."""
        top, left = corner
        block = factors[top : top + _BLOCK_ROWS] @ factors[left : left + _BLOCK_ROWS].T
        sides = [(top, left, block)]
        if top == left:
            np.fill_diagonal(block, -np.inf)
        else:
            sides.append((left, top, block.T))
        found = []
        for first_row, first_column, products in sides:
            columns, values = _largest_in_rows(products, kept)
            found.append((first_row, first_column + columns, values))
        return found

    others = np.zeros((len(factors), kept), dtype=np.intp)
    best = np.full(others.shape, -np.inf, dtype=np.float32)
    starts = range(0, len(factors), _BLOCK_ROWS)
    corners = [(top, left) for top in starts for left in starts if left <= top]
    with one_thread():
        for found in map_threads(search, corners, threads=threads):
            for first_row, columns, values in found:
                rows = slice(first_row, first_row + len(values))
                chosen, best[rows] = _largest_in_rows(np.hstack([best[rows], values]), kept)
                others[rows] = np.take_along_axis(np.hstack([others[rows], columns]), chosen, 1)
    order = np.argsort(-best, axis=1, kind="stable")
    return np.take_along_axis(others, order, axis=1), np.take_along_axis(best, order, axis=1)


def _largest_in_rows(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the columns and values of up to `count` largest entries in each row, in any order."""
    count = min(count, values.shape[1])
    columns = np.argpartition(values, -count, axis=1)[:, -count:]
    return columns, np.take_along_axis(values, columns, axis=1)
