"""A scan as feature extractors see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.features.crop import MOST_SLICES, Crop
from braincad.features.frame import Frame
from braincad.imaging.alignment.record import Alignment
from braincad.imaging.head import Head, darken_backdrop, find_head
from braincad.imaging.resampling import resample, slab_means
from braincad.runtime.cache import Arrays
from braincad.io.scan import Scan

if TYPE_CHECKING:
    from braincad.features.slabs import Slabs

__all__ = ["MOST_SLICES", "View"]

_FILL = 0.95  # the share of a cropped slice that the head's longer side takes


@dataclass(frozen=True)
class View:
    """A scan with its prompt. It holds no label and no reference mask."""

    scan: Scan
    box: tuple[int, ...] | None = None  # around the lesion: x0, y0, x1, y1, and in a volume z0, z1
    frame: Frame | None = None  # kept in place of the crop, for pictures in a common atlas space
    remember: Callable[[Callable[[], Arrays]], Arrays] | None = None  # caches the alignment

    def slices(self, size: int) -> np.ndarray:
        """Standard slices, shaped (slices, contrasts, size, size): float32 from 0 to 1.

        An aligned volume gives slabs of the brain in MNI space. Otherwise the head is centred with
        its proportions kept, and all that lies outside its bounding box is dropped, since margins
        tell more about the scanner and the file than about the patient.
        """
        return self._cut.slices(size)

    def on_scan_grid(self, maps: np.ndarray) -> np.ndarray:
        """Maps that lie on `slices(size)`, shaped (slices, size, size), on the scan's own grid.

        The result is float32, shaped (x, y, z), and 0 where the slices do not reach.
        """
        places = self.to_stored @ self._cut.places(maps.shape[-1])
        return resample(maps.T, np.linalg.inv(places), self.scan.shape)

    def from_scan_grid(self, voxels: np.ndarray, size: int) -> np.ndarray:
        """The inverse of `on_scan_grid`. Of a mask, it gives the share of each pixel covered."""
        places = self.to_stored @ self._cut.places(size)
        return slab_means(voxels, places, (size, size, len(self._cut.levels))).T

    def standard_affine(self, size: int) -> np.ndarray | None:
        """The NIfTI affine, into MNI space, of `maps.T`. It is the same for every scan.

        None unless this is an aligned volume that reaches all the standard slices.
        """
        cut = self._cut
        return None if isinstance(cut, Crop) or not cut.complete else cut.affine(size)

    @cached_property
    def alignment(self) -> Alignment | None:
        """Of a volume, even if it failed. A picture has none."""
        if self.scan.is_picture:
            return None
        return Alignment.from_arrays(self.remember(self._align) if self.remember else self._align())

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

    @cached_property
    def _cut(self) -> "Crop | Slabs":
        if self.alignment and not self.alignment.failed:
            from braincad.features.slabs import Slabs

            return Slabs(self._contrasts, self.alignment)
        levels, rows, columns = self.head_box
        window: tuple[int, ...] = (columns.start, rows.start, columns.stop, rows.stop)
        if self.frame:
            window = self.frame.window(rows, columns, self.first_contrast[0].shape[1:])
        fill = 1 if self.frame else _FILL
        return Crop(self._contrasts, levels, window, self.scan.slices()[1], fill)

    @property
    def to_stored(self) -> np.ndarray:
        """The affine from (column, row, slice) of `scan.slices()` to the scan's voxels."""
        if self.scan.is_picture:
            return np.eye(4)
        from nibabel import orientations

        stored = orientations.io_orientation(self.scan.affine)
        turn = orientations.ornt_transform(stored, orientations.axcodes2ornt("LPS"))
        return orientations.inv_ornt_aff(turn, self.scan.shape)

    def _align(self) -> Arrays:
        from braincad.imaging.alignment.search import align

        affine = self.scan.affine @ self.to_stored
        with threadpool_limits(1):  # or its sums, and so the result, would depend on the cores
            return align(self._contrasts, affine, in_mm=self.scan.in_mm).arrays()
