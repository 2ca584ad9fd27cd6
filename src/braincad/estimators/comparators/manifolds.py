"""Comparators that unroll a graph of nearest neighbours, on the leading principal components."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh, null_space
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from sklearn.manifold import locally_linear_embedding

from braincad.estimators.base import Unsupervised
from braincad.estimators.comparators.projections import AfterPCA
from braincad.estimators.predictors import Affine, Barycentres, Chain, Geodesics, squared_distances


@dataclass(eq=False, repr=False)
class _Embedding(Unsupervised, AfterPCA):
    """An embedding of centred rows, which places a new row by its nearest training rows.

    A subclass's `_embed(points)` fits the map that places a point, and the linear map from there to
    its coordinates.
    """

    n_components: int = 5
    neighbours: int = 10
    landmarks: int = 100  # Isomap and SDE are solved for this many rows, drawn at random.
    random_state: int = 0

    _nested_parameter = "n_components"

    def _learn(self, rows: np.ndarray) -> Chain:
        axes, points = self._principal_components(rows)
        return Chain((Affine.projection(axes), *self._embed(points)))

    def _truncate(self, size: int) -> None:
        *placing, coordinates = self.predictor_.steps
        self.predictor_ = Chain((*placing, coordinates.leading(size)))

    def _draw_landmarks(self, n_points: int) -> np.ndarray:
        return np.random.default_rng(self.random_state).permutation(n_points)[: self.landmarks]


class LocallyLinearEmbedding(_Embedding):
    """scikit-learn's locally linear embedding, scaled to unit variance."""

    def _embed(self, points: np.ndarray) -> tuple[Barycentres, Affine]:
        neighbours = min(self.neighbours, len(points) - 1)
        size = min(self.n_components, points.shape[1], len(points) - 1)
        embedding, _ = locally_linear_embedding(
            points, n_neighbors=neighbours, n_components=size, eigen_solver="dense"
        )
        scaling = Affine.projection(np.eye(size) * len(points) ** 0.5)
        return Barycentres(points, embedding, neighbours), scaling


class Isomap(_Embedding):
    """Classical scaling of the lengths of paths through neighbours, measured to landmarks."""

    def _embed(self, points: np.ndarray) -> tuple[Geodesics, Affine]:
        neighbours = min(self.neighbours, len(points) - 1)
        landmarks = self._draw_landmarks(len(points))
        paths = dijkstra(csr_array(neighbour_graph(points, neighbours)), indices=landmarks).T
        squares = paths[landmarks] ** 2
        means = squares.mean(axis=0)
        gram = (means + means[:, None] - means.mean() - squares) / 2
        roots, vectors = _eigenpairs(gram, self.n_components)
        weights = -vectors / (2 * roots)  # These triangulate a point from the landmarks.
        return Geodesics(points, paths, neighbours), Affine(weights, -means @ weights)


class SemidefiniteEmbedding(_Embedding):
    """Maximum variance unfolding of landmarks, in which edges may shrink but not stretch."""

    def _embed(self, points: np.ndarray) -> tuple[Barycentres, Affine]:
        points = points[self._draw_landmarks(len(points))]
        neighbours = min(self.neighbours, len(points) - 1)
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


def unfold(graph: np.ndarray) -> np.ndarray:
    """Find the Gram matrix of a connected graph that is pulled as far apart as it will go.

    This maximises trace(K) over centred positive semidefinite K, with no edge stretched, by a
    primal-dual interior-point method. Each constraint has rank one, so the Newton system is an
    elementwise product of two small matrices, which a general solver does not exploit.

    The trace is within 0.01% of the optimum, unless rounding stops the steps first.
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
        if duality < 1e-4 * np.trace(gram):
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
