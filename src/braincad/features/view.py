"""A scan as feature extractors see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from braincad.features.frame import Frame
from braincad.imaging.head import Head, darken_backdrop, find_head
from braincad.scans.scan import Scan

MOST_SLICES = 16  # taken from a volume, evenly spaced through the head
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
        levels, rows, columns = self.head_box
        window: tuple[int, ...] = (columns.start, rows.start, columns.stop, rows.stop)
        if self.frame:
            window = self.frame.window(rows, columns, self.first_contrast[0].shape[1:])
        depth = levels.stop - levels.start
        count = min(depth, MOST_SLICES)
        chosen = levels.start + ((np.arange(count) + 0.5) * depth / count).astype(int)
        parts = [
            self._squared(_scaled(stack[chosen], head), window, size)
            for stack, head in self._contrasts
        ]
        return np.stack(parts, axis=1)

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

    def _squared(self, stack: np.ndarray, window: tuple[int, ...], size: int) -> np.ndarray:
        extent = np.subtract(window[2:], window[:2])[::-1] * self.scan.slices()[1]
        longest = size * (1 if self.frame else _FILL)
        height, width = (max(1, round(side)) for side in extent * longest / extent.max())
        top, left = (size - height) // 2, (size - width) // 2
        squares = np.zeros((len(stack), size, size), np.float32)
        for square, pixels in zip(squares, stack, strict=True):
            part = Image.fromarray(pixels).crop((window[0], window[1], window[2], window[3]))
            resized = part.resize((width, height), Image.Resampling.BILINEAR)
            square[top : top + height, left : left + width] = np.asarray(resized)
        return squares


def _scaled(pixels: np.ndarray, head: Head) -> np.ndarray:
    scaled = np.subtract(pixels, head.background, order="C")
    scaled /= _CEILING * (head.median - head.background) or 1
    return scaled.clip(0, 1, out=scaled)
