"""Encoders summarise a row that is a stack of square maps, and can say which cells mattered."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from braincad.features.cells import block_means
from braincad.predictors.descriptors import Describer
from braincad.predictors.predictor import Predictor

_BATCH = 16  # rows at once: their descriptors then stay in the processor's cache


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


@dataclass(frozen=True, eq=False)
class Mirrored(Encoder, kind="mirrored"):
    """The sum of another encoder's codes for the maps and for their mirror image."""

    encoder: Encoder
    order: np.ndarray  # among `channels`: the map that takes each one's place in a mirror

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        return self.encoder._encode(maps) + self.encoder._encode(maps[:, self.order, :, ::-1])

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        plain, mirrored = (
            self.encoder._attribute(each, slopes, typical / 2).reshape(-1, self.side, self.side)
            for each in (maps, maps[:, self.order, :, ::-1])
        )
        return plain + mirrored[..., ::-1]


@dataclass(frozen=True, eq=False)
class Layout(Encoder, kind="layout"):
    """The maps as they lie, averaged over blocks. Left and right stay apart."""

    block: int

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        return block_means(maps, self.block).reshape(len(maps), -1)

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        coarse = self.side // self.block
        shares = (slopes * (self._encode(maps) - typical)).reshape(len(maps), -1, coarse, coarse)
        return shares.sum(axis=1).repeat(self.block, 1).repeat(self.block, 2) / self.block**2


@dataclass(frozen=True, eq=False)
class MeanDescriptor(Encoder, kind="mean-descriptor"):
    describer: Describer

    def _encode(self, maps: np.ndarray) -> np.ndarray:
        descriptors = self.describer.describe(maps)
        return descriptors.weighted(descriptors.values).mean(axis=2)

    def _attribute(self, maps: np.ndarray, slopes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        descriptors = self.describer.describe(maps)
        shares = slopes[:, np.newaxis] @ (descriptors.values - typical[:, np.newaxis])
        return descriptors.on_map(descriptors.weighted(shares)[:, 0] / shares.shape[2], self.side)
