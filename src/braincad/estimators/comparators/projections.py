"""Comparators that project centred rows: linear, kernel and multilinear."""

import warnings
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from braincad.errors import InputError
from braincad.estimators.base import (
    FLOATS,
    FitCache,
    NestedGridMixin,
    Transformer,
    cached,
    validate_labelled,
    weighted_indicators,
)
from braincad.estimators.kernel_projection import KernelProjection
from braincad.estimators.pca import principal_axes, principal_components
from braincad.estimators.predictors import Affine, Bilinear

_SWEEPS = 2  # Multilinear PCA has all but converged by then, and LDA need never converge.


class LDA(Transformer):
    """Fisher's linear discriminants of the first `n_principal` principal components.

    Unlike scikit-learn's, it weighs the rows in both scatter matrices.
    """

    def __init__(self, n_components: int = 100, *, n_principal: int = 20) -> None:
        self.n_components = n_components
        self.n_principal = n_principal

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        cache: FitCache | None = None,
    ) -> Self:
        rows, labels, weights = validate_labelled(self, X, y, sample_weight)
        n_classes = len(self.classes_)
        max_rank = max(1, len(rows) - n_classes)  # Past it, the classes have no scatter.
        axes, scores = principal_components(rows, min(self.n_principal, max_rank), cache)
        directions = _discriminants(scores[:, np.newaxis], weighted_indicators(labels, weights))
        count = min(self.n_components, n_classes - 1)
        self.predictor_ = Affine.projection(axes @ directions[:, :count])
        return self


class ICA(Transformer):
    """Independent components, by scikit-learn's FastICA on whitened principal components."""

    def __init__(self, n_components: int = 10, *, random_state: int = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None, cache: FitCache | None = None) -> Self:
        rows = validate_data(self, X, dtype=FLOATS)
        axes, scores = principal_components(rows, self.n_components, cache)
        spread = scores.std(axis=0)
        if spread.all():  # Otherwise all the rows are the same.
            ica = decomposition.FastICA(whiten=False, max_iter=100, random_state=self.random_state)
            with warnings.catch_warnings():
                # Gaussian directions have no best rotation, so FastICA need not settle among them.
                warnings.simplefilter("ignore", ConvergenceWarning)
                ica.fit((scores / spread).astype(np.float32))
            axes = axes / spread @ ica.components_.T
        self.predictor_ = Affine.projection(axes)
        return self


class LSA(NestedGridMixin, Transformer):
    """Latent semantic analysis: an uncentred SVD of features that start at 0, as counts do."""

    def __init__(self, n_components: int = 10) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        rows = validate_data(self, X, dtype=FLOATS)
        lowest = rows.min(axis=0)
        axes = principal_axes(rows - lowest, self.n_components)
        self.predictor_ = Affine(axes, -lowest @ axes)
        return self


class KernelPCA(KernelProjection):
    """scikit-learn's kernel PCA, with the kernel parameters of `KernelPLS`."""

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: str = "rbf",
        sigma: float = 1.0,
        degree: int = 3,
        random_state: int = 0,
    ) -> None:
        super().__init__(n_components, kernel=kernel, sigma=sigma, degree=degree)
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, cache: FitCache | None = None) -> Self:
        distances, _ = self._prepare(X, y, cache)
        gram = distances.gram().astype(float)
        means, count = gram.mean(axis=0), min(self.n_components, len(gram) - 1)
        model = decomposition.KernelPCA(
            count,
            kernel="precomputed",
            eigen_solver="randomized" if len(gram) > 10 * count else "dense",
            random_state=self.random_state,
        )
        values = model.fit(gram).eigenvalues_
        rank = max(1, np.count_nonzero(values > 1e-5 * values[0]))
        weights = model.eigenvectors_[:, :rank] / np.sqrt(np.maximum(values[:rank], 1e-12))
        # With weights that sum to zero, centring a new row's kernel is only an offset.
        weights = (weights - weights.mean(axis=0)).astype(np.float32)
        self._set_expansion(distances, weights, -means @ weights)
        return self


class _Multilinear(Transformer, ABC):
    """Project the rows and the columns of images in turn, on `n_components` directions each.

    `layout` is the shape (images, rows, columns) of one row of X.
    """

    def __init__(self, n_components: int = 3, *, layout: tuple[int, ...] | None = None) -> None:
        self.n_components = n_components
        self.layout = layout

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        cache: FitCache | None = None,
    ) -> Self:
        if self.layout is None:
            raise InputError(
                "mpca and mlda project the rows and columns of a picture, and these features are "
                "not one. Use them with pixels or dwt, or use pca or lda."
            )
        rows, labels, weights = validate_labelled(self, X, y, sample_weight)
        indicators = weighted_indicators(labels, weights)
        n_rows, (_, height, width) = len(rows), self.layout
        images = rows.reshape(n_rows, *self.layout)
        start = cached(cache, "axes across", lambda: _variance_axes(images.reshape(-1, width)))
        across = start[:, : self.n_components]
        for _ in range(_SWEEPS):
            fibres = (images @ across).mT.reshape(n_rows, -1, height)
            down = self._directions(fibres, indicators)[:, : self.n_components]
            fibres = (down.T @ images).reshape(n_rows, -1, width)
            across = self._directions(fibres, indicators)[:, : self.n_components]
        self.predictor_ = Bilinear(down, across)
        return self

    @abstractmethod
    def _directions(self, fibres: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        """Find directions as columns, best first, for fibres shaped (rows, fibres, length)."""


class MultilinearPCA(_Multilinear):
    """Multilinear principal components: the directions of most variance along each side."""

    def _directions(self, fibres: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        return _variance_axes(fibres.reshape(-1, fibres.shape[2]))


class MultilinearLDA(_Multilinear):
    """Multilinear discriminant analysis: the directions that best part the classes."""

    def _directions(self, fibres: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        directions = _discriminants(fibres, indicators)
        return (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)


def _variance_axes(rows: np.ndarray) -> np.ndarray:
    """Find all the principal axes of a few centred columns, by falling variance."""
    return np.linalg.eigh(rows.T @ rows)[1][:, ::-1]


def _discriminants(fibres: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Find Fisher's directions, best first, for vectors shaped (rows, fibres, features).

    Scatter is summed over a row's fibres. Each direction has unit variance within the classes.
    """

    def scatter(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
        flat = (deviations * np.sqrt(weights)[:, None, None]).reshape(-1, fibres.shape[2])
        return flat.T @ flat / weights.sum()

    sizes = indicators.sum(axis=0)
    means = np.tensordot((indicators / sizes).T, fibres, axes=1)
    within = scatter(fibres - means[indicators.argmax(axis=1)], indicators.sum(axis=1))
    between = scatter(means - np.average(means, axis=0, weights=sizes), sizes)
    ridge = 1e-6 * np.trace(within + between) / len(within) or 1.0
    return eigh(between, within + ridge * np.eye(len(within)))[1][:, ::-1]
