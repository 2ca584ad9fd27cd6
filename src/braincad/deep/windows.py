"""Cut square pictures out of a scan's own slices, and lay maps of them back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from braincad.features.view import View
from braincad.imaging.head import darken_backdrop, find_head, scaled
from braincad.io.scan import Scan

_LOOSENESS = 1.5  # a close-up's side, in lengths of the lesion,
_SURROUND = 0.12  # plus this share of the head's, so that a speck is seen in its setting


class Window(NamedTuple):
    """In pixels, upper ends excluded. It may reach past its slice, where all is 0."""

    left: int
    top: int
    right: int
    bottom: int

    def cut(self, planes: np.ndarray, size: int) -> np.ndarray:
        """From (planes, rows, columns), from 0 to 1, to (planes, size, size) in bytes."""
        parts = [
            Image.fromarray(plane.astype(np.float32))
            .crop(self)
            .resize((size, size), Image.Resampling.BICUBIC)
            for plane in planes
        ]
        return np.rint(255 * np.array(parts).clip(0, 1)).astype(np.uint8)

    def lay(self, square: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The inverse of `cut` for one plane, on a slice of `shape`."""
        extent = self.right - self.left, self.bottom - self.top
        part = Image.fromarray(square).resize(extent, Image.Resampling.BILINEAR)
        around = -self.left, -self.top, shape[1] - self.left, shape[0] - self.top
        return np.array(part.crop(around))


@dataclass(frozen=True, eq=False)
class Stack:
    """Every slice of a scan, as it was acquired, on the intensity scale of the whole head."""

    pixels: np.ndarray  # (slices, contrasts, rows, columns), from 0 to 1
    spacing: np.ndarray  # a pixel's width and height
    box: tuple[slice, ...]  # the slices, rows and columns that hold the head

    @classmethod
    def of(cls, scan: Scan) -> "Stack":
        slices, spacing = scan.slices()
        pixels = np.empty(slices.shape, np.float32)
        for contrast, stack in enumerate(map(darken_backdrop, slices.swapaxes(0, 1))):
            head = find_head(stack)
            pixels[:, contrast] = scaled(stack, head.background, head.median)
        return cls(pixels, np.array(spacing[::-1]), View(scan).head_box)

    @property
    def levels(self) -> range:
        return range(self.box[0].start, self.box[0].stop)

    def whole(self) -> Window:
        return self._square(*self._measure(*self.box[1:]))

    def around(
        self, rows: slice, columns: slice, *, rng: np.random.Generator | None = None
    ) -> Window:
        """A close-up of a box with its surroundings; with `rng`, one that misses it a little."""
        centre, side = self._measure(rows, columns)
        side = _LOOSENESS * side + _SURROUND * self._measure(*self.box[1:])[1]
        if rng:
            centre, side = centre + side * rng.normal(0, 0.09, 2), side * rng.lognormal(0, 0.2)
        return self._square(centre, side)

    def _measure(self, rows: slice, columns: slice) -> tuple[np.ndarray, float]:
        """A box's centre (x, y) and its longer side, in the units of `spacing`."""
        ends = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) * self.spacing
        return ends.mean(axis=0), float(np.ptp(ends, axis=0).max())

    def _square(self, centre: np.ndarray, side: float) -> Window:
        extent = np.maximum(np.round(side / self.spacing), 1)
        corner = np.round(centre / self.spacing - extent / 2)
        return Window(*np.r_[corner, corner + extent].astype(int).tolist())
