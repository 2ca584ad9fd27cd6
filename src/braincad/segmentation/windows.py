"""Square windows on a scan's slices, around the head or around a lesion, as networks see them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from braincad.io.scan import Scan
from braincad.preprocessing.head import scaled
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.regions import Region

# An ROI's side is a multiple of the lesion's, plus a share of the head's, so that even a tiny
# lesion is seen in context.
_ROI_LESION_SIDES = 1.5
_ROI_HEAD_SHARE = 0.12
# In training, an ROI is moved and scaled at random by about these shares of its side.
_JITTER_SHIFT = 0.09
_JITTER_SCALE = 0.2


class Window(NamedTuple):
    """Pillow's rectangle of pixels. Unlike a region it may reach past its slice, where all is 0."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, planes: np.ndarray, size: int) -> np.ndarray:
        """Resample (planes, rows, columns), from 0 to 1, to (planes, size, size) in uint8."""
        crops = [
            Image.fromarray(plane.astype(np.float32))
            .crop(self)
            .resize((size, size), Image.Resampling.BICUBIC)
            for plane in planes
        ]
        return np.rint(255 * np.array(crops).clip(0, 1)).astype(np.uint8)

    def paste(self, square: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Resample a map of the window back onto a slice of `shape`, which is 0 elsewhere."""
        extent = self.right - self.left, self.bottom - self.top
        resized = Image.fromarray(square).resize(extent, Image.Resampling.BILINEAR)
        whole_slice = -self.left, -self.top, shape[1] - self.left, shape[0] - self.top
        return np.array(resized.crop(whole_slice))


@dataclass(frozen=True, eq=False)
class NormalisedSlices:
    """Every slice of a scan at its own resolution, with intensities scaled by the whole head's."""

    pixels: np.ndarray  # From 0 to 1, shaped (slices, contrasts, rows, columns).
    spacing: np.ndarray  # A pixel's width and height.
    head: Region  # The slices, rows and columns that hold the head.

    @classmethod
    def of(cls, scan: Scan) -> Self:
        """Find the head in each contrast of a scan, and scale its intensities."""
        preprocessed = PreprocessedScan(scan)
        slices, (height, width) = scan.slices()
        pixels = np.empty(slices.shape, np.float32)
        for contrast, (stack, head) in enumerate(preprocessed.contrasts):
            pixels[:, contrast] = scaled(stack, head.background, head.median)
        return cls(pixels, np.array([width, height]), preprocessed.head_box)

    @property
    def head_slices(self) -> range:
        """The indices of the slices that hold the head."""
        return range(self.head[0].start, self.head[0].stop)

    def head_window(self) -> Window:
        """Give the smallest window that holds the head and is square in millimetres."""
        return self._square(*self._centre_and_side(self.head[1:]))

    def roi_window(self, region: Region, jitter: np.random.Generator | None = None) -> Window:
        """Give a square window around a 2D region. `jitter` moves and scales it a little."""
        centre, side = self._centre_and_side(region)
        _, head_side = self._centre_and_side(self.head[1:])
        side = _ROI_LESION_SIDES * side + _ROI_HEAD_SHARE * head_side
        if jitter is not None:
            centre = centre + side * jitter.normal(0, _JITTER_SHIFT, 2)
            side *= jitter.lognormal(0, _JITTER_SCALE)
        return self._square(centre, side)

    def _centre_and_side(self, region: Region) -> tuple[np.ndarray, float]:
        """Give a 2D region's centre (x, y) and its longer side, in the units of `spacing`."""
        rows, columns = region
        ends = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) * self.spacing
        return ends.mean(axis=0), float(np.ptp(ends, axis=0).max())

    def _square(self, centre: np.ndarray, side: float) -> Window:
        extent = np.maximum(np.round(side / self.spacing), 1)
        corner = np.round(centre / self.spacing - extent / 2)
        return Window(*np.r_[corner, corner + extent].astype(int).tolist())
