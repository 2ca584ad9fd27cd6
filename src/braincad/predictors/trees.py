"""Decision trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor

LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest(Predictor, kind="forest"):
    """The mean class shares of one or more binary trees, whose nodes are numbered together."""

    roots: np.ndarray  # (trees,)
    children: np.ndarray  # (nodes, 2): up to the threshold, and above it; LEAF at a leaf
    features: np.ndarray  # (nodes,)
    thresholds: np.ndarray  # (nodes,)
    shares: np.ndarray  # (nodes, classes)

    def __post_init__(self) -> None:
        """Refuse a forest, from a damaged file, in which some row would never land."""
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
        rows = np.asarray(rows, dtype=np.float32)  # the precision at which trees are grown
        block = max(1, 2**16 // len(self.roots))
        parts = [
            self.shares[self._leaves(rows[start : start + block])].mean(axis=0)
            for start in range(0, len(rows), block)
        ]
        return np.concatenate(parts)

    def _leaves(self, rows: np.ndarray) -> np.ndarray:
        """Shaped (trees, rows). Every row descends every tree at once, a level at a time."""
        nodes = np.repeat(self.roots, len(rows))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.children[nodes[moving], 0] != LEAF]):
            at = nodes[moving]
            above = rows[moving % len(rows), self.features[at]] > self.thresholds[at]
            nodes[moving] = self.children[at, above.view(np.uint8)]
        return nodes.reshape(len(self.roots), len(rows))
