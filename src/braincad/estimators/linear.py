"""Linear transformers: standardisation, principal components and partial least squares."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from braincad.estimators.base import Supervised, Transformer, Unsupervised
from braincad.estimators.predictors import Affine, Chain, Scaling

# This share of the mean standard deviation is added to each pixel's, so that the noise in an
# image's empty corners is not magnified.
_PIXEL_FLOOR = 0.02
_MAX_EXACT_SIZE = 600  # Up to this many rows or features, a full eigendecomposition is quicker.
# With these, subspace iteration keeps over 99.5% of the variance that exact axes would.
_OVERSAMPLES, _ITERATIONS = 20, 3


@dataclass(eq=False, repr=False)
class Standardiser(Unsupervised):
    """Give each feature a mean of 0 and a standard deviation of 1, in single precision.

    If a row is a stack of images, `layout` is its (images, rows, columns), and pixels that hardly
    vary are scaled up less.
    """

    layout: tuple[int, ...] | None = None

    _dtype = "numeric"  # Small integers are not copied as floats.

    def _learn(self, rows: np.ndarray) -> Scaling:
        centre = rows.mean(axis=0, dtype=float).astype(np.float32)
        centred = rows - centre
        scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(rows))
        if self.layout:
            scale += _PIXEL_FLOOR * scale.mean()
        scale[scale <= 1e-6 * np.abs(centre)] = 1  # These are constant, but for rounding.
        return Scaling(centre, scale)


class Identity(Unsupervised):
    """Leave the features as they are."""

    def _learn(self, rows: np.ndarray) -> Chain:
        return Chain()


@dataclass(eq=False, repr=False)
class PCA(Unsupervised):
    """Project centred rows on their leading principal axes, up to `n_components` of them."""

    n_components: int = 20

    _nested_parameter = "n_components"

    def _learn(self, rows: np.ndarray) -> Affine:
        return Affine.projection(np.ascontiguousarray(principal_axes(rows, self.n_components)))


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Find up to `count` unit axes of centred rows, shaped (features, axes), by falling variance.

    A large problem is solved by subspace iteration, in less time than scikit-learn's solvers take.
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


@dataclass(eq=False, repr=False)
class PLS(Supervised, Transformer):
    """Project centred rows on the directions that covary most with the class indicators.

    The scores are those of scikit-learn's ``PLSRegression(scale=False)``, up to sign.
    """

    n_components: int = 2

    _nested_parameter = "n_components"

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Affine:
        rotations = pls_rotations(
            lambda vector: (rows @ vector.astype(rows.dtype)) @ rows,
            rows.T @ self._target_columns(labels, weights).astype(rows.dtype),
            min(self.n_components, len(rows) - 1, rows.shape[1]),
        )
        return Affine.projection(rotations)


def pls_rotations(
    times_scatter: Callable[[np.ndarray], np.ndarray], cross: np.ndarray, components: int
) -> np.ndarray:
    """Find R, shaped (features, components), such that centred rows X have the scores X R.

    `cross` is X'Y, and `times_scatter(v)` gives X'X v. This is Dayal and MacGregor's kernel
    algorithm, which gives the scores of NIPALS with no iteration and no deflation of X. It stops
    early once the rows explain no more of the targets.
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
