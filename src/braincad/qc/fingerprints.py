"""Fingerprints, by which a model knows copies of its training scans without keeping the scans.

A copy may have been resized, re-windowed, compressed, cropped to the head, padded, mirrored or
turned. A fingerprint is made in the frame in which the head is a disc (see `matching`), so it holds
no outline and no intensity. It has two parts, of one bit for each number:

1. The signs of the low Fourier terms of the rings of coarse detail. They shortlist a new scan's
   candidates, and tell how it must be turned to lie like each.
2. The signs of random projections of the fine detail. Those of the aligned scan agree with them as
   far as the two details correlate, which tells a copy from a look-alike.
"""

import hashlib
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from braincad.features.extraction import Measurement
from braincad.preprocessing.head import grey_image, tissue_units
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.qc import matching, patients
from braincad.qc.matching import GRID, HEAD_RADIUS, RINGS, SIDE, standardise
from braincad.runtime.cache import Arrays
from braincad.runtime.threads import one_thread

if TYPE_CHECKING:  # Workers measure `VIEWS`, and need no pandas for that.
    from braincad.cohort.cohort import Cohort

# Model files hold fingerprints, so these three, and the thumbnails, are part of their format.
_N_TERMS, _N_PROJECTIONS, _CORE_RADIUS = 16, 1024, 0.8
_POSE_BITS = 2 * _N_TERMS * len(RINGS)
FINGERPRINT_BYTES = (_POSE_BITS + _N_PROJECTIONS) // 8

_N_CANDIDATES, _N_CHECKED, _N_STEPS = 48, 3, 5
# Copies correlate by about 0.98, and strangers in one atlas space by up to 0.77. Heads simulated
# from one template come closer, so a copy must also stand out from a candidate far down the list.
_MIN_CORRELATION, _MAX_DISTANCE_RATIO = 0.86, 0.14
_TEMPLATE_GAIN = 0.8  # It brings a back-projection to about the scale of the detail.
_MIN_GREY_AIR = 0.15  # In tissue units. Brighter air would count as part of the head.
_FRAME_LEVEL = 0.6  # Of the corners' brightness. JPEG leaves no line of a white frame darker.

_TO_DISC = np.diag(np.array([1 / HEAD_RADIUS, 1 / HEAD_RADIUS, 1], np.float32))
_CORE = np.flatnonzero(np.hypot(GRID[0], GRID[1]) < _CORE_RADIUS * HEAD_RADIUS)


def cohort_fingerprints(cohort: "Cohort") -> np.ndarray:
    """Give the fingerprint of each scan of a cohort that was read with `SCREENING`."""
    return make_fingerprints(np.stack([each[0] for each in cohort["patient_descriptor"]]))


def find_copies(cohort: "Cohort", fingerprints: np.ndarray) -> np.ndarray:
    """Tell which scans have one of the `fingerprints`. They must have been read with `VIEWS`."""
    return match_views(np.stack(list(cohort["views"])), fingerprints)


def views(scan: PreprocessedScan) -> np.ndarray:
    """Make three thumbnails of a head: as it is, without any light frame, and without grey air."""
    whole = unframed = darkened = patients.descriptor(grey_image(scan.scan), scan.in_mni)[0]
    if scan.scan.is_picture:
        pixels = scan.scan.slices()[0][0].mean(axis=0)
        inside = tissue_units(np.ascontiguousarray(_without_frame(pixels)))
        if inside.shape != pixels.shape:
            unframed = patients.descriptor(inside)[0]
        side = min(inside.shape) // 7 + 1
        air = np.quantile(inside[np.ix_(*[np.r_[:side, -side:0]] * 2)], 0.9)  # In the corners.
        if _MIN_GREY_AIR < air < 1:  # As after histogram equalisation.
            darkened = patients.descriptor(tissue_units((inside - air).clip(0)))[0]
    return np.array([whole, unframed, darkened])


def _measure_views(scan: PreprocessedScan) -> Arrays:
    return {"views": views(scan)}


VIEWS = Measurement("views", (2, patients.DESCRIPTOR_VERSION), _measure_views)


def make_fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    """Turn thumbnails of heads into fingerprints, shaped (scans, `FINGERPRINT_BYTES`)."""
    rows = []
    with one_thread():
        for batch in matching.batches(len(thumbnails)):
            frames, _, spectra = matching.describe_heads(thumbnails[batch])
            terms = spectra[:, :_N_TERMS].view(np.float32).reshape(len(spectra), -1)
            detail = _project(matching.fine_detail(thumbnails[batch]), frames @ _TO_DISC)
            rows.append(np.packbits(np.hstack([terms, detail]) > 0, axis=1))
    return np.concatenate(rows)


def match_views(scans: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Tell for the `views` of each of the `scans` whether they match one of the `fingerprints`."""
    is_distinct = (scans != scans[:, :1]).any(axis=(2, 3))
    is_distinct[:, 0] = True
    thumbnails, found = scans[is_distinct], np.zeros_like(is_distinct)
    with one_thread():
        index, blocks = _Index(fingerprints), matching.batches(len(thumbnails))
        found[is_distinct] = np.concatenate([index.holds(thumbnails[at]) for at in blocks])
    return found.any(axis=1)


class _Index:
    """Fingerprints, with the keys by which those that resemble a thumbnail are looked up."""

    def __init__(self, fingerprints: np.ndarray) -> None:
        blocks = matching.batches(len(fingerprints))
        keys = np.concatenate([matching.spectrum_keys(_spectra(fingerprints[at])) for at in blocks])
        self._fingerprints = fingerprints
        self._mean_key = keys.mean(axis=0)
        self._keys = standardise(keys - self._mean_key)

    def holds(self, thumbnails: np.ndarray) -> np.ndarray:
        """Tell for each thumbnail whether it is a copy of a scan with one of the fingerprints."""
        frames, _, spectra = matching.describe_heads(thumbnails)
        candidates, turns = self._rank(spectra)
        fine = matching.fine_detail(thumbnails)

        def correlations(rank: int) -> np.ndarray:
            poses = frames @ matching.ORIENTATIONS[turns[:, rank]].mT @ _TO_DISC
            return _correlate(fine, poses, self._fingerprints[candidates[:, rank]])

        count = candidates.shape[1]
        best = np.max([correlations(rank) for rank in range(min(_N_CHECKED, count))], axis=0)
        if not (is_alike := best > _MIN_CORRELATION).any():
            return is_alike
        return is_alike & (1 - best < _MAX_DISTANCE_RATIO * (1 - correlations(count // 2)))

    def _rank(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the candidates for each spectrum, the best first, and the orientation of each."""
        spectra = spectra / np.sqrt(np.abs(spectra) + 1e-9)  # This is nearer to the stored signs.
        spectra[:, _N_TERMS:] = 0
        spectra /= np.linalg.norm(spectra, axis=(1, 2), keepdims=True) + 1e-9
        products = standardise(matching.spectrum_keys(spectra) - self._mean_key) @ self._keys.T
        count = min(_N_CANDIDATES, len(self._keys))
        shortlist = np.argpartition(-products, count - 1, axis=1)[:, :count]
        scores, turns = matching.best_turns(spectra, _spectra(self._fingerprints[shortlist]))
        scores += matching.KEY_WEIGHT * np.take_along_axis(products, shortlist, axis=1)
        order = np.argsort(-scores, axis=1, kind="stable")
        return np.take_along_axis(shortlist, order, 1), np.take_along_axis(turns, order, 1)


def _correlate(fine: np.ndarray, poses: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Refine the `poses`, and estimate how each `fine` detail correlates with its fingerprint's."""
    signs = _signs(fingerprints[:, _POSE_BITS // 8 :])
    templates = np.zeros((len(fine), SIDE, SIDE), np.float32)
    templates.reshape(len(fine), -1)[:, _CORE] = _TEMPLATE_GAIN * signs @ _projections().T
    # A back-projection is mostly noise, so the gradients must come from the scan.
    own = matching.sample_at(fine, poses, GRID).reshape(templates.shape)
    unmoved = np.tile(np.eye(3, dtype=np.float32), (len(own), 1, 1))
    moves = matching.refine_transforms(own, templates, unmoved, _CORE, n_steps=_N_STEPS)
    projected = _project(fine, poses @ np.linalg.inv(moves))
    return np.vecdot(projected, signs) / (np.abs(projected).sum(axis=1) + 1e-6)


def _without_frame(pixels: np.ndarray) -> np.ndarray:
    """Trim the light lines at the edges of a picture, with the next two, into which they bleed."""
    darkest, corners = pixels.min(), pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    if corners.max() - darkest <= (pixels.max() - darkest) / 2:
        return pixels
    is_dark = pixels < darkest + _FRAME_LEVEL * (corners.max() - darkest)
    rows, columns = (np.flatnonzero(is_dark.any(axis))[2:-2] for axis in (1, 0))
    if min(len(rows), len(columns)) < SIDE // 2:
        return pixels
    return pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _signs(packed: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(packed, axis=-1).astype(np.float32) - 1


def _spectra(fingerprints: np.ndarray) -> np.ndarray:
    """Unpack the first part as spectra of unit length, shaped (..., terms, rings)."""
    signs = _signs(fingerprints[..., : _POSE_BITS // 8]) / np.float32(np.sqrt(_POSE_BITS))
    spectra = np.zeros((*signs.shape[:-1], matching.N_TERMS, len(RINGS)), np.complex64)
    spectra[..., :_N_TERMS, :] = signs.view(np.complex64).reshape(*signs.shape[:-1], _N_TERMS, -1)
    return spectra


def _project(fine: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Project the fine detail in the core of each head, to which its pose takes the disc."""
    return standardise(matching.sample_at(fine, poses, GRID[:, _CORE])) @ _projections()


@cache
def _projections() -> np.ndarray:
    """Draw a matrix of random signs from a hash, which no release of NumPy can change."""
    noise = hashlib.shake_128(b"braincad").digest(len(_CORE) * _N_PROJECTIONS // 8)
    return _signs(np.frombuffer(noise, np.uint8)).reshape(-1, _N_PROJECTIONS)
