"""Choosing the rows that span a kernel's feature space, and fitting PLS in their span."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from braincad.estimators.solvers.pls import primal_rotations
from braincad.predictors.kernels import Kernel, KernelExpansion

BLOCK = 4096  # rows whose coordinates are in memory at once
BATCH = 256  # candidates judged between two updates of those coordinates


@dataclass(frozen=True, eq=False)
class Gram:
    """A kernel matrix whose parts are computed when asked for."""

    kernel: Kernel
    rows: np.ndarray
    compared: np.ndarray | None = None  # kernel.compare(rows, rows), if it is at hand

    def __call__(self, some: np.ndarray, others: np.ndarray | slice) -> np.ndarray:
        if self.compared is None:
            return self.kernel(self.rows[some], self.rows[others])
        return self.kernel.finish(self.compared[some][:, others])

    def diagonal(self, block: slice) -> np.ndarray:
        rows = self.rows[block]
        if self.kernel.name == "rbf":
            return np.ones(len(rows), rows.dtype)
        return self.kernel.finish(np.einsum("ij,ij->i", rows, rows))


class Span:
    """An incremental Cholesky factorisation that visits the rows in their order.

    It keeps a row whose squared distance from the span of those kept exceeds `tol` of its squared
    length. That is the rank test of the DR-KPLS paper as `tol` nears 0.
    """

    def __init__(self, gram: Gram, *, tol: float, max_kept: int) -> None:
        count, dtype = len(gram.rows), gram.rows.dtype
        self.gram = gram
        self.kept = np.empty(0, int)
        self.factor = np.empty((0, 0), dtype)  # upper triangular: the kept rows' coordinates
        self.blocks = [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]
        self._tol = max(tol, float(np.finfo(dtype).eps) ** 0.5)  # less would keep rounding errors
        self._room = min(max_kept, count)
        for block in self.blocks:
            if len(self.kept) < self._room:
                self._latest = block, self._visit(block)

    def coordinates(self, block: slice) -> np.ndarray:
        """A block's projections in an orthonormal basis of the span, shaped (kept, rows)."""
        latest, known = self._latest
        return known if block == latest else self._project(block)

    def _project(self, block: slice) -> np.ndarray:
        return _forward(self.factor, self.gram(self.kept, block))

    def _visit(self, block: slice) -> np.ndarray:
        lengths = self.gram.diagonal(block)
        known = np.empty((self._room, len(lengths)), lengths.dtype)
        size = len(self.kept)
        known[:size] = self._project(block)
        spare = lengths * (1 - self._tol) - np.einsum("ij,ij->j", known[:size], known[:size])
        while size < self._room and len(batch := np.flatnonzero(spare > 0)[:BATCH]):
            spare[batch] = 0  # a distance only shrinks, so no row needs a second visit
            old, rows = known[:size, batch], batch + block.start
            unexplained = self.gram(rows, rows) - old.T @ old
            taken, corner = _independent(unexplained, self._tol * lengths[batch], self._room - size)
            old = old[:, taken]
            new = _forward(corner, self.gram(rows[taken], block) - old.T @ known[:size])
            spare -= np.einsum("ij,ij->j", new, new)
            self.factor = np.block([[self.factor, old], [np.zeros_like(old.T), corner]])
            self.kept = np.concatenate([self.kept, rows[taken]])
            known[size : len(self.kept)], size = new, len(self.kept)
        return known[:size]


def _forward(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    return solve_triangular(upper, right, trans="T", check_finite=False)


def _independent(square: np.ndarray, floors: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
    """Cholesky, skipping pivots under their floors: the rows taken and their upper factor."""
    factor = np.empty_like(square)
    taken: list[int] = []
    for index, floor in enumerate(floors):
        done = factor[: len(taken)]
        row = square[index] - done[:, index] @ done
        if row[index] > floor:
            factor[len(taken)] = row / row[index] ** 0.5
            taken.append(index)
            if len(taken) == most:
                break
    return taken, np.triu(factor[: len(taken), taken])


def downsized_pls(
    span: Span, targets: np.ndarray, components: int, *, kept_only: bool
) -> KernelExpansion:
    """PLS of all rows projected on the span, a block at a time, or of the kept rows alone."""
    dtype, size = span.factor.dtype, len(span.kept)
    parts = ((span.coordinates(block), block) for block in span.blocks)
    used = targets[span.kept] if kept_only else targets
    targets = (targets - used.mean(axis=0)).astype(dtype)
    shift = span.factor.mean(axis=1)  # near the mean, so that the sums below lose no precision
    total, covariance = np.zeros(size), np.zeros((size, size))
    cross = np.zeros((size, targets.shape[1]), dtype)
    for coordinates, which in [(span.factor, span.kept)] if kept_only else parts:
        shifted = coordinates - shift[:, np.newaxis]
        total += shifted.sum(axis=1)
        covariance += shifted @ shifted.T
        cross += shifted @ targets[which]
    mean = total / len(used)
    covariance -= np.outer(total, mean)
    rotations = primal_rotations(covariance.dot, cross, components)
    weights = solve_triangular(span.factor, rotations.astype(dtype), check_finite=False)
    offset = (-(shift + mean) @ rotations).astype(dtype)
    return KernelExpansion(span.gram.kernel, span.gram.rows[span.kept], weights, offset)
