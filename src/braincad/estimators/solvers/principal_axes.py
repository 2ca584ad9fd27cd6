"""The leading principal axes: exactly for a small problem, else by subspace iteration."""

import numpy as np

_EXACT = 600  # rows or features up to which a full eigendecomposition is the quicker
_SPARE, _ITERATIONS = 20, 3  # these keep over 99.5% of the variance that exact axes would


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` unit axes of centred `rows`, shaped (features, axes), by falling variance.

    Axes along which the rows do not vary are left out.
    """
    if min(rows.shape) > max(_EXACT, 2 * (count + _SPARE)):
        basis = np.random.default_rng(0).standard_normal(
            (rows.shape[1], count + _SPARE), np.float32
        )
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
    """From the smaller of the two Gram matrices, down to `floor` times the largest variance."""
    wide = rows.shape[1] > len(rows)
    variances, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    rank = np.clip(np.count_nonzero(variances > floor * variances[-1]), 1, count)
    axes = np.ascontiguousarray(axes[:, : -rank - 1 : -1])
    if wide:
        axes = rows.T @ axes
        axes /= np.linalg.norm(axes, axis=0).clip(1e-30)
    return axes
