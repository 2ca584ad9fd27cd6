"""Partial least squares, in two forms that never deflate the large matrix.

Both give the scores of NIPALS. Each latent direction is the leading eigenvector of a
targets-by-targets matrix, so nothing iterates, and the first k components are the k-component fit.
They stop early once the rows explain no more of the targets.
"""

from collections.abc import Callable

import numpy as np

from braincad.predictors.kernels import Kernel, KernelExpansion


def primal_rotations(
    covary: Callable[[np.ndarray], np.ndarray], cross: np.ndarray, components: int
) -> np.ndarray:
    """R, shaped (features, components), such that centred rows X have the scores X R.

    `cross` is X'Y, and `covary(v)` gives X'X v (Dayal and MacGregor's kernel algorithm).
    """
    rotations, loadings = np.zeros((2, components, len(cross)))
    floor, cross = 100 * np.finfo(cross.dtype).eps * np.linalg.norm(cross), cross.astype(float)
    for index in range(components):
        strength, mixture = _leading(cross.T @ cross)
        if strength <= floor:
            return rotations[: max(index, 1)].T
        direction = cross @ mixture / strength
        rotation = direction - (loadings @ direction) @ rotations
        covariance = covary(rotation)
        rotations[index], loadings[index] = rotation, covariance / (rotation @ covariance)
        cross -= np.outer(loadings[index], rotation @ cross)
    return rotations.T


def kernel_pls(
    kernel: Kernel, rows: np.ndarray, gram: np.ndarray, targets: np.ndarray, components: int
) -> KernelExpansion:
    """Kernel PLS on `gram`, the uncentred kernel matrix of `rows`, which it overwrites."""
    means = gram.mean(axis=1)
    gram -= means  # the other side is centred after each product

    def multiply(vectors: np.ndarray) -> np.ndarray:
        product = (gram @ vectors.astype(gram.dtype)).astype(float)
        return product - product.mean(axis=0)

    residual = targets - targets.mean(axis=0)
    image = multiply(residual)  # kept equal to the centred K times the deflated targets
    rounding = 10 * np.finfo(gram.dtype).eps * np.linalg.norm(image)
    duals, units, unit_duals = np.zeros((3, components, len(rows)))  # units: scores of length 1
    for index in range(components):
        strength, mixture = _leading(residual.T @ image)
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
    return KernelExpansion(kernel, rows, weights, -means @ weights)


def _leading(square: np.ndarray) -> tuple[float, np.ndarray]:
    """The root of the largest eigenvalue, and its eigenvector with a reproducible sign."""
    values, vectors = np.linalg.eigh(square)
    vector = vectors[:, -1]
    first_large = np.argmax(np.abs(vector) > 0.5 * np.abs(vector).max())
    return float(np.sqrt(max(values[-1], 0))), vector * np.sign(vector[first_large])
