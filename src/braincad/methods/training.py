"""What a method is fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from braincad.features.scanset import ScanSet


@dataclass(frozen=True, eq=False)
class Training:
    scans: ScanSet
    labels: np.ndarray  # (scans,), indices into `priors`
    groups: np.ndarray  # (scans,); no group is ever split by an inner fold
    priors: np.ndarray  # (classes,), the weight of each class in tuning and calibration
    seed: int

    def take(self, indices: np.ndarray) -> "Training":
        return replace(
            self,
            scans=self.scans.take(indices),
            labels=self.labels[indices],
            groups=self.groups[indices],
        )
