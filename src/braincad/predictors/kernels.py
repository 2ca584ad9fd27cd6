"""Kernels, and weighted sums of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from braincad.predictors.predictor import Predictor


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Shaped (len(rows), len(others))."""
    if rows.shape[1] < 400:
        distances = (-2 * rows) @ others.T
    else:  # where both are one array this is half the work, which outweighs a pass over the result
        distances = rows @ others.T
        distances *= -2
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

    def pruned(self) -> "KernelExpansion":
        """Without the basis rows that carry no weight."""
        kept = self.weights.any(axis=1)
        return replace(self, basis=self.basis[kept], weights=self.weights[kept])


def apply_each(predictors: Sequence[Predictor], rows: np.ndarray) -> list[np.ndarray]:
    """Apply each predictor, computing a kernel once for the expansions that share it."""
    results = {}
    groups: dict[tuple[int, Kernel], list[KernelExpansion]] = {}
    for predictor in predictors:
        if isinstance(predictor, KernelExpansion):
            groups.setdefault((id(predictor.basis), predictor.kernel), []).append(predictor)
        else:
            results[predictor] = predictor(rows)
    for group in groups.values():
        joined = replace(
            group[0],
            weights=np.hstack([member.weights for member in group]),
            offset=np.hstack([member.offset for member in group]),
        )
        ends = np.cumsum([len(member.offset) for member in group])
        results.update(zip(group, np.hsplit(joined(rows), ends[:-1]), strict=True))
    return [results[predictor] for predictor in predictors]
