"""Partial least squares, without deflating the large matrix.

This gives the scores of NIPALS. Each latent direction is the leading eigenvector of a
targets-by-targets matrix, so nothing iterates, and the first k components are the k-component fit.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from braincad.estimators.base import (
    NestedGridMixin,
    Transformer,
    validate_labelled,
    weighted_indicators,
)
from braincad.estimators.predictors import Affine


class PLS(NestedGridMixin, Transformer):
    """Project centred rows on the directions that covary most with the class indicators.

    The scores are those of scikit-learn's ``PLSRegression(scale=False)``, up to sign.
    """

    def __init__(self, n_components: int = 2) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: ArrayLike, target_weight: ArrayLike | None = None) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, target_weight)
        rotations = pls_rotations(
            lambda vector: (rows @ vector.astype(rows.dtype)) @ rows,
            rows.T @ weighted_indicators(labels, weights).astype(rows.dtype),
            min(self.n_components, len(rows) - 1, rows.shape[1]),
        )
        self.predictor_ = Affine.projection(rotations)
        return self


def pls_rotations(
    times_scatter: Callable[[np.ndarray], np.ndarray], cross: np.ndarray, components: int
) -> np.ndarray:
    """Find R, shaped (features, components), such that centred rows X have the scores X R.

    `cross` is X'Y, and `times_scatter(v)` gives X'X v. This is Dayal and MacGregor's kernel
    algorithm. It stops early once the rows explain no more of the targets.
    """
    rotations, loadings = np.zeros((2, components, len(cross)))
    floor, cross = 100 * np.finfo(cross.dtype).eps * np.linalg.norm(cross), cross.astype(float)
    for index in range(components):
        strength, mixture = leading_eigenpair(cross.T @ cross)
        if strength <= floor:
            return rotations[: max(index, 1)].T
        direction = cross @ mixture / strength
        rotation = direction - (loadings @ direction) @ rotations
        covariance = times_scatter(rotation)
        rotations[index], loadings[index] = rotation, covariance / (rotation @ covariance)
        cross -= np.outer(loadings[index], rotation @ cross)
    return rotations.T


def leading_eigenpair(square: np.ndarray) -> tuple[float, np.ndarray]:
    """Find the root of the largest eigenvalue, and its eigenvector with a reproducible sign."""
    values, vectors = np.linalg.eigh(square)
    vector = vectors[:, -1]
    first_large = np.argmax(np.abs(vector) > 0.5 * np.abs(vector).max())
    return float(np.sqrt(max(values[-1], 0))), vector * np.sign(vector[first_large])
