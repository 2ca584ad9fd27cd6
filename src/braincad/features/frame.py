"""The common frame of pictures that lie in one atlas space."""

from dataclasses import dataclass

import numpy as np

_TYPICAL, _WORST = 0.0125, 0.08  # how far heads' edges stray in one space, as shares of the scan


@dataclass(frozen=True)
class Frame:
    """Where the head usually lies: its margins, as shares of the scan.

    The lower edge is left out, as it follows the neck or the brain stem from slice to slice.
    """

    aspect: float  # rows over columns
    top: float
    left: float
    right: float

    @classmethod
    def shared_by(cls, shapes: np.ndarray, margins: np.ndarray) -> "Frame | None":
        """The frame of pictures of one size with every head in the same place, else None.

        Volumes need none, since each is aligned to the template.
        """
        if len(shapes) < 10 or shapes[0, 0] > 1 or (shapes != shapes[0]).any():
            return None
        usual = np.median(margins, axis=0)
        offsets = np.abs(margins - usual)
        if offsets.mean() > _TYPICAL or offsets.max() > _WORST:
            return None
        # Rounded, so that the folds of a cohort agree and can share features.
        return cls(float(shapes[0, 2] / shapes[0, 3]), *usual.round(2).tolist())

    def window(self, rows: slice, columns: slice, shape: tuple[int, ...]) -> tuple[int, ...]:
        """(left, top, right, bottom) of the frame in a scan whose head spans `rows` and `columns`.

        That is the whole scan, unless it was trimmed, padded or never aligned.
        """
        offsets = margins_around(rows, columns, shape) - [self.top, self.left, self.right]
        if abs(shape[0] / shape[1] - self.aspect) < 0.01 and np.abs(offsets).max() <= _WORST:
            return 0, 0, shape[1], shape[0]
        width = (columns.stop - columns.start) / max(1 - self.left - self.right, 0.05)
        height = width * self.aspect
        left, top = round(columns.start - self.left * width), round(rows.start - self.top * height)
        return left, top, left + round(width), top + max(1, round(height))


def margins_around(rows: slice, columns: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Top, left and right, as shares of `shape`."""
    return np.array([rows.start / shape[0], columns.start / shape[1], 1 - columns.stop / shape[1]])
