"""A scan as feature extractors see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from braincad.features.frame import Frame
from braincad.imaging.head import Head, darken_backdrop, find_head
from braincad.imaging.resampling import finer, grid, resample, slab_means
from braincad.scans.scan import Scan

MOST_SLICES = 32  # of a volume
_CEILING = 3.0  # times the median of the tissue; enhancing tumours lie below it
_FILL = 0.95  # the share of a standard slice that the head's longer side takes


@dataclass(frozen=True)
class View:
    """A scan with its prompt. It holds no label and no reference mask."""

    scan: Scan
    box: tuple[int, ...] | None = None  # around the lesion: x0, y0, x1, y1, and in a volume z0, z1
    frame: Frame | None = None  # kept in place of the crop, for scans in a common atlas space

    def slices(self, size: int) -> np.ndarray:
        """Standard slices, shaped (slices, contrasts, size, size): float32 from 0 to 1.

        The head is centred with its proportions kept. All that lies outside its bounding box is
        dropped, since margins tell more about the scanner and the file than about the patient.
        """
        parts = [
            self._squared(_scaled(self._slabs(stack), head), size)
            for stack, head in self._contrasts
        ]
        return np.stack(parts, axis=1)

    def on_scan_grid(self, maps: np.ndarray) -> np.ndarray:
        """Maps that lie on `slices(size)`, shaped (slices, size, size), on the scan's own grid.

        The result is float32, shaped (x, y, z), and 0 where the slices do not reach.
        """
        return resample(maps.T, np.linalg.inv(self._places(maps.shape[-1])), self.scan.shape)

    def from_scan_grid(self, voxels: np.ndarray, size: int) -> np.ndarray:
        """The inverse of `on_scan_grid`. Of a mask, it gives the share of each pixel covered."""
        return slab_means(voxels, self._places(size), (size, size, len(self._levels))).T

    def standard_affine(self, size: int) -> np.ndarray | None:
        """The NIfTI affine, into MNI space, of `maps.T`. None unless this is an aligned volume."""
        return None

    @cached_property
    def head_box(self) -> tuple[slice, ...]:
        """The slices, rows and columns of `scan.slices()` that hold the head in any contrast."""
        return tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*(head.box for _, head in self._contrasts), strict=True)
        )

    @property
    def first_contrast(self) -> tuple[np.ndarray, Head]:
        """Its slices, shaped (slices, rows, columns), and the head in them."""
        return self._contrasts[0]

    @cached_property
    def _contrasts(self) -> list[tuple[np.ndarray, Head]]:
        stacks = map(darken_backdrop, self.scan.slices()[0].swapaxes(0, 1))
        return [(stack, find_head(stack)) for stack in stacks]

    @property
    def _levels(self) -> range:
        """The first slice of each slab."""
        span = self.head_box[0]
        return range(span.start, span.stop, -((span.start - span.stop) // MOST_SLICES))

    def _slabs(self, stack: np.ndarray) -> np.ndarray:
        levels = self._levels
        if levels.step == 1:
            return stack[levels.start : levels.stop]
        slabs = (np.ascontiguousarray(stack[level : level + levels.step]) for level in levels)
        return np.stack([slab.mean(axis=0) for slab in slabs])

    @cached_property
    def _window(self) -> tuple[int, ...]:
        _, rows, columns = self.head_box
        if self.frame:
            return self.frame.window(rows, columns, self.first_contrast[0].shape[1:])
        return columns.start, rows.start, columns.stop, rows.stop

    def _fitted(self, size: int) -> tuple[int, int, int, int]:
        """Where the window lies in a standard slice: left, top, width and height."""
        extent = np.subtract(self._window[2:], self._window[:2])[::-1] * self.scan.slices()[1]
        longest = size * (1 if self.frame else _FILL)
        height, width = (max(1, round(side)) for side in extent * longest / extent.max())
        return (size - width) // 2, (size - height) // 2, width, height

    def _squared(self, stack: np.ndarray, size: int) -> np.ndarray:
        window, (left, top, width, height) = self._window, self._fitted(size)
        squares = np.zeros((len(stack), size, size), np.float32)
        for square, pixels in zip(squares, stack, strict=True):
            part = Image.fromarray(pixels).crop((window[0], window[1], window[2], window[3]))
            resized = part.resize((width, height), Image.Resampling.BILINEAR)
            square[top : top + height, left : left + width] = np.asarray(resized)
        return squares

    def _places(self, size: int) -> np.ndarray:
        """The affine from a standard slice's (column, row, slice) to the scan's voxels."""
        window, (left, top, width, height) = self._window, self._fitted(size)
        zoom = width / (window[2] - window[0]), height / (window[3] - window[1])
        return (
            _upright_to_stored(self.scan)
            @ grid([1, 1, 1], [*window[:2], self._levels.start])
            @ finer([*zoom, 1 / self._levels.step])
            @ grid([1, 1, 1], [-left, -top, 0])
        )


def _upright_to_stored(scan: Scan) -> np.ndarray:
    """The affine from (column, row, slice) of `scan.slices()` to the scan's voxels."""
    if scan.is_picture:
        return np.eye(4)
    from nibabel import orientations

    turn = orientations.ornt_transform(
        orientations.io_orientation(scan.affine), orientations.axcodes2ornt("LPS")
    )
    return orientations.inv_ornt_aff(turn, scan.shape)


def _scaled(pixels: np.ndarray, head: Head) -> np.ndarray:
    scaled = np.subtract(pixels, head.background, order="C")
    scaled /= _CEILING * (head.median - head.background) or 1
    return scaled.clip(0, 1, out=scaled)
