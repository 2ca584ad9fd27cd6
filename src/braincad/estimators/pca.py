"""Principal component analysis: exact for a small problem, and else by subspace iteration.

At the sizes of a fold this takes half to three quarters of the time of scikit-learn's randomised
solver, which would add a tenth to the fit of ``dwt+pca+svm``.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from braincad.estimators.base import FLOATS, FitCache, NestedGridMixin, Transformer, cached
from braincad.estimators.predictors import Affine

_MAX_EXACT_SIZE = 600  # Up to this many rows or features, a full eigendecomposition is quicker.
# With these, subspace iteration keeps over 99.5% of the variance that exact axes would.
_OVERSAMPLES, _ITERATIONS = 20, 3
_SHARED_COMPONENTS = 50  # One decomposition of this size serves most reducers that start from PCA.


class PCA(NestedGridMixin, Transformer):
    """Project centred rows on their leading principal axes, up to `n_components` of them."""

    def __init__(self, n_components: int = 20) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        axes = principal_axes(validate_data(self, X, dtype=FLOATS), self.n_components)
        self.predictor_ = Affine.projection(np.ascontiguousarray(axes))
        return self


def principal_components(
    rows: np.ndarray, count: int = _SHARED_COMPONENTS, cache: FitCache | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the leading axes of centred rows, shaped (features, axes), and the scores on them."""
    size = max(count, _SHARED_COMPONENTS)

    def decompose() -> tuple[np.ndarray, np.ndarray]:
        axes = principal_axes(rows, size)
        return axes, (rows @ axes).astype(float)

    axes, scores = cached(cache, ("principal components", size), decompose)
    return axes[:, :count], scores[:, :count]


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Find up to `count` unit axes of centred rows, shaped (features, axes), by falling variance.

    Axes along which the rows do not vary are left out.
    """
    size = count + _OVERSAMPLES
    if min(rows.shape) > max(_MAX_EXACT_SIZE, 2 * size):
        basis = np.random.default_rng(0).standard_normal((rows.shape[1], size), np.float32)
        for _ in range(_ITERATIONS):
            # In double precision, since squaring spreads the eigenvalues beyond single's range.
            spanned = ((rows @ basis).T @ rows).astype(float)
            basis = _exact_axes(spanned, len(spanned), floor=1e-13).astype(rows.dtype)
        axes = basis @ _exact_axes(rows @ basis, count)
    else:
        axes = _exact_axes(rows, count)
    # An axis's sign is arbitrary, so fix it, or it could differ between machines.
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def _exact_axes(rows: np.ndarray, count: int, floor: float = 1e-6) -> np.ndarray:
    """Decompose the smaller of the two Gram matrices, down to `floor` of the largest variance."""
    wide = rows.shape[1] > len(rows)
    variances, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    rank = np.clip(np.count_nonzero(variances > floor * variances[-1]), 1, count)
    axes = np.ascontiguousarray(axes[:, : -rank - 1 : -1])
    if wide:
        axes = rows.T @ axes
        axes /= np.linalg.norm(axes, axis=0).clip(1e-30)
    return axes
