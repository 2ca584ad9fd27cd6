"""Kernel partial least squares, in full and with downsized rank."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from braincad.estimators.base import Transformer, validate_weights
from braincad.estimators.linear import leading_eigenpair, pls_rotations
from braincad.estimators.predictors import (
    Chain,
    Kernel,
    KernelExpansion,
    Predictor,
    Scaling,
    squared_distances,
)

_MAX_CACHED_ROWS = 4096  # Past this, only the distances that are needed are computed.
_MEDIAN_ROWS = 200  # The median distance is estimated from this many rows.
_BLOCK_ROWS = 4096  # DRKPLS holds the coordinates of this many rows at once.
_BATCH_ROWS = 256  # This many candidates are tested between two updates of those coordinates.


@dataclass(eq=False, repr=False)
class KernelProjection(ClassNamePrefixFeaturesOutMixin, Transformer):
    """A reducer whose outputs are weighted sums of kernels on the training rows at `_support`.

    A subclass's `_solve(rows, targets, count)` gives the weights and offsets of `count` outputs.
    The reducers of one search share their distances, both in fitting and in being applied.
    """

    n_components: int = 2
    _: KW_ONLY
    kernel: str = "rbf"
    sigma: float = 1.0
    degree: int = 3

    _nested_parameter = "n_components"

    def fit(self, X: ArrayLike, y: ArrayLike, target_weight: ArrayLike | None = None) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training rows. They are not scaled, and stay in single precision if given so.
        y : array-like of shape (rows,) or (rows, targets)
            Class labels, which become indicator columns, or continuous targets.
        target_weight : array-like of shape (rows,), optional
            A factor on each row's targets, by which a rare class can count as much as a common one.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there are fewer than two rows, or a parameter is out of range.
        """
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.sigma, "sigma", Real, min_val=0, include_boundaries="neither")
        rows, targets = validate_data(
            self, X, y, dtype=self._dtype, multi_output=True, ensure_min_samples=2
        )
        if self._numeric:
            targets = targets - targets.mean()
        elif type_of_target(targets, raise_unknown=True) in ("binary", "multiclass"):
            targets = targets.reshape(-1, 1) == np.unique(targets)
        factors = validate_weights(target_weight, len(rows))[:, np.newaxis]
        targets = targets.reshape(len(rows), -1).astype(float) * factors

        # Centring leaves distances as they are, and keeps them accurate in single precision.
        self._origin = None
        if self.kernel == "rbf":
            self._origin = self._cached("origin", lambda: _mean_unless_centred(rows))
        if self._origin is not None:
            rows = rows - self._origin
        width = self.sigma * self._cached("median distance", lambda: _median_distance(rows))
        gamma = 1.0 if self.kernel == "linear" else 0.5 / width**2
        self.kernel_ = Kernel(self.kernel, gamma, self.degree)

        in_search = self._cache is not None
        self._shared_rows = rows if in_search and len(rows) <= _MAX_CACHED_ROWS else None
        weights, offset = self._solve(rows, targets, min(self.n_components, len(rows) - 1))
        # Outside a search the caller may yet change X, so the predictor gets a copy.
        basis = rows[self._support] if in_search else rows[self._support].copy()
        self.predictor_ = KernelExpansion(self.kernel_, basis, weights, offset)
        return self

    def export(self) -> Predictor:
        expansion = super().export()
        if self._origin is not None:
            return Chain((Scaling(self._origin, np.ones_like(self._origin)), expansion))
        if self._shared_rows is not None:
            pairwise = partial(self._pairwise, training=self._shared_rows)
            return _CachedExpansion(self.predictor_, pairwise, self._support)
        return expansion

    def _pairwise(self, rows: np.ndarray, training: np.ndarray) -> np.ndarray:
        """Compute `Kernel.pairwise`, only once in a search for each array of `rows`."""
        key = "pairwise", self.kernel, id(rows)
        # The array is kept too, so that no other comes to have its id.
        return self._cached(key, lambda: (self.kernel_.pairwise(rows, training), rows))[0]

    @property
    def _support(self) -> np.ndarray | slice:
        return slice(None)

    @property
    def _n_features_out(self) -> int:
        return len(self.predictor_.offset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass(frozen=True, eq=False)
class _CachedExpansion(Predictor):
    """An expansion on the training rows at `support`, which looks up its distances to them."""

    expansion: KernelExpansion
    pairwise: Callable[[np.ndarray], np.ndarray]
    support: np.ndarray | slice

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = self.expansion.kernel.from_pairwise(self.pairwise(rows)[:, self.support])
        return values @ self.expansion.weights + self.expansion.offset


def _median_distance(rows: np.ndarray) -> float:
    """Estimate the median distance between distinct rows, from some that are evenly spaced."""
    some = rows[:: -(-len(rows) // _MEDIAN_ROWS)]
    squares = squared_distances(some, some)[np.triu_indices(len(some), 1)]
    squares = squares[squares > 1e-5 * squares.mean()]
    return float(np.median(squares)) ** 0.5 if len(squares) else 1.0


def _mean_unless_centred(rows: np.ndarray) -> np.ndarray | None:
    """Return the mean row, or None if it is so near 0 that subtracting it would only cost time."""
    mean = rows.mean(axis=0)
    return mean if np.abs(mean).max() > 1e-3 * max(rows.max(), -rows.min()) else None


class KernelPLS(KernelProjection):
    """Directions in a kernel's feature space that covary most with the targets.

    This is the kernel NIPALS of Rosipal and Trejo, as the DR-KPLS paper restates it. Scores keep
    the scale of a unit direction, so with a linear kernel they are those of
    ``PLSRegression(scale=False)`` up to sign. It holds a rows-by-rows matrix: past some 10,000
    rows, use `DRKPLS`.

    Parameters
    ----------
    n_components : int, default 2
        The number of scores. Fewer come out if the rows can explain no more of the targets.
    kernel : {"rbf", "polynomial", "linear"}, default "rbf"
        These are ``exp(-g |x - y|^2)``, ``(1 + g x.y)^degree``, and ``x.y``.
    sigma : float, default 1.0
        The kernel's width, in median distances between rows: g = 1 / (2 (sigma median)^2).
    degree : int, default 3
        The degree of the polynomial kernel.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with g as its `gamma`.
    """

    def _solve(
        self, rows: np.ndarray, targets: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        gram = self.kernel_.from_pairwise(self._pairwise(rows, rows))
        means = gram.mean(axis=1)
        gram -= means  # The other side is centred after each product.

        def multiply(vectors: np.ndarray) -> np.ndarray:
            product = (gram @ vectors.astype(gram.dtype)).astype(float)
            return product - product.mean(axis=0)

        residual = targets - targets.mean(axis=0)
        image = multiply(residual)  # This stays the centred K times the deflated targets.
        rounding = 10 * np.finfo(gram.dtype).eps * np.linalg.norm(image)
        # The units are the scores at unit length, and their duals are scaled alike.
        duals, units, unit_duals = np.zeros((3, count, len(gram)))
        for index in range(count):
            strength, mixture = leading_eigenpair(residual.T @ image)
            if strength**2 <= rounding * np.linalg.norm(residual):
                duals = duals[: max(index, 1)]
                break
            # Removing the earlier scores is the deflation (I - tt')K(I - tt').
            score = image @ mixture / strength
            overlap = units @ score
            score -= overlap @ units
            duals[index] = residual @ mixture / strength - overlap @ unit_duals
            units[index] = score / np.linalg.norm(score)
            unit_duals[index] = duals[index] / np.linalg.norm(score)
            explained = units[index] @ residual
            residual -= np.outer(units[index], explained)
            image -= np.outer(multiply(units[index]), explained)
        # Duals sum to zero, so centring a new row's kernel with the training means is an offset.
        weights = (duals.T - duals.mean(axis=1)).astype(gram.dtype)
        return weights, -means @ weights


@dataclass(eq=False, repr=False, kw_only=True)
class DRKPLS(KernelProjection):
    """Kernel PLS in the span of the rows that add something new to the kernel's feature space.

    The paper keeps a row if it raises the rank of the kernel matrix, which under an RBF kernel
    every distinct row does. We keep it if it lies further than `tol` from the span of those kept,
    and by default still learn from the others. No rows-by-rows matrix is formed.

    Parameters
    ----------
    n_components : int, default 2
        The number of scores. Fewer come out if the rows can explain no more of the targets.
    kernel : {"rbf", "polynomial", "linear"}, default "rbf"
        These are ``exp(-g |x - y|^2)``, ``(1 + g x.y)^degree``, and ``x.y``.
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

    tol: float = 0.01
    max_kept: int = 2000
    fit_on: str = "all"
    shuffle: bool = True
    random_state: int | np.random.RandomState | np.random.Generator | None = 0

    def _solve(
        self, rows: np.ndarray, targets: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        check_scalar(self.tol, "tol", Real, min_val=0, max_val=1, include_boundaries="left")
        check_scalar(self.max_kept, "max_kept", Integral, min_val=1)
        if self.fit_on not in ("all", "kept"):
            raise ValueError(f"fit_on must be all or kept, not {self.fit_on!r}")
        order = self._visiting_order(len(rows))

        def reorder() -> tuple[np.ndarray, np.ndarray | None]:
            if self._shared_rows is None:
                return rows[order], None
            return rows[order], self._pairwise(rows, rows)[np.ix_(order, order)]

        reordered = self._cached(("reordered", self.kernel, order.tobytes()), reorder)
        span = _Span(self.kernel_, *reordered, tol=self.tol, max_kept=self.max_kept)
        self.support_ = order[span.kept]
        self.share_kept_ = len(span.kept) / len(rows)
        self.details_ = {"kept": len(span.kept), "rows": len(rows)}
        return _pls_in_span(span, targets[order], count, kept_only=self.fit_on == "kept")

    @property
    def _support(self) -> np.ndarray:
        return self.support_

    def _visiting_order(self, n_rows: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(n_rows)
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state.permutation(n_rows)
        return check_random_state(self.random_state).permutation(n_rows)


class _Span:
    """An incremental Cholesky factorisation that visits the rows in their order.

    It keeps a row whose squared distance from the span of those kept exceeds `tol` of its squared
    length. That is the rank test of the DR-KPLS paper as `tol` nears 0.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: np.ndarray,
        pairwise: np.ndarray | None,
        tol: float,
        max_kept: int,
    ) -> None:
        count, dtype = len(rows), rows.dtype
        self.kernel, self.rows = kernel, rows
        self.pairwise = pairwise  # This is `kernel.pairwise(rows, rows)`, if it is at hand.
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

    def _gram(self, some: np.ndarray, others: np.ndarray | slice) -> np.ndarray:
        if self.pairwise is None:
            return self.kernel(self.rows[some], self.rows[others])
        return self.kernel.from_pairwise(self.pairwise[some][:, others])

    def _squared_lengths(self, block: slice) -> np.ndarray:
        rows = self.rows[block]
        if self.kernel.name == "rbf":
            return np.ones(len(rows), rows.dtype)
        return self.kernel.from_pairwise(np.einsum("ij,ij->i", rows, rows))

    def _project(self, block: slice) -> np.ndarray:
        return _solve_transposed(self.factor, self._gram(self.kept, block))

    def _visit(self, block: slice) -> np.ndarray:
        """Keep the rows of a block that extend the span, and return the block's coordinates."""
        lengths = self._squared_lengths(block)
        known = np.empty((self._capacity, len(lengths)), lengths.dtype)
        size = len(self.kept)
        known[:size] = self._project(block)
        # This is by how much each squared distance from the span exceeds the tolerance.
        excess = lengths * (1 - self._tol) - np.einsum("ij,ij->j", known[:size], known[:size])
        while size < self._capacity and (excess > 0).any():
            batch = np.flatnonzero(excess > 0)[:_BATCH_ROWS]
            excess[batch] = 0  # A distance only shrinks, so no row needs a second visit.
            old, rows = known[:size, batch], batch + block.start
            unexplained = self._gram(rows, rows) - old.T @ old
            taken, corner = _partial_cholesky(
                unexplained, self._tol * lengths[batch], self._capacity - size
            )
            old = old[:, taken]
            new = _solve_transposed(corner, self._gram(rows[taken], block) - old.T @ known[:size])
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
