"""ComBat, which removes each site's shift and scale from every feature.

The model is that of Johnson, Li and Rabinovic (2007), doi:10.1093/biostatistics/kxj037, with
parametric priors and no covariates. It is applied with NumPy alone, as a saved model must be.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_TOLERANCE, _MAX_ITERATIONS = 1e-6, 200
_MIN_ROWS = 2  # A site with fewer has no variance.


@dataclass(frozen=True, eq=False)
class ComBat:
    """A gain and an offset for each site and feature. It never sees a label."""

    sites: tuple[str, ...]
    gains: np.ndarray  # (sites, features)
    offsets: np.ndarray  # (sites, features)

    @classmethod
    def fit(cls, rows: np.ndarray, sites: np.ndarray) -> Self:
        """Learn from `rows`, shaped (rows, features), and the name of each one's site.

        A blank name is no site. Features that do not vary within sites are only shifted.
        """
        names, counts = np.unique(sites[sites != ""], return_counts=True)
        names, counts = names[counts >= _MIN_ROWS], counts[counts >= _MIN_ROWS]
        means, variances = np.zeros((2, len(names), rows.shape[1]))
        for index, name in enumerate(names):
            own = rows[sites == name]
            means[index], variances[index] = own.mean(0, float), own.var(0, float)
        shares = counts / max(counts.sum(), 1)
        centre, scale = shares @ means, np.sqrt(shares @ variances)

        varying = scale > 1e-6 * np.abs(centre)
        shifts, gains = means - centre, np.ones_like(means)
        for index, count in enumerate(counts if varying.any() else ()):
            shift, variance = _shrink(
                shifts[index, varying] / scale[varying],
                variances[index, varying] / scale[varying] ** 2,
                count,
            )
            shifts[index, varying] = shift * scale[varying]
            gains[index, varying] = np.where(variance > 0, variance, 1) ** -0.5
        offsets = centre - gains * (centre + shifts)
        return cls(tuple(names.tolist()), gains.astype(np.float32), offsets.astype(np.float32))

    def transform(self, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Harmonise `rows`, keeping their type. Those of a site that `fit` lacked are unchanged."""
        harmonised = rows.copy()
        for name, gain, offset in zip(self.sites, self.gains, self.offsets, strict=True):
            adjusted = rows[sites == name] * gain + offset
            if rows.dtype.kind in "iu":
                limits = np.iinfo(rows.dtype)
                adjusted = adjusted.round().clip(limits.min, limits.max)
            harmonised[sites == name] = adjusted
        return harmonised


def _shrink(means: np.ndarray, variances: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Shrink one site's standardised means and variances towards those of all its features.

    The priors are normal and inverse gamma, fitted by their moments (empirical Bayes).
    """
    unbiased = variances * count / (count - 1)
    if len(means) < 2 or not (np.ptp(means) and np.ptp(unbiased)):
        return means, unbiased
    prior_mean, prior_variance = means.mean(), means.var(ddof=1)
    ratio = unbiased.mean() ** 2 / unbiased.var(ddof=1)
    shape, scale = ratio + 2, unbiased.mean() * (ratio + 1)

    variance = unbiased
    for _ in range(_MAX_ITERATIONS):
        weight = count * prior_variance / (count * prior_variance + variance)
        mean = weight * means + (1 - weight) * prior_mean
        squares = count * (variances + (means - mean) ** 2)
        previous, variance = variance, (squares / 2 + scale) / (count / 2 + shape - 1)
        if np.allclose(variance, previous, rtol=_TOLERANCE, atol=0):
            break
    return mean, variance
