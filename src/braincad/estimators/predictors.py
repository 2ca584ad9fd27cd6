"""The exported form of fitted estimators: plain arrays, applied with NumPy alone.

This is what a model file holds, so predicting needs neither scikit-learn nor a pickle.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

LEAF = -1  # In place of a child's number, this marks a leaf of a tree.

_MAX_PAIRS = 2**22  # Rows are compared with a basis in blocks, of at most this many pairs.


class Predictor(ABC):
    """A fitted map from rows (n, inputs) to rows (n, outputs).

    A subclass is a frozen dataclass of arrays, numbers, text and other predictors. A model file
    can hold it once it is listed in `braincad.models.serialisation`.
    """

    @abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


def in_blocks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, size: int
) -> np.ndarray:
    """Apply `function` to `size` rows at a time, which bounds its memory, and join the results."""
    size = max(1, size)
    return np.concatenate([function(rows[at : at + size]) for at in range(0, len(rows), size)])


@dataclass(frozen=True, eq=False)
class Chain(Predictor):
    """Predictors applied in turn. With no steps, rows pass unchanged."""

    steps: tuple[Predictor, ...] = ()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        for step in self.steps:
            rows = step(rows)
        return rows


@dataclass(frozen=True, eq=False)
class Affine(Predictor):
    """The linear map ``rows @ weights + offset``."""

    weights: np.ndarray  # (inputs, outputs)
    offset: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights + self.offset

    @classmethod
    def projection(cls, axes: np.ndarray) -> "Affine":
        """Project centred rows on the columns of `axes`, in single precision."""
        return cls(axes.astype(np.float32), np.zeros(axes.shape[1], np.float32))

    def leading(self, count: int) -> "Affine":
        """Keep the first `count` outputs."""
        return Affine(np.ascontiguousarray(self.weights[:, :count]), self.offset[:count])


@dataclass(frozen=True, eq=False)
class Scaling(Predictor):
    """The standardisation of each column."""

    centre: np.ndarray  # (inputs,)
    scale: np.ndarray  # (inputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = np.subtract(rows, self.centre, dtype=np.result_type(rows, self.centre, self.scale))
        scaled /= self.scale  # In place, since the rows may be a whole training set.
        return scaled


@dataclass(frozen=True, eq=False)
class Selection(Predictor):
    """Some of the columns, unchanged and in the order given."""

    columns: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns]

    def leading(self, count: int) -> "Selection":
        """Keep the first `count` outputs."""
        return Selection(self.columns[:count])


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turn each row of scores into probabilities."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Softmax(Predictor):
    """A calibration: softmax(slope * scores + offset)."""

    slope: float
    offset: np.ndarray  # (classes,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return softmax(self.slope * rows + self.offset)


@dataclass(frozen=True, eq=False)
class Thresholded(Predictor):
    """A calibration that gives its decision threshold too, as a last column."""

    calibration: Softmax
    threshold: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.c_[self.calibration(rows), np.full(len(rows), self.threshold)]


@dataclass(frozen=True, eq=False)
class NaiveBayes(Predictor):
    """The class probabilities under independent Gaussian features."""

    means: np.ndarray  # (classes, inputs)
    variances: np.ndarray  # (classes, inputs)
    priors: np.ndarray  # (classes,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        log_likelihoods = [
            -((rows - mean) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
            for mean, variance in zip(self.means, self.variances, strict=True)
        ]
        return softmax(np.log(self.priors) + np.stack(log_likelihoods, axis=1))


def squared_norms(rows: np.ndarray) -> np.ndarray:
    """Compute the squared length of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def squared_distances(
    rows: np.ndarray, others: np.ndarray, others_norms: np.ndarray | None = None
) -> np.ndarray:
    """Compute squared Euclidean distances, shaped (len(rows), len(others)).

    For a few rows, most of the work is the `squared_norms` of the others, so those may be given.
    """
    if rows.shape[1] < 400:
        distances = (-2 * rows) @ others.T
    else:
        # If both are one array, BLAS halves the work, which outweighs a pass over the result.
        distances = rows @ others.T
        distances *= -2
    distances += squared_norms(rows)[:, np.newaxis]
    distances += squared_norms(others) if others_norms is None else others_norms
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True)
class Kernel:
    """A kernel function, which gives a matrix shaped (rows, others).

    ``linear`` is gamma x.y, ``polynomial`` is (1 + gamma x.y)^degree, and ``rbf`` is
    exp(-gamma |x - y|^2). The costly half, `pairwise`, depends on neither gamma nor degree, so a
    grid search computes it once.
    """

    name: str
    gamma: float = 1.0
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in ("linear", "polynomial", "rbf"):
            raise ValueError(f"kernel must be linear, polynomial or rbf, not {self.name!r}")

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.from_pairwise(self.pairwise(rows, others))

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Compute the squared distances for an RBF kernel, or else the dot products."""
        return squared_distances(rows, others) if self.name == "rbf" else rows @ others.T

    def from_pairwise(self, pairwise: np.ndarray) -> np.ndarray:
        """Turn the result of `pairwise` into kernel values, in a new array."""
        if self.name == "rbf":
            values = pairwise * -float(self.gamma)
            return np.exp(values, out=values)
        values = pairwise * float(self.gamma)
        return values if self.name == "linear" else (values + 1) ** self.degree


@dataclass(frozen=True, eq=False)
class KernelExpansion(Predictor):
    """A kernel machine or projection: ``kernel(rows, basis) @ weights + offset``."""

    kernel: Kernel
    basis: np.ndarray  # (kept rows, inputs)
    weights: np.ndarray  # (kept rows, outputs)
    offset: np.ndarray  # (outputs,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        size = _MAX_PAIRS // max(1, len(self.basis))
        sums = in_blocks(lambda block: self.kernel(block, self.basis) @ self.weights, rows, size)
        return sums + self.offset

    def leading(self, count: int) -> "KernelExpansion":
        """Keep the first `count` outputs."""
        return replace(self, weights=self.weights[:, :count], offset=self.offset[:count])

    def pruned(self) -> "KernelExpansion":
        """Drop the basis rows that carry no weight."""
        kept = self.weights.any(axis=1)
        return replace(self, basis=self.basis[kept], weights=self.weights[kept])


def apply_each(predictors: Sequence[Predictor], rows: np.ndarray) -> list[np.ndarray]:
    """Apply each predictor, and compute a kernel once for all the expansions that share it."""
    results = {}
    groups: dict[tuple[int, Kernel], list[KernelExpansion]] = {}
    for predictor in predictors:
        if isinstance(predictor, KernelExpansion):
            groups.setdefault((id(predictor.basis), predictor.kernel), []).append(predictor)
        else:
            results[predictor] = predictor(rows)
    for group in groups.values():
        joined = replace(
            group[0],
            weights=np.hstack([member.weights for member in group]),
            offset=np.hstack([member.offset for member in group]),
        )
        ends = np.cumsum([len(member.offset) for member in group])
        results.update(zip(group, np.hsplit(joined(rows), ends[:-1]), strict=True))
    return [results[predictor] for predictor in predictors]


@dataclass(frozen=True, eq=False)
class Forest(Predictor):
    """The mean class shares, or values, of binary trees whose nodes are numbered together."""

    roots: np.ndarray  # (trees,)
    children: np.ndarray  # (nodes, 2): up to the threshold, and above it; LEAF at a leaf
    features: np.ndarray  # (nodes,)
    thresholds: np.ndarray  # (nodes,)
    shares: np.ndarray  # (nodes, classes)

    def __post_init__(self) -> None:
        """Refuse a forest, from a damaged file, in which some row would never reach a leaf."""
        nodes = len(self.children)
        onward = (np.arange(nodes)[:, np.newaxis] < self.children) & (self.children < nodes)
        shapes = self.children.shape, self.features.shape, self.thresholds.shape, self.shares.ndim
        if shapes != ((nodes, 2), (nodes,), (nodes,), 2) or len(self.shares) != nodes:
            raise ValueError("a forest's arrays differ in length")
        if not (onward.all(axis=1) | (self.children == LEAF).all(axis=1)).all():
            raise ValueError("a tree's branch leads nowhere")

    @classmethod
    def of(cls, trees: Sequence[tuple[np.ndarray, ...]]) -> "Forest":
        """Join trees given as (children, features, thresholds, class weights), each root first."""
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children, features, thresholds, counts = map(np.concatenate, zip(*trees, strict=True))
        children = np.where(children == LEAF, LEAF, children + np.repeat(roots, sizes)[:, None])
        shares = counts / counts.sum(axis=1, keepdims=True)
        return cls(roots, children.astype(np.int32), features.astype(np.int32), thresholds, shares)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.features.max() >= rows.shape[1]:
            raise ValueError("a tree asks for a feature that the rows lack")
        rows = np.asarray(rows, dtype=np.float32)  # Trees are grown at this precision.
        return in_blocks(self._descend, rows, 2**16 // len(self.roots))

    def _descend(self, rows: np.ndarray) -> np.ndarray:
        """Take all rows down all trees, a level at a time, and average their leaves' shares."""
        nodes = np.repeat(self.roots, len(rows))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.children[nodes[moving], 0] != LEAF]):
            at = nodes[moving]
            above = rows[moving % len(rows), self.features[at]] > self.thresholds[at]
            nodes[moving] = self.children[at, above.view(np.uint8)]
        return self.shares[nodes.reshape(len(self.roots), len(rows))].mean(axis=0)


@dataclass(frozen=True, eq=False)
class NearestNeighbours(Predictor):
    """Each class's share of the votes of the `count` nearest rows."""

    basis: np.ndarray  # (kept rows, inputs)
    votes: np.ndarray  # (kept rows, classes): a row's weight, in its class's column
    count: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(self._vote, rows, _MAX_PAIRS // len(self.basis))

    def _vote(self, rows: np.ndarray) -> np.ndarray:
        order = np.argpartition(squared_distances(rows, self.basis), self.count - 1)
        votes = self.votes[order[:, : self.count]].sum(axis=1)
        return votes / votes.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class _LocalInterpolation(Predictor):
    """A map that places a new row by the `values` of its nearest training `points`."""

    points: np.ndarray  # (training rows, inputs)
    values: np.ndarray  # (training rows, outputs)
    neighbours: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(self._place, rows, 256)

    def _place(self, rows: np.ndarray) -> np.ndarray:
        order = np.argpartition(squared_distances(rows, self.points), self.neighbours - 1)
        nearest = order[:, : self.neighbours]
        offsets = self.points[nearest] - rows[:, np.newaxis].astype(float)
        return self._combine(offsets, self.values[nearest])

    @abstractmethod
    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Combine offsets (rows, neighbours, inputs) and values (rows, neighbours, outputs)."""


@dataclass(frozen=True, eq=False)
class Geodesics(_LocalInterpolation):
    """Squared geodesic distances to landmarks. `values` holds those of the points, unsquared."""

    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.min(np.linalg.norm(offsets, axis=2, keepdims=True) + values, axis=1) ** 2


@dataclass(frozen=True, eq=False)
class Barycentres(_LocalInterpolation):
    """The neighbours' `values`, mixed in the proportions that best rebuild the row from them."""

    def _combine(self, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        gram = offsets @ offsets.mT
        trace = np.einsum("nii->n", gram)
        gram += np.multiply.outer(np.where(trace > 0, 1e-3 * trace, 1), np.eye(self.neighbours))
        weights = np.linalg.solve(gram, np.ones(self.neighbours))
        return np.einsum("nk,nko->no", weights / weights.sum(axis=1, keepdims=True), values)


@dataclass(frozen=True, eq=False)
class Bilinear(Predictor):
    """The map ``down.T @ image @ across``, for each of the images that a row holds."""

    down: np.ndarray  # (image rows, output rows)
    across: np.ndarray  # (image columns, output columns)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        images = rows.reshape(-1, len(self.down), len(self.across))
        return (self.down.T @ images @ self.across).reshape(len(rows), -1)


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count how many of its `edges`, which lie along their last axis, each value exceeds."""
    return np.sum(values[..., np.newaxis] > edges, axis=-1)


@dataclass(frozen=True, eq=False)
class PairTables(Predictor):
    """A look-up table for each of some pairs of binned columns, whose entries are the outputs."""

    columns: np.ndarray  # (pairs, 2)
    edges: np.ndarray  # (pairs, 2, bins - 1)
    entries: np.ndarray  # (pairs, bins, bins, outputs for each pair)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        bins = bin_numbers(rows[:, self.columns], self.edges)
        found = self.entries[np.arange(len(self.columns)), bins[..., 0], bins[..., 1]]
        return found.reshape(len(rows), -1)

    def leading(self, count: int) -> "PairTables":
        """Keep the first `count` pairs."""
        return PairTables(self.columns[:count], self.edges[:count], self.entries[:count])


@dataclass(frozen=True, eq=False)
class NearestPlanes(Predictor):
    """Minus the distance to each class's plane, so that the nearest scores highest."""

    planes: Affine  # This gives the signed distances.

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return -np.abs(self.planes(rows))
