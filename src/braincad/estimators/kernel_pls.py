"""Kernel partial least squares."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from braincad.estimators.base import FitCache
from braincad.estimators.kernel_projection import KernelProjection, target_columns
from braincad.estimators.pls import leading_eigenpair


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
        These are exp(-g |x - y|^2), (1 + g x.y)^degree, and x.y.
    sigma : float, default 1.0
        The kernel's width, in median distances between rows: g = 1 / (2 (sigma median)^2).
    degree : int, default 3
        The degree of the polynomial kernel.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with g as its `gamma`.
    """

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
        distances, targets = self._prepare(X, y, cache)
        columns = target_columns(targets, target_weight)
        count = min(self.n_components, len(columns) - 1)
        self._set_expansion(distances, *_kernel_nipals(distances.gram(), columns, count))
        return self


def _kernel_nipals(
    gram: np.ndarray, targets: np.ndarray, components: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the weights and offsets of the scores. The uncentred kernel matrix is overwritten."""
    means = gram.mean(axis=1)
    gram -= means  # The other side is centred after each product.

    def multiply(vectors: np.ndarray) -> np.ndarray:
        product = (gram @ vectors.astype(gram.dtype)).astype(float)
        return product - product.mean(axis=0)

    residual = targets - targets.mean(axis=0)
    image = multiply(residual)  # This stays the centred K times the deflated targets.
    rounding = 10 * np.finfo(gram.dtype).eps * np.linalg.norm(image)
    # The units are the scores at unit length, and their duals are scaled alike.
    duals, units, unit_duals = np.zeros((3, components, len(gram)))
    for index in range(components):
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
