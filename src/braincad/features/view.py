"""A scan as feature extractors see it."""

from dataclasses import dataclass

import numpy as np

from braincad.scans.scan import Scan


@dataclass(frozen=True)
class View:
    """A scan with its prompt. It holds no label and no reference mask."""

    scan: Scan
    box: tuple[int, ...] | None = None  # around the lesion: x0, y0, x1, y1, and in a volume z0, z1
    crop: bool = True  # False for scans in a common atlas space, which keep their frame

    def slices(self, size: int) -> np.ndarray:
        """Standard slices, shaped (slices, contrasts, size, size): float32 from 0 to 1."""
        from PIL import Image

        stack = self.scan.slices()[0]
        middle = stack[len(stack) // 2]
        resized = [Image.fromarray(np.ascontiguousarray(c)).resize((size, size)) for c in middle]
        return np.clip(np.array([resized]) / np.percentile(middle, 99), 0, 1).astype(np.float32)
