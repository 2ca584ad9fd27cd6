"""Comparators that unroll a graph of nearest neighbours, on the leading principal components."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve, eigh, null_space
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from sklearn.manifold import locally_linear_embedding
from sklearn.utils.validation import validate_data

from braincad.estimators.base import FLOATS, FitCache, NestedGridMixin, Transformer
from braincad.estimators.pca import principal_components
from braincad.estimators.predictors import (
    Affine,
    Barycentres,
    Chain,
    Geodesics,
    Predictor,
    squared_distances,
)


class _Embedding(NestedGridMixin, Transformer, ABC):
    """An embedding of centred rows, which places a new row by its nearest training rows."""

    n_components: int

    def fit(self, X: ArrayLike, y: object = None, cache: FitCache | None = None) -> Self:
        axes, points = principal_components(validate_data(self, X, dtype=FLOATS), cache=cache)
        self.predictor_ = Chain((Affine.projection(axes), *self._embed(points)))
        return self

    @abstractmethod
    def _embed(self, points: np.ndarray) -> tuple[Predictor, Affine]:
        """Fit the map that places a point, and the linear map from there to its coordinates."""

    def _truncate(self, size: int) -> None:
        *placing, coordinates = self.predictor_.steps
        self.predictor_ = Chain((*placing, coordinates.leading(size)))


class LocallyLinearEmbedding(_Embedding):
    """scikit-learn's locally linear embedding, scaled to unit variance."""

    def __init__(self, n_components: int = 5, *, n_neighbours: int = 30) -> None:
        self.n_components = n_components
        self.n_neighbours = n_neighbours

    def _embed(self, points: np.ndarray) -> tuple[Predictor, Affine]:
        neighbours = min(self.n_neighbours, len(points) - 1)
        size = min(self.n_components, points.shape[1], len(points) - 1)
        embedding, _ = locally_linear_embedding(
            points, n_neighbors=neighbours, n_components=size, eigen_solver="dense"
        )
        scaling = Affine.projection(np.eye(size) * len(points) ** 0.5)
        return Barycentres(points, embedding, neighbours), scaling


class _LandmarkEmbedding(_Embedding):
    """An embedding that is solved for `n_landmarks` rows, which are drawn at random."""

    def __init__(
        self,
        n_components: int = 5,
        *,
        n_neighbours: int = 10,
        n_landmarks: int = 100,
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbours = n_neighbours
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _landmarks(self, n_points: int) -> np.ndarray:
        return np.random.default_rng(self.random_state).permutation(n_points)[: self.n_landmarks]


class Isomap(_LandmarkEmbedding):
    """Classical scaling of the lengths of paths through neighbours, measured to landmarks."""

    def _embed(self, points: np.ndarray) -> tuple[Predictor, Affine]:
        neighbours = min(self.n_neighbours, len(points) - 1)
        landmarks = self._landmarks(len(points))
        paths = dijkstra(csr_array(neighbour_graph(points, neighbours)), indices=landmarks).T
        squares = paths[landmarks] ** 2
        means = squares.mean(axis=0)
        gram = (means + means[:, None] - means.mean() - squares) / 2
        roots, vectors = _eigenpairs(gram, self.n_components)
        weights = -vectors / (2 * roots)  # These triangulate a point from the landmarks.
        return Geodesics(points, paths, neighbours), Affine(weights, -means @ weights)


class SemidefiniteEmbedding(_LandmarkEmbedding):
    """Maximum variance unfolding of landmarks, in which edges may shrink but not stretch."""

    def _embed(self, points: np.ndarray) -> tuple[Predictor, Affine]:
        points = points[self._landmarks(len(points))]
        neighbours = min(self.n_neighbours, len(points) - 1)
        roots, vectors = _eigenpairs(unfold(neighbour_graph(points, neighbours)), self.n_components)
        return Barycentres(points, vectors, neighbours + 1), Affine.projection(np.diag(roots))


def neighbour_graph(points: np.ndarray, neighbours: int) -> np.ndarray:
    """Make a symmetric matrix of edge lengths, with 0 for no edge.

    Disconnected parts, such as one patient's slices, are joined by their shortest links.
    """
    lengths = np.sqrt(squared_distances(points, points))
    lengths += 1e-9 * (lengths.max() or 1)  # Duplicates must have an edge too.
    np.fill_diagonal(lengths, np.inf)
    linked = np.zeros(lengths.shape, bool)
    nearest = np.argpartition(lengths, neighbours - 1)[:, :neighbours]
    np.put_along_axis(linked, nearest, True, axis=1)
    while True:
        n_parts, parts = connected_components(csr_array(linked), directed=False)
        if n_parts == 1:
            return np.where(linked | linked.T, lengths, 0)
        for part in range(n_parts):
            inside, outside = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
            one, other = divmod(lengths[np.ix_(inside, outside)].argmin(), len(outside))
            linked[inside[one], outside[other]] = True


def _eigenpairs(gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the roots of the largest eigenvalues that are clearly positive, and their vectors."""
    values, vectors = np.linalg.eigh(gram)
    rank = np.clip(np.count_nonzero(values > 1e-8 * values[-1]), 1, count)
    return np.sqrt(np.maximum(values[::-1][:rank], 1e-12)), vectors[:, ::-1][:, :rank]


def unfold(graph: np.ndarray, *, gap: float = 1e-4) -> np.ndarray:
    """Find the Gram matrix of a connected graph that is pulled as far apart as it will go.

    This maximises trace(K) over centred positive semidefinite K, with no edge stretched, by a
    primal-dual interior-point method. Each constraint has rank one, so the Newton system is an
    elementwise product of two small matrices, which a general solver does not exploit.

    The trace is within the share `gap` of the optimum, unless rounding stops the steps first.
    """
    one, other = np.nonzero(np.triu(graph))
    basis = null_space(np.ones((1, len(graph))))  # K = basis X basis' is centred for any X.
    edges, identity = basis[one] - basis[other], np.eye(len(graph) - 1)
    unit = graph.max() ** 2
    limits = np.maximum(graph[one, other] ** 2 / unit, 1e-6)  # Duplicates need an interior too.
    # Both start strictly feasible, and every step keeps them so.
    gram = identity * limits.min() / 4
    multipliers = np.full(len(edges), 2 / np.linalg.eigvalsh(edges.T @ edges)[0])
    for _ in range(100):
        duality = limits @ multipliers - np.trace(gram)
        if duality < gap * np.trace(gram):
            break
        dual = (edges.T * multipliers) @ edges - identity
        try:
            gram, multipliers = _newton_step(edges, limits, gram, multipliers, dual, 0.2 * duality)
        except np.linalg.LinAlgError:
            break
    return unit * basis @ gram @ basis.T


def _newton_step(
    edges: np.ndarray,
    limits: np.ndarray,
    gram: np.ndarray,
    multipliers: np.ndarray,
    dual: np.ndarray,
    duality: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Take a damped step in the HKM direction, towards the central point with this duality gap."""
    barrier, inverse = duality / (len(gram) + len(edges)), np.linalg.inv(dual)
    primal_products, dual_products = edges @ gram @ edges.T, edges @ inverse @ edges.T
    slack = limits - primal_products.diagonal()
    system = cho_factor(primal_products * dual_products + np.diag(slack / multipliers))
    multiplier_change = cho_solve(
        system, barrier * (dual_products.diagonal() + 1 / multipliers) - limits
    )
    dual_change = (edges.T * multiplier_change) @ edges
    change = barrier * inverse - gram - gram @ dual_change @ inverse
    change = (change + change.T) / 2
    slack_change = -np.einsum("ij,ij->i", edges @ change, edges)
    return (
        gram + _step_length(gram, change, slack_change / slack) * change,
        multipliers
        + _step_length(dual, dual_change, multiplier_change / multipliers) * multiplier_change,
    )


def _step_length(matrix: np.ndarray, change: np.ndarray, relative_changes: np.ndarray) -> float:
    """Find how much of a step keeps a matrix positive definite and a vector positive."""
    shrinking = eigh(change, matrix, eigvals_only=True, subset_by_index=(0, 0))[0]
    return 0.9 / max(0.9, -shrinking, -relative_changes.min())
