"""What a method is fitted on."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.features.scanset import ScanSet
from braincad.io.source import MaskSource

if TYPE_CHECKING:
    from braincad.methods.method import Account, FittedMethod, Method


@dataclass(frozen=True, eq=False)
class Training:
    scans: ScanSet
    labels: np.ndarray  # (scans,), indices into `priors`
    groups: np.ndarray  # (scans,); no group is ever split by an inner fold
    priors: np.ndarray  # (classes,), the weight of each class in tuning and calibration
    seed: int
    masks: tuple[MaskSource | None, ...] = ()  # (scans,), for a method that learns to outline
    threads: int = 1  # more only where no other fit runs beside it; they change no result

    def fit(self, method: "Method") -> tuple["FittedMethod", "Account"]:
        """With one BLAS thread, so that no result depends on the number of cores or processes."""
        import scipy.linalg  # noqa: F401  (the limit reaches only a BLAS that is loaded)

        with threadpool_limits(1, user_api="blas"):
            return method.fit(self)

    def take(self, indices: np.ndarray) -> "Training":
        return replace(
            self,
            scans=self.scans.take(indices),
            labels=self.labels[indices],
            groups=self.groups[indices],
            masks=self.masks and tuple(self.masks[index] for index in indices),
        )
