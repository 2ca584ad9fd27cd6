"""Detect scans that are unlike the training scans, on which a model cannot be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from braincad.estimators.predictors import Affine, squared_distances
from braincad.qc.appearance import APPEARANCE_VERSION, RINGS_VERSION
from braincad.runtime.threads import one_thread

_PASS_RATE = 0.97  # The share of new patients' scans that should count as familiar.
_MAX_EXAMPLES = 1600  # They take 1 MB of the model file.
_EXAMPLES_PER_NEIGHBOUR = 300
_N_FOLDS = 10
_SHRINKAGE = 0.7  # Added to the variance in every direction of the standardised descriptors.
_MIN_SD = 0.008  # About what re-saving an image does to a descriptor.
_BLOCK_ROWS = 1024  # Bounds the matrix of distances that is in memory.


@dataclass(frozen=True, eq=False)
class OutOfDistributionDetector:
    """Measures the Mahalanobis distance from a scan's descriptor to the nearest training scans'."""

    whitening: Affine  # After it, Euclidean distances are Mahalanobis distances.
    examples: np.ndarray  # The whitened descriptors of the training scans, or of an even sample.
    limit: float  # Beyond this distance, a scan is unfamiliar.
    neighbours: int = 1  # With several, one odd training scan cannot vouch for all that is like it.
    descriptor_version: int = RINGS_VERSION  # Files that name none are from release 0.2.0.

    @classmethod
    def fit(cls, descriptors: np.ndarray, groups: np.ndarray) -> Self:
        """Learn from each training scan's `appearance_descriptor` and patient.

        The limit comes from the distances of held-out patients to the other training scans. A few
        patients show little of the variety to come, so it is widened for them.
        """
        patients = np.unique(groups, return_inverse=True)[1]
        n_patients = int(patients.max()) + 1
        folds = (patients if n_patients > 1 else np.arange(len(patients))) % _N_FOLDS
        neighbours = 1 + min(len(descriptors), _MAX_EXAMPLES) // _EXAMPLES_PER_NEIGHBOUR
        unscaled = partial(cls._without_limit, neighbours=neighbours)
        held_out = [
            unscaled(descriptors[folds != fold]).distances(descriptors[folds == fold])
            for fold in np.unique(folds)
            if (folds != fold).any()
        ]
        limit = float(np.quantile(np.concatenate(held_out), _PASS_RATE)) if held_out else 0.0
        widened = max(limit * (1 + 1.5 / n_patients), 1.0)
        return replace(unscaled(descriptors), limit=widened)

    @classmethod
    def _without_limit(cls, descriptors: np.ndarray, neighbours: int) -> Self:
        """Learn the whitening and keep the examples, leaving the distances unscaled."""
        rows = descriptors.astype(np.float64)
        centre = rows.mean(axis=0)
        deviations = np.hypot(rows.std(axis=0), _MIN_SD)
        standardised = (rows - centre) / deviations
        with one_thread():  # So that no sum depends on the number of cores.
            variances, directions = np.linalg.eigh(standardised.T @ standardised / len(rows))
            weights = directions / np.sqrt(variances + _SHRINKAGE) / deviations[:, np.newaxis]
            whitening = Affine(weights.astype(np.float32), (-centre @ weights).astype(np.float32))
            examples = whitening(rows[example_scans(len(rows))].astype(np.float32))
        return cls(whitening, examples, 1.0, min(neighbours, len(examples)), APPEARANCE_VERSION)

    def distances(self, descriptors: np.ndarray) -> np.ndarray:
        """Give each scan's distance in units of `limit`, so that above 1 it is unfamiliar.

        That is the root mean square of the distances to its nearest `neighbours`.
        """
        count = self.neighbours
        nearest = [
            np.partition(block, count - 1)[:, :count] for block in self._squares(descriptors)
        ]
        return np.sqrt(np.concatenate(nearest).mean(axis=1, dtype=float)) / self.limit

    def nearest(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find each scan's nearest example, and its Mahalanobis distance."""
        found = [(block.argmin(axis=1), block.min(axis=1)) for block in self._squares(descriptors)]
        examples, squares = map(np.concatenate, zip(*found, strict=True))
        return examples, np.sqrt(squares, dtype=float)

    def _squares(self, descriptors: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the squared distances to all the examples, for a block of scans at a time."""
        with one_thread():
            rows = self.whitening(descriptors)
            for start in range(0, len(rows), _BLOCK_ROWS):
                yield squared_distances(rows[start : start + _BLOCK_ROWS], self.examples)


def example_scans(n_scans: int) -> np.ndarray:
    """Give the positions of the training scans that a detector keeps as its examples."""
    return np.linspace(0, n_scans - 1, min(n_scans, _MAX_EXAMPLES)).round().astype(int)
