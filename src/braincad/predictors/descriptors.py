"""Ways to turn a stack of square maps into a set of local descriptors."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from braincad.features.cells import block_means
from braincad.predictors.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Descriptors:
    values: np.ndarray  # (rows, numbers, descriptors)
    cells: np.ndarray  # (rows, descriptors): where each lies in the flattened map
    weights: np.ndarray | None = None  # (rows, descriptors), of mean 1

    def weighted(self, numbers: np.ndarray) -> np.ndarray:
        """`numbers`, shaped (rows, any, descriptors), times the weights."""
        return numbers if self.weights is None else numbers * self.weights[:, np.newaxis]

    def on_map(self, shares: np.ndarray, side: int) -> np.ndarray:
        """A number for each descriptor, put in its cell: (rows, side * side)."""
        maps = np.zeros((len(shares), side**2))
        np.put_along_axis(maps, self.cells, shares, axis=1)
        return maps


@dataclass(frozen=True, eq=False)
class Describer(Predictor, kind="describer"):
    """Unless `reach` is 0, a descriptor ends with its height and its distance from the midline."""

    reach: float  # what half the slice's side is worth, in the maps' units

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.describe(rows).values

    @abstractmethod
    def describe(self, maps: np.ndarray) -> Descriptors:
        """`maps` is shaped (rows, maps, side, side)."""

    def _placed(self, values: np.ndarray, side: int, cells: np.ndarray) -> np.ndarray:
        if not self.reach:
            return values
        ruler = np.linspace(-self.reach, self.reach, side, dtype=values.dtype)
        places = np.stack([ruler[cells // side], np.abs(ruler[cells % side])], axis=-2)
        return np.hstack([values, np.broadcast_to(places, (len(values), *places.shape[-2:]))])


@dataclass(frozen=True, eq=False)
class Patches(Describer, kind="patches"):
    """Every square of `window` blocks, each the mean of `block` by `block` cells."""

    window: int = 1
    block: int = 1

    def describe(self, maps: np.ndarray) -> Descriptors:
        blocks = block_means(maps, self.block) if self.block > 1 else maps
        squares = np.lib.stride_tricks.sliding_window_view(blocks, [self.window] * 2, axis=(2, 3))
        count = squares.shape[2]
        values = squares.transpose(0, 1, 4, 5, 2, 3).reshape(len(maps), -1, count**2)
        centres = np.arange(count) * self.block + self.window * self.block // 2
        cells = (centres[:, np.newaxis] * maps.shape[-1] + centres).ravel()
        placed = self._placed(values, count, np.arange(count**2))
        return Descriptors(placed, np.broadcast_to(cells, (len(maps), len(cells))))


@dataclass(frozen=True, eq=False)
class Focus(Describer, kind="focus"):
    """The `count` cells that are most solidly bright, or dark, in any contrast below the scalp.

    A lesion fills a hundredth of a slice, so a summary of all its cells dilutes it.
    """

    count: int
    solid: np.ndarray  # the maps of eroded (or dilated) brightness, one for each contrast
    depth: int  # the map of depth
    scalp: tuple[float, float]  # the depths between which a cell comes to count
    softness: float  # a cell that is this much less salient weighs 1 / e as much
    below: float | None = None  # if given, cells are salient by how much darker they are than this

    def describe(self, maps: np.ndarray) -> Descriptors:
        flat = maps.reshape(*maps.shape[:2], -1)
        outer, inner = self.scalp
        inside = ((flat[:, self.depth] - outer) / (inner - outer)).clip(0, 1)
        solid = flat[:, self.solid] if self.below is None else self.below - flat[:, self.solid]
        # In whole numbers, ties fall alike in any precision, and sorting is quick.
        salience = (solid.max(axis=1).clip(0) * inside + 0.01).astype(np.int16)
        cells = np.argsort(-salience, axis=1, kind="stable")[:, : self.count]
        kept = np.take_along_axis(salience, cells, axis=1).astype(maps.dtype)
        weights = np.exp((kept - kept[:, :1]) / self.softness)
        values = np.take_along_axis(flat, cells[:, np.newaxis], axis=2)
        placed = self._placed(values, maps.shape[-1], cells)
        return Descriptors(placed, cells, weights / weights.mean(axis=1, keepdims=True))
