"""How ``auto`` loses confidence on scans that lie far from its training scans.

Its codes are made to ignore how a scan was shown, so their distances cannot tell a FLAIR lesion
from an enhancing one. The distance is measured on the maps themselves instead.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from braincad.features.local import MAPS, SHAPES, SIDE, channels
from braincad.features.table import FeatureTable
from braincad.models.method import TrainingSet
from braincad.models.tasks import ClassificationTask
from braincad.qc.out_of_distribution import OutOfDistributionDetector

# In units of the distance that 97% of new patients' scans stay within. Nine in ten stay within
# about 0.75, so the discount hardly touches the calibration of familiar scans.
_START, _HALVED_AT = 0.7, 1.45
_BATCH_SCANS = 64

_PROFILED = (*(name for name in SHAPES if name != "depth"), "grey", "ventricles")
_DEPTHS = (8, 20, 36, 60)  # On the depth map: about the scalp, skull, cortex and deep brain.
# The weight of a cell in each band, by its value on the depth map. Air, at 0, has none.
_BAND_WEIGHTS = np.array(
    [np.interp(range(256), [0, *_DEPTHS], peak) for peak in np.eye(len(_DEPTHS) + 1)[1:]],
    np.float32,
).T


@dataclass(frozen=True, eq=False)
class Discount:
    """Mixes a scan's probabilities with the priors, the more so the less familiar it is."""

    detector: OutOfDistributionDetector  # It is fitted on `depth_profiles`.
    priors: tuple[float, ...]

    @classmethod
    def fit(cls, training: TrainingSet) -> Self | None:
        """Learn how far new patients lie from the training scans. Only classes get a discount."""
        if not isinstance(task := training.task, ClassificationTask):
            return None
        profiles = depth_profiles(training.features)
        return cls(OutOfDistributionDetector.fit(profiles, training.groups), task.priors)

    def __call__(self, outputs: np.ndarray, features: FeatureTable) -> np.ndarray:
        """Discount each scan's probabilities. A threshold that follows them stays as it is."""
        distances = self.detector.distances(depth_profiles(features))[:, np.newaxis]
        kept = 1 / (1 + ((distances - _START).clip(0) / (_HALVED_AT - _START)) ** 2)
        probabilities, rest = np.hsplit(outputs, [len(self.priors)])
        return np.hstack([kept * probabilities + (1 - kept) * self.priors, rest])


def depth_profiles(features: FeatureTable) -> np.ndarray:
    """Average each scan's maps, from 0 to 1, within bands of depth below the head's surface."""
    profiles = []
    for batch in features.batches(_BATCH_SCANS):
        rows = batch.values()
        # Every other row of cells is enough for a mean.
        maps = rows.reshape(len(rows), -1, SIDE, SIDE)[:, :, ::2].reshape(
            len(rows), -1, SIDE**2 // 2
        )
        contrasts = maps.shape[1] // len(MAPS)
        depths = maps[:, channels(["depth"], contrasts)[0, 0]]
        weights = _BAND_WEIGHTS[depths.clip(0, 255).astype(np.uint8)]
        sums = maps[:, channels(_PROFILED, contrasts).ravel()].astype(np.float32) @ weights
        areas = weights.sum(axis=1, keepdims=True)
        starts = np.flatnonzero(np.diff(batch.scans, prepend=-1))
        means = np.add.reduceat(sums, starts) / (np.add.reduceat(areas, starts) + 1e-3)
        profiles.append(means.reshape(len(means), -1))
    return np.concatenate(profiles).astype(float) / 255
