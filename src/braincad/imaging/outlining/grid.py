"""A coarse grid over a part of a volume, and the ways to it and back.

These give what `resize` would, but touch far less memory, which is where its time goes.
"""

from collections.abc import Callable

import numpy as np

from braincad.imaging.outlining import boxes
from braincad.imaging.outlining.boxes import Box
from braincad.imaging.windows import along_axes, resizing

_SLAB = 4  # coarse slices that are made at a time


class CoarseGrid:
    """It covers `area` with `shape` voxels. Boxes are counted in the whole volume."""

    def __init__(self, area: Box, shape: np.ndarray) -> None:
        self._area, self._shape = area, shape
        self._down = resizing(boxes.lengths(area), shape)
        self._up = resizing(shape, boxes.lengths(area))

    def shrink(self, values: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
        """Of a field that is 0 outside `box`. It is asked for its `values` a slab at a time."""
        sides = zip(self._down, boxes.within(box, self._area), strict=True)
        across, *in_plane = (matrix[:, side] for matrix, side in sides)
        coarse = np.zeros(self._shape, np.float32)
        for first in range(0, len(coarse), _SLAB):
            weights = across[first : first + _SLAB]
            if weights.any():
                (used,) = boxes.bounding_box(weights.max(0) > 0)
                slab = values(boxes.shifted((used,), box[:1]) + box[1:])
                coarse[first : first + _SLAB] = along_axes(
                    [weights[:, used], *in_plane], np.ascontiguousarray(slab, np.float32)
                )
        return coarse

    def enlarge(self, coarse: np.ndarray, box: Box) -> np.ndarray:
        """The voxels of `box`."""
        sides = zip(self._up, boxes.within(box, self._area), strict=True)
        return along_axes([matrix[side] for matrix, side in sides], coarse)

    def reach(self, marked: np.ndarray) -> Box:
        """The box of the voxels that `enlarge` makes from any of the `marked` coarse ones."""
        sides = zip(self._up, boxes.bounding_box(marked), strict=True)
        box = tuple(boxes.bounding_box(matrix[:, side] > 0)[0] for matrix, side in sides)
        return boxes.shifted(box, self._area)
