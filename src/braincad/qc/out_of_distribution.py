"""Detect scans that are unlike the training scans, on which a model cannot be trusted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from braincad.estimators.predictors import Affine, squared_distances
from braincad.io.scan import Scan
from braincad.preprocessing.filters import thumbnail
from braincad.preprocessing.head import grey_image

APPEARANCE_VERSION = 2  # Raise it whenever `appearance_descriptor` comes to give other numbers.
_SIDE, _BLUR = 48, 1 / 100  # Of the thumbnail that is described.

_POSITIONS = np.arange(_SIDE, dtype=np.float32) - (_SIDE - 1) / 2
_RADII = np.hypot(_POSITIONS, _POSITIONS[:, None])
_OUTWARD_DOWN, _OUTWARD_ACROSS = _POSITIONS[:, None] / _RADII, _POSITIONS / _RADII
_RINGS = np.argsort(_RADII, axis=None, kind="stable").reshape(8, -1)  # Pixels, equally many each.
_QUANTILE_RANKS = (np.array([0.1, 0.35, 0.65, 0.9]) * _RINGS.shape[1]).astype(int)
_SMOOTHING = np.exp(-np.minimum((_POSITIONS - _POSITIONS[:, None]) ** 2, 50) / 2)
_SMOOTHING /= _SMOOTHING.sum(axis=1, keepdims=True)
_DERIVATIVE = np.asarray(np.gradient(np.eye(_SIDE, dtype=np.float32), axis=0))

_PASS_RATE = 0.97  # The share of new patients' scans that should count as familiar.
_MAX_EXAMPLES = 1600  # They take 800 KB of the model file.
_N_FOLDS = 10
_SHRINKAGE = 0.2  # Added to the variance in every direction of the standardised descriptors.
_MIN_SD = 0.02  # About what re-saving an image does to a descriptor.
_BLOCK_ROWS = 1024  # Bounds the matrix of distances that is in memory.


def appearance_descriptor(scan: Scan) -> np.ndarray:
    """Describe a scan by 128 numbers: four quantiles of four maps in 8 rings around its centre.

    The maps are brightness, fine detail, and the gradients across and along the rings. Rings tell
    scalp, skull and brain apart but not left from right, so a lesion changes little, and another
    contrast, a stripped skull or a photograph much. A volume gives the mean of three axial slabs.
    """
    image = grey_image(scan)
    if scan.is_picture:
        slabs = thumbnail(image, (_SIDE, _SIDE), blur=_BLUR)[np.newaxis]
    else:
        slabs = thumbnail(image, (7, _SIDE, _SIDE), blur=_BLUR)[2:5]
    down, across = _DERIVATIVE @ slabs, slabs @ _DERIVATIVE.T
    maps = [
        slabs,
        slabs - _SMOOTHING @ slabs @ _SMOOTHING.T,
        down * _OUTWARD_DOWN + across * _OUTWARD_ACROSS,
        np.abs(across * _OUTWARD_DOWN - down * _OUTWARD_ACROSS),
    ]
    rings = np.reshape(maps, (len(maps), len(slabs), -1)).take(_RINGS, axis=-1)
    quantiles = np.sort(rings)[..., _QUANTILE_RANKS]
    # Compression makes a number vary about as much where it is high as where it is low.
    compressed = np.concatenate([np.sqrt(quantiles[:1] + 0.05), np.arcsinh(15 * quantiles[1:]) / 4])
    return compressed.mean(axis=1).ravel()


@dataclass(frozen=True, eq=False)
class OutOfDistributionDetector:
    """Measures the Mahalanobis distance from a scan's descriptor to the nearest training scan's."""

    whitening: Affine  # After it, Euclidean distances are Mahalanobis distances.
    examples: np.ndarray  # The whitened descriptors of the training scans, or of an even sample.
    limit: float  # Beyond this distance, a scan is unfamiliar.

    @classmethod
    def fit(cls, descriptors: np.ndarray, groups: np.ndarray) -> Self:
        """Learn from each training scan's `appearance_descriptor` and patient.

        The limit comes from the distances of held-out patients to the other training scans. A few
        patients show little of the variety to come, so it is widened for them.
        """
        patients = np.unique(groups, return_inverse=True)[1]
        n_patients = int(patients.max()) + 1
        folds = (patients if n_patients > 1 else np.arange(len(patients))) % _N_FOLDS
        held_out = [
            cls._without_limit(descriptors[folds != fold]).distances(descriptors[folds == fold])
            for fold in np.unique(folds)
            if (folds != fold).any()
        ]
        limit = float(np.quantile(np.concatenate(held_out), _PASS_RATE)) if held_out else 0.0
        widened = max(limit * (1 + 1.5 / n_patients), 1.0)
        return replace(cls._without_limit(descriptors), limit=widened)

    @classmethod
    def _without_limit(cls, descriptors: np.ndarray) -> Self:
        """Learn the whitening and keep the examples, leaving the distances unscaled."""
        rows = descriptors.astype(np.float64)
        centre = rows.mean(axis=0)
        deviations = np.hypot(rows.std(axis=0), _MIN_SD)
        standardised = (rows - centre) / deviations
        variances, directions = np.linalg.eigh(standardised.T @ standardised / len(rows))
        weights = directions / np.sqrt(variances + _SHRINKAGE) / deviations[:, np.newaxis]
        whitening = Affine(weights.astype(np.float32), (-centre @ weights).astype(np.float32))
        return cls(
            whitening, whitening(rows[example_scans(len(rows))].astype(np.float32)), limit=1.0
        )

    def distances(self, descriptors: np.ndarray) -> np.ndarray:
        """Give each scan's distance in units of `limit`, so that above 1 it is unfamiliar."""
        return self.nearest(descriptors)[1] / self.limit

    def nearest(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find each scan's nearest example, and its Mahalanobis distance."""
        rows = self.whitening(descriptors)
        examples, squares = np.empty(len(rows), int), np.empty(len(rows))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            to_all = squared_distances(rows[block], self.examples)
            examples[block], squares[block] = to_all.argmin(axis=1), to_all.min(axis=1)
        return examples, np.sqrt(squares)


def example_scans(n_scans: int) -> np.ndarray:
    """Give the positions of the training scans that a detector keeps as its examples."""
    return np.linspace(0, n_scans - 1, min(n_scans, _MAX_EXAMPLES)).round().astype(int)
