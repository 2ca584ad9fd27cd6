"""Downsized-rank kernel partial least squares."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.utils import check_random_state, check_scalar

from braincad.estimators.base import FitCache, cached
from braincad.estimators.kernel_projection import Distances, KernelProjection, target_columns
from braincad.estimators.pls import pls_rotations
from braincad.estimators.predictors import Kernel

_BLOCK_ROWS = 4096  # The coordinates of this many rows are in memory at once.
_BATCH_ROWS = 256  # This many candidates are tested between two updates of those coordinates.


class DRKPLS(KernelProjection):
    """Kernel PLS in the span of the rows that add something new to the kernel's feature space.

    The paper keeps a row if it raises the rank of the kernel matrix, which under an RBF kernel
    every distinct row does. We keep it if it lies further than `tol` from the span of those kept,
    and by default still learn from the others. No rows-by-rows matrix is formed, unless `fit` is
    given a cache.

    Parameters
    ----------
    n_components : int, default 2
        The number of scores. Fewer come out if the rows can explain no more of the targets.
    kernel : {"rbf", "polynomial", "linear"}, default "rbf"
        These are exp(-g |x - y|^2), (1 + g x.y)^degree, and x.y.
    sigma : float, default 1.0
        The kernel's width, in median distances between rows: g = 1 / (2 (sigma median)^2).
    degree : int, default 3
        The degree of the polynomial kernel.
    tol : float, default 0.01
        The share of a row's squared length in feature space that must lie outside the span. Higher
        keeps fewer rows, as does a wider kernel. 0 is the paper's rank test.
    max_kept : int, default 2000
        The most rows that are kept. Memory beyond a copy of X grows with its square.
    fit_on : {"all", "kept"}, default "all"
        Whether to project every row on the span, or to discard the others as the paper does.
    shuffle : bool, default True
        Whether rows are visited in random order, so that sorted input biases nothing.
    random_state : int, RandomState, Generator or None, default 0
        The source of that order.

    Attributes
    ----------
    support_ : ndarray of shape (kept,)
        The indices of the rows that are kept, in the order of their visit.
    share_kept_ : float
        Their share of all rows. Of two settings that score alike, tuning takes the smaller.
    kernel_ : Kernel
        The kernel, with g as its `gamma`.
    details_ : dict
        The numbers of rows, ``kept`` and in all, for a report.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: str = "rbf",
        sigma: float = 1.0,
        degree: int = 3,
        tol: float = 0.01,
        max_kept: int = 2000,
        fit_on: str = "all",
        shuffle: bool = True,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        super().__init__(n_components, kernel=kernel, sigma=sigma, degree=degree)
        self.tol = tol
        self.max_kept = max_kept
        self.fit_on = fit_on
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        target_weight: ArrayLike | None = None,
        cache: FitCache | None = None,
    ) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training rows. They are not scaled, and stay in single precision if given so.
        y : array-like of shape (rows,) or (rows, targets)
            Class labels, which become indicator columns, or continuous targets.
        target_weight : array-like of shape (rows,), optional
            A factor on each row's targets, by which a rare class can count as much as a common one.
        cache : dict, optional
            Where to keep distances, so that fits with other parameters on the same `X` reuse them.
            The fitted estimator keeps adding to it, so give one only during a search.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there are fewer than two rows, or a parameter is out of range.
        """
        check_scalar(self.tol, "tol", Real, min_val=0, max_val=1, include_boundaries="left")
        check_scalar(self.max_kept, "max_kept", Integral, min_val=1)
        if self.fit_on not in ("all", "kept"):
            raise ValueError(f"fit_on must be all or kept, not {self.fit_on!r}")
        distances, targets = self._prepare(X, y, cache)
        order = self._visiting_order(len(targets))
        span = _Span(_LazyGram.of(distances, order), tol=self.tol, max_kept=self.max_kept)
        weights, offset = _pls_in_span(
            span,
            target_columns(targets, target_weight)[order],
            min(self.n_components, len(order) - 1),
            kept_only=self.fit_on == "kept",
        )
        self.support_ = order[span.kept]
        self.share_kept_ = len(span.kept) / len(order)
        self.details_ = {"kept": len(span.kept), "rows": len(order)}
        self._set_expansion(distances, weights, offset, self.support_)
        return self

    def _visiting_order(self, n_rows: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(n_rows)
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state.permutation(n_rows)
        return check_random_state(self.random_state).permutation(n_rows)


@dataclass(frozen=True, eq=False)
class _LazyGram:
    """A kernel matrix whose parts are computed when asked for."""

    kernel: Kernel
    rows: np.ndarray
    pairwise: np.ndarray | None  # This is `kernel.pairwise(rows, rows)`, if it is at hand.

    @classmethod
    def of(cls, distances: Distances, order: np.ndarray) -> Self:
        """Make the matrix of the training rows in the given order."""
        kernel, rows, cache = distances.kernel, distances.rows, distances.cache

        def reorder() -> tuple[np.ndarray, np.ndarray | None]:
            pairwise = distances.to(rows)[np.ix_(order, order)] if distances.are_kept else None
            return rows[order], pairwise

        return cls(kernel, *cached(cache, ("reordered", kernel.name, order.tobytes()), reorder))

    def __call__(self, some: np.ndarray, others: np.ndarray | slice) -> np.ndarray:
        if self.pairwise is None:
            return self.kernel(self.rows[some], self.rows[others])
        return self.kernel.from_pairwise(self.pairwise[some][:, others])

    def diagonal(self, block: slice) -> np.ndarray:
        """Compute the squared lengths of a block's rows in feature space."""
        rows = self.rows[block]
        if self.kernel.name == "rbf":
            return np.ones(len(rows), rows.dtype)
        return self.kernel.from_pairwise(np.einsum("ij,ij->i", rows, rows))


class _Span:
    """An incremental Cholesky factorisation that visits the rows in their order.

    It keeps a row whose squared distance from the span of those kept exceeds `tol` of its squared
    length. That is the rank test of the DR-KPLS paper as `tol` nears 0.
    """

    def __init__(self, gram: _LazyGram, *, tol: float, max_kept: int) -> None:
        count, dtype = len(gram.rows), gram.rows.dtype
        self.gram = gram
        self.kept = np.empty(0, int)
        self.factor = np.empty((0, 0), dtype)  # The kept rows' coordinates, upper triangular.
        self.blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS)]
        self._tol = max(tol, float(np.finfo(dtype).eps) ** 0.5)  # Less would keep rounding errors.
        self._capacity = min(max_kept, count)
        for block in self.blocks:
            if len(self.kept) < self._capacity:
                self._latest = block, self._visit(block)

    def coordinates(self, block: slice) -> np.ndarray:
        """Project a block on an orthonormal basis of the span, shaped (kept, rows)."""
        latest, known = self._latest
        return known if block == latest else self._project(block)

    def _project(self, block: slice) -> np.ndarray:
        return _solve_transposed(self.factor, self.gram(self.kept, block))

    def _visit(self, block: slice) -> np.ndarray:
        """Keep the rows of a block that extend the span, and return the block's coordinates."""
        lengths = self.gram.diagonal(block)
        known = np.empty((self._capacity, len(lengths)), lengths.dtype)
        size = len(self.kept)
        known[:size] = self._project(block)
        # This is by how much each squared distance from the span exceeds the tolerance.
        excess = lengths * (1 - self._tol) - np.einsum("ij,ij->j", known[:size], known[:size])
        while size < self._capacity and (excess > 0).any():
            batch = np.flatnonzero(excess > 0)[:_BATCH_ROWS]
            excess[batch] = 0  # A distance only shrinks, so no row needs a second visit.
            old, rows = known[:size, batch], batch + block.start
            unexplained = self.gram(rows, rows) - old.T @ old
            taken, corner = _partial_cholesky(
                unexplained, self._tol * lengths[batch], self._capacity - size
            )
            old = old[:, taken]
            new = _solve_transposed(corner, self.gram(rows[taken], block) - old.T @ known[:size])
            excess -= np.einsum("ij,ij->j", new, new)
            self.factor = np.block([[self.factor, old], [np.zeros_like(old.T), corner]])
            self.kept = np.concatenate([self.kept, rows[taken]])
            known[size : len(self.kept)], size = new, len(self.kept)
        return known[:size]


def _solve_transposed(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    return solve_triangular(upper, right, trans="T", check_finite=False)


def _partial_cholesky(
    square: np.ndarray, floors: np.ndarray, limit: int
) -> tuple[list[int], np.ndarray]:
    """Factorise, skipping pivots under their floors. Return the rows taken and their factor."""
    factor = np.empty_like(square)
    taken: list[int] = []
    for index, floor in enumerate(floors):
        done = factor[: len(taken)]
        row = square[index] - done[:, index] @ done
        if row[index] > floor:
            factor[len(taken)] = row / row[index] ** 0.5
            taken.append(index)
            if len(taken) == limit:
                break
    return taken, np.triu(factor[: len(taken), taken])


def _pls_in_span(
    span: _Span, targets: np.ndarray, components: int, *, kept_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit PLS to the rows' projections on the span. Return the kept rows' weights, and offsets."""
    dtype, size = span.factor.dtype, len(span.kept)
    parts = ((span.coordinates(block), block) for block in span.blocks)
    used = targets[span.kept] if kept_only else targets
    targets = (targets - used.mean(axis=0)).astype(dtype)
    shift = span.factor.mean(axis=1)  # It is near the mean, so the sums below lose no precision.
    total, covariance = np.zeros(size), np.zeros((size, size))
    cross = np.zeros((size, targets.shape[1]), dtype)
    for coordinates, which in [(span.factor, span.kept)] if kept_only else parts:
        shifted = coordinates - shift[:, np.newaxis]
        total += shifted.sum(axis=1)
        covariance += shifted @ shifted.T
        cross += shifted @ targets[which]
    mean = total / len(used)
    covariance -= np.outer(total, mean)
    rotations = pls_rotations(covariance.dot, cross, components)
    weights = solve_triangular(span.factor, rotations.astype(dtype), check_finite=False)
    offset = (-(shift + mean) @ rotations).astype(dtype)
    return weights, offset
