"""The leading principal axes, exactly, from the smaller of the two Gram matrices."""

import numpy as np
import scipy.linalg


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` unit axes of centred `rows`, shaped (features, axes), by falling variance.

    Axes along which the rows do not vary are left out.
    """
    wide = rows.shape[1] > len(rows)
    gram = rows @ rows.T if wide else rows.T @ rows
    first = max(0, len(gram) - count)
    variances, axes = scipy.linalg.eigh(
        gram.T, subset_by_index=(first, len(gram) - 1), overwrite_a=True, check_finite=False
    )
    rank = max(1, np.count_nonzero(variances > 1e-6 * variances[-1]))
    axes = axes[:, : -rank - 1 : -1]
    if wide:
        axes = rows.T @ axes
        axes /= np.linalg.norm(axes, axis=0).clip(1e-30)
    # An axis's sign is arbitrary, so fix it, or it could differ between machines.
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(rank)])
