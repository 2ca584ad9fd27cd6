"""Encoders summarise a row that is a stack of square maps, and can say which cells mattered."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from braincad.predictors.predictor import Predictor

_BATCH = 8  # rows at once: their descriptors then stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Encoder(Predictor, kind="encoder"):
    """It works in the precision of the rows, and in single precision on bytes."""

    side: int
    channels: np.ndarray  # the maps that it reads

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows), _BATCH)
        return np.concatenate([self._encode(self.maps(rows[at : at + _BATCH])) for at in starts])

    def attribute(self, rows: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """Share out slopes . (code - typical) among the cells of each row: (rows, side, side)."""
        return self._attribute(self.maps(rows), slopes, typical).reshape(-1, self.side, self.side)

    def maps(self, rows: np.ndarray) -> np.ndarray:
        maps = rows.reshape(len(rows), -1, self.side, self.side)[:, self.channels]
        return maps.astype(np.result_type(rows.dtype, np.float32), copy=False)

    @abstractmethod
    def _encode(self, maps: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """Each row's shares, in any shape."""


def places(side: int, dtype: np.dtype) -> np.ndarray:
    """Each cell's height and its distance from the midline, shaped (2, side * side)."""
    down, across = np.meshgrid(*[np.linspace(-1, 1, side, dtype=dtype)] * 2, indexing="ij")
    return np.stack([down.ravel(), np.abs(across.ravel())])


@dataclass(frozen=True, eq=False)
class Layout(Encoder, kind="layout"):
    """The maps as they lie, averaged over blocks. Left and right stay apart."""

    block: int

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        offsets = range(self.block)
        total = sum(maps[..., i :: self.block, j :: self.block] for i in offsets for j in offsets)
        return np.reshape(total, (len(maps), -1)) / self.block**2

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        coarse = self.side // self.block
        shares = (slopes * (self._encode(maps) - typical)).reshape(len(maps), -1, coarse, coarse)
        return shares.sum(axis=1).repeat(self.block, 1).repeat(self.block, 2) / self.block**2


@dataclass(frozen=True, eq=False)
class Focus(Encoder, kind="focus"):
    """The maps and the position, averaged where the slice is most solidly bright below the scalp.

    A lesion fills a hundredth of a slice, so any summary of the whole slice dilutes it.
    """

    solid: np.ndarray  # among `channels`: the eroded brightness of each contrast
    depth: int  # among `channels`
    scalp: tuple[float, float]  # the depths between which a cell comes to count
    softness: tuple[float, ...]  # for each average: a cell this much darker weighs 1 / e as much
    reach: float  # what a position of 1 is worth, in the maps' units

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        weights, values = self._weights(maps), self._values(maps)
        return (weights @ values.swapaxes(1, 2)).reshape(len(maps), -1)

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        weights, values = self._weights(maps), self._values(maps)
        slopes = slopes.reshape(len(maps), -1, values.shape[1])
        usual = (slopes * typical.reshape(slopes.shape[1:])).sum(axis=2, keepdims=True)
        return (weights * (slopes @ values - usual)).sum(axis=1)

    def _values(self, maps: np.ndarray) -> np.ndarray:
        where = np.broadcast_to(
            self.reach * places(self.side, maps.dtype), (len(maps), 2, self.side**2)
        )
        return np.concatenate([maps.reshape(*maps.shape[:2], -1), where], axis=1)

    def _weights(self, maps: np.ndarray) -> np.ndarray:
        """Shaped (rows, averages, cells)."""
        cells = maps.reshape(*maps.shape[:2], -1)
        outer, inner = self.scalp
        inside = ((cells[:, [self.depth]] - outer) / (inner - outer)).clip(0, 1)
        salience = cells[:, self.solid] * inside
        salience -= salience.max(axis=2, keepdims=True)
        weights = np.exp(np.concatenate([salience / each for each in self.softness], axis=1))
        return weights / weights.sum(axis=2, keepdims=True)
