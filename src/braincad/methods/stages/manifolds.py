"""Reducers that unroll a graph of nearest neighbours, built on the leading principal components."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from braincad.methods.stage import Fitted, Learner, Sample, Settings
from braincad.methods.stages.reducing import (
    MOST_PAIRWISE_ROWS,
    apart_from,
    components,
    count,
    largest,
    principal,
    projection,
)
from braincad.predictors.kernels import squared_distances
from braincad.predictors.linear import Affine
from braincad.predictors.neighbourhoods import Barycentres, Geodesics
from braincad.predictors.predictor import Chain, Predictor

# From (points, settings, most components, seed) to a map, and the coordinates of its outputs.
Embedder = Callable[[np.ndarray, Settings, int, int], tuple[Predictor, Affine]]


def neighbour_graph(points: np.ndarray, neighbours: int) -> np.ndarray:
    """Edge lengths, or 0 for no edge. Islands, such as one patient's slices, are bridged."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    lengths = np.sqrt(squared_distances(points, points))
    lengths += 1e-9 * (lengths.max() or 1)  # copies are joined too
    np.fill_diagonal(lengths, np.inf)
    linked = np.zeros(lengths.shape, bool)
    nearest = np.argpartition(lengths, neighbours - 1)[:, :neighbours]
    np.put_along_axis(linked, nearest, True, axis=1)
    while (islands := connected_components(csr_array(linked), directed=False))[0] > 1:
        for island in range(islands[0]):
            inside, outside = (np.flatnonzero((islands[1] == island) == side) for side in (1, 0))
            one, other = divmod(lengths[np.ix_(inside, outside)].argmin(), len(outside))
            linked[inside[one], outside[other]] = True
    return np.where(linked | linked.T, lengths, 0)


def _landmarks(points: np.ndarray, settings: Settings, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(points))[: settings["landmarks"]]


def _eigenpairs(gram: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The roots of the largest eigenvalues that are clearly positive, and their eigenvectors."""
    values, vectors = np.linalg.eigh(gram)
    rank = np.clip(np.count_nonzero(values > 1e-8 * values[-1]), 1, most)
    return np.sqrt(np.maximum(values[::-1][:rank], 1e-12)), vectors[:, ::-1][:, :rank]


def _isomap(
    points: np.ndarray, settings: Settings, most: int, seed: int
) -> tuple[Predictor, Affine]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    neighbours = min(settings["neighbours"], len(points) - 1)
    landmarks = _landmarks(points, settings, seed)
    paths = dijkstra(csr_array(neighbour_graph(points, neighbours)), indices=landmarks).T
    squares = paths[landmarks] ** 2
    means = squares.mean(axis=0)
    roots, vectors = _eigenpairs((means + means[:, None] - means.mean() - squares) / 2, most)
    weights = -vectors / (2 * roots)  # classical scaling, by triangulation from the landmarks
    return Geodesics(points, paths, neighbours), Affine(weights, -means @ weights)


def _lle(points: np.ndarray, settings: Settings, most: int, seed: int) -> tuple[Predictor, Affine]:
    from sklearn.manifold import locally_linear_embedding

    neighbours = min(settings["neighbours"], len(points) - 1)
    size = min(most, points.shape[1], len(points) - 1)
    embedding, _ = locally_linear_embedding(
        points, n_neighbors=neighbours, n_components=size, eigen_solver="dense"
    )
    return Barycentres(points, embedding, neighbours), projection(np.eye(size) * len(points) ** 0.5)


def _sde(points: np.ndarray, settings: Settings, most: int, seed: int) -> tuple[Predictor, Affine]:
    from braincad.estimators.solvers.unfolding import unfold

    points = points[_landmarks(points, settings, seed)]
    neighbours = min(settings["neighbours"], len(points) - 1)
    roots, vectors = _eigenpairs(unfold(neighbour_graph(points, neighbours)), most)
    return Barycentres(points, vectors, neighbours + 1), projection(np.diag(roots))


def _fit(embed: Embedder, sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    axes, points = principal(sample)
    most = largest(grid, "components")
    for settings in grid:
        key = (embed, most, apart_from(settings, "components"))
        compute = functools.partial(embed, points, settings, most, sample.seed)
        (place, whole), size = sample.shared(key, compute), settings["components"]
        leading = replace(whole, weights=whole.weights[:, :size], offset=whole.offset[:size])
        yield Fitted(Chain((projection(axes), place, leading)))


ISOMAP = Learner(
    name="isomap",
    summary="Isomap: scaling of path lengths through neighbours, measured to landmarks",
    paper="stepwise-lda",
    parameters={
        "neighbours": count("neighbours of each scan", 20, most=200),
        "landmarks": count("number of landmarks", 200, most=2000),
        "components": components(5, 10, 20),
    },
    fit=functools.partial(_fit, _isomap),
    most_rows=MOST_PAIRWISE_ROWS,
)

LLE = Learner(
    name="lle",
    summary="locally linear embedding",
    paper="stepwise-lda",
    parameters={
        "neighbours": count("neighbours of each scan", 30, most=200),
        "components": components(5, 10, 20),
    },
    fit=functools.partial(_fit, _lle),
    most_rows=MOST_PAIRWISE_ROWS,
)

SDE = Learner(
    name="sde",
    summary="semidefinite embedding (maximum variance unfolding) of landmarks",
    paper="stepwise-lda",
    parameters={
        "neighbours": count("neighbours of each landmark", 6, most=12),
        "landmarks": count("number of landmarks", 100, most=400),
        "components": components(2, 5, 10),
    },
    fit=functools.partial(_fit, _sde),
)
