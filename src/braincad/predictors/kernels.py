"""Kernels, and weighted sums of them."""

from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Shaped (len(rows), len(others))."""
    distances = (-2 * rows) @ others.T
    distances += np.einsum("ij,ij->i", rows, rows)[:, np.newaxis]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True)
class Kernel:
    """`linear`: gamma x.y; `polynomial`: (1 + gamma x.y)^degree; `rbf`: exp(-gamma |x - y|^2).

    The costly half, `compare`, does not depend on gamma or degree, so a search does it once.
    """

    name: str
    gamma: float = 1.0
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in ("linear", "polynomial", "rbf"):
            raise ValueError(f"kernel must be linear, polynomial or rbf, not {self.name!r}")

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.finish(self.compare(rows, others))

    def compare(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return squared_distances(rows, others) if self.name == "rbf" else rows @ others.T

    def finish(self, compared: np.ndarray) -> np.ndarray:
        if self.name == "rbf":
            values = compared * -float(self.gamma)
            return np.exp(values, out=values)
        values = compared * float(self.gamma)
        return values if self.name == "linear" else (values + 1) ** self.degree


@dataclass(frozen=True, eq=False)
class KernelExpansion(Predictor, kind="kernel-expansion"):
    """kernel(rows, basis) @ weights + offset: a kernel machine or a kernel projection."""

    kernel: Kernel
    basis: np.ndarray  # (kept rows, inputs)
    weights: np.ndarray  # (kept rows, outputs)
    offset: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        block = max(1, 2**22 // max(1, len(self.basis)))  # bounds the kernel matrix
        parts = [
            self.kernel(rows[start : start + block], self.basis) @ self.weights
            for start in range(0, len(rows), block)
        ]
        return np.concatenate(parts) + self.offset
