"""Standard slices by cropping to the head: for pictures, and volumes that failed to align."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from braincad.imaging.head import Head, scaled
from braincad.imaging.resampling import finer, grid

MOST_SLICES = 32  # a volume with more is cut into slabs


@dataclass(frozen=True, eq=False)
class Crop:
    contrasts: Sequence[tuple[np.ndarray, Head]]  # each shaped (slices, rows, columns)
    span: slice  # the slices that hold the head
    window: tuple[int, ...]  # left, top, right, bottom
    pixel: tuple[float, float]  # height and width
    fill: float  # the share of a standard slice that the window's longer side takes

    @property
    def levels(self) -> range:
        """The first slice of each slab."""
        start, stop = self.span.start, self.span.stop
        return range(start, stop, -((start - stop) // MOST_SLICES))

    def slices(self, size: int) -> np.ndarray:
        parts = [
            self._squared(scaled(self._slabs(stack), head.background, head.median), size)
            for stack, head in self.contrasts
        ]
        return np.stack(parts, axis=1)

    def places(self, size: int) -> np.ndarray:
        """The affine from (column, row, slice) of `slices(size)` to those of the contrasts."""
        window, (left, top, width, height) = self.window, self._fitted(size)
        zoom = width / (window[2] - window[0]), height / (window[3] - window[1])
        return (
            grid([1, 1, 1], [*window[:2], self.levels.start])
            @ finer([*zoom, 1 / self.levels.step])
            @ grid([1, 1, 1], [-left, -top, 0])
        )

    def _slabs(self, stack: np.ndarray) -> np.ndarray:
        step = self.levels.step
        if step == 1:
            return stack[self.span]
        slabs = (np.ascontiguousarray(stack[level : level + step]) for level in self.levels)
        return np.stack([slab.mean(axis=0) for slab in slabs])

    def _fitted(self, size: int) -> tuple[int, int, int, int]:
        """Where the window lies in a standard slice: left, top, width and height."""
        extent = np.subtract(self.window[2:], self.window[:2])[::-1] * self.pixel
        longest = size * self.fill
        height, width = (max(1, round(side)) for side in extent * longest / extent.max())
        return (size - width) // 2, (size - height) // 2, width, height

    def _squared(self, stack: np.ndarray, size: int) -> np.ndarray:
        window, (left, top, width, height) = self.window, self._fitted(size)
        squares = np.zeros((len(stack), size, size), np.float32)
        for square, pixels in zip(squares, stack, strict=True):
            part = Image.fromarray(pixels).crop((window[0], window[1], window[2], window[3]))
            resized = part.resize((width, height), Image.Resampling.BILINEAR)
            square[top : top + height, left : left + width] = np.asarray(resized)
        return squares
