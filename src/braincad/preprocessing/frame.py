"""The common frame of 2D images that were already registered to one atlas."""

from dataclasses import dataclass
from typing import Self

import numpy as np

Window = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.

_MIN_SCANS = 10  # Fewer heads might lie in one place by chance.
# How far the edges of registered heads lie from their usual place, as shares of the image.
_MAX_MEAN_OFFSET, _MAX_OFFSET = 0.0125, 0.08
_MAX_OUTLIER_SHARE = 0.1  # Of the scans, which may be shifted further or have another size.


@dataclass(frozen=True)
class Frame:
    """Where the head usually lies in a cohort's images.

    Attributes
    ----------
    aspect
        The images' rows over their columns.
    top, left, right
        The margins around the head, as shares of the image. The lower margin is left out, since
        it follows the neck or the brain stem from slice to slice.
    """

    aspect: float
    top: float
    left: float
    right: float

    @classmethod
    def shared_by(cls, shapes: np.ndarray, margins: np.ndarray) -> Self | None:
        """Find the frame of 2D images of one size whose heads lie in one place, or else None.

        `shapes` holds each scan's slices, contrasts, rows and columns, and `margins` what
        `head_margins` gives. A few outliers are ignored, so that the answer does not depend on
        which fold they fall in. Volumes need no frame, since each is registered to the template.
        """
        if len(shapes) < _MIN_SCANS:
            return None
        usual_shape = np.median(shapes, axis=0)
        same_size = margins[(shapes == usual_shape).all(axis=1)]
        if usual_shape[0] > 1 or not len(same_size):
            return None
        offsets = np.abs(same_size - np.median(same_size, axis=0))
        inliers = same_size[offsets.max(axis=1) <= _MAX_OFFSET]
        if len(shapes) - len(inliers) > _MAX_OUTLIER_SHARE * len(shapes):
            return None
        usual = np.median(inliers, axis=0)
        if np.abs(inliers - usual).mean() > _MAX_MEAN_OFFSET:
            return None
        # The margins are rounded so that the folds of a cohort agree and can share features.
        return cls(float(usual_shape[2] / usual_shape[3]), *usual.round(2).tolist())

    def window(self, margins: np.ndarray, shape: tuple[int, ...]) -> Window:
        """Locate the frame in an image of `shape` (rows, columns) whose head has these `margins`.

        That is the whole image, unless it was trimmed, padded or never registered. Then the frame
        is placed around the head, and may reach beyond the image.
        """
        height, width = shape
        offsets = np.abs(margins - [self.top, self.left, self.right])
        if abs(height / width - self.aspect) < 0.01 and offsets.max() <= _MAX_OFFSET:
            return 0, 0, width, height
        head_top, head_left = round(margins[0] * height), round(margins[1] * width)
        head_width = round((1 - margins[2]) * width) - head_left
        frame_width = head_width / max(1 - self.left - self.right, 0.05)
        frame_height = frame_width * self.aspect
        left = round(head_left - self.left * frame_width)
        top = round(head_top - self.top * frame_height)
        return left, top, left + round(frame_width), top + max(1, round(frame_height))


def head_margins(rows: slice, columns: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Measure the top, left and right margins around a head, as shares of the image's `shape`."""
    return np.array([rows.start / shape[0], columns.start / shape[1], 1 - columns.stop / shape[1]])
