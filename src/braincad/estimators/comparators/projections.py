"""Reducers that project centred rows: linear, kernel, multilinear and Fisher vectors."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

from braincad.errors import InputError
from braincad.estimators.base import Supervised, Transformer, Unsupervised, weighted_indicators
from braincad.estimators.encoders import PatchSampler, fit_fisher_vectors
from braincad.estimators.kernel_pls import KernelProjection
from braincad.estimators.linear import principal_axes
from braincad.estimators.predictors import Affine, Bilinear, Chain, Scaling

_SWEEPS = 2  # Multilinear PCA has all but converged by then, and LDA need never converge.


class AfterPCA(Transformer):
    """A reducer that starts from principal components."""

    def _principal_components(
        self, rows: np.ndarray, count: int = 50
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the leading axes, shaped (features, axes), and the rows' scores on them."""
        size = max(count, 50)  # One decomposition then serves all the default settings.
        axes = self._cached(("axes", size), lambda: principal_axes(rows, size))
        scores = self._cached(("scores", size), lambda: (rows @ axes).astype(float))
        return axes[:, :count], scores[:, :count]


@dataclass(eq=False, repr=False)
class LDA(Supervised, AfterPCA):
    """Fisher's linear discriminants of the first `principal` principal components.

    Unlike scikit-learn's, it weighs the rows in both scatter matrices.
    """

    n_components: int = 100
    principal: int = 20

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Affine:
        n_classes = len(self.classes_)
        max_rank = max(1, len(rows) - n_classes)  # Past it, the classes have no scatter.
        axes, scores = self._principal_components(rows, min(self.principal, max_rank))
        directions = _discriminants(scores[:, np.newaxis], weighted_indicators(labels, weights))
        count = min(self.n_components, n_classes - 1)
        return Affine.projection(axes @ directions[:, :count])


@dataclass(eq=False, repr=False)
class ICA(Unsupervised, AfterPCA):
    """Independent components, by scikit-learn's FastICA on whitened principal components."""

    n_components: int = 10
    random_state: int = 0

    def _learn(self, rows: np.ndarray) -> Affine:
        axes, scores = self._principal_components(rows, self.n_components)
        spread = scores.std(axis=0)
        if spread.all():  # Otherwise all the rows are the same.
            ica = decomposition.FastICA(whiten=False, max_iter=100, random_state=self.random_state)
            with warnings.catch_warnings():
                # Gaussian directions have no best rotation, so FastICA need not settle among them.
                warnings.simplefilter("ignore", ConvergenceWarning)
                ica.fit((scores / spread).astype(np.float32))
            axes = axes / spread @ ica.components_.T
        return Affine.projection(axes)


@dataclass(eq=False, repr=False)
class LSA(Unsupervised):
    """Latent semantic analysis: an uncentred SVD of features that start at 0, as counts do."""

    n_components: int = 10

    _nested_parameter = "n_components"

    def _learn(self, rows: np.ndarray) -> Affine:
        lowest = rows.min(axis=0)
        axes = principal_axes(rows - lowest, self.n_components)
        return Affine(axes, -lowest @ axes)


@dataclass(eq=False, repr=False)
class KernelPCA(KernelProjection):
    """scikit-learn's kernel PCA, with the kernel parameters of `KernelPLS`."""

    random_state: int = 0

    def _solve(
        self, rows: np.ndarray, targets: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        gram = self.kernel_.from_pairwise(self._pairwise(rows, rows)).astype(float)
        means = gram.mean(axis=0)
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
        return weights, -means @ weights


@dataclass(eq=False, repr=False)
class MultilinearPCA(Supervised, Transformer):
    """Project the rows and the columns of images in turn, on their directions of most variance."""

    n_components: int = 3
    layout: tuple[int, ...] | None = None  # (images, rows, columns) of one row of X.

    def _learn(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Bilinear:
        if self.layout is None:
            raise InputError(
                "mpca and mlda project the rows and columns of a picture, and these features are "
                "not one. Use them with pixels or dwt, or use pca or lda."
            )
        indicators = self._target_columns(labels, weights)
        n_rows, (_, height, width) = len(rows), self.layout
        images = rows.reshape(n_rows, *self.layout)
        start = self._cached("axes across", lambda: _variance_axes(images.reshape(-1, width)))
        across = start[:, : self.n_components]
        for _ in range(_SWEEPS):
            fibres = (images @ across).mT.reshape(n_rows, -1, height)
            down = self._directions(fibres, indicators)[:, : self.n_components]
            fibres = (down.T @ images).reshape(n_rows, -1, width)
            across = self._directions(fibres, indicators)[:, : self.n_components]
        return Bilinear(down, across)

    def _directions(self, fibres: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        """Find directions as columns, best first, for fibres shaped (rows, fibres, length)."""
        return _variance_axes(fibres.reshape(-1, fibres.shape[2]))


class MultilinearLDA(MultilinearPCA):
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


@dataclass(eq=False, repr=False)
class FisherEncoder(Unsupervised):
    """Encode stacks of square images, once standardised, as centred Fisher vectors of patches."""

    words: int = 32  # The size of the codebook, unless there are fewer distinct patches.
    window: int = 3  # The side of a patch, in pixels of the images.
    layout: tuple[int, ...] | None = None
    random_state: int = 0

    def _learn(self, rows: np.ndarray) -> Chain:
        if not self.layout:
            raise InputError(
                "fisher needs features that are pictures, such as hog, local or pixels."
            )
        sample = rows[:: -(-len(rows) // 200)]  # This many, evenly spaced, suffice for a codebook.
        encoder = fit_fisher_vectors(
            sample.reshape(len(sample), *self.layout),
            np.arange(self.layout[0]),
            PatchSampler(position_scale=2.0, window=min(self.window, self.layout[-1])),
            n_codewords=self.words,
            seed=self.random_state,
        )
        mean = encoder(sample).mean(axis=0)
        return Chain((encoder, Scaling(mean, np.ones_like(mean))))
