"""Grey-level dilation."""

import numpy as np


def local_maximum(pictures: np.ndarray, radius: int) -> np.ndarray:
    """Over a square around each pixel. Each pass doubles the width covered, so few are needed."""
    width = 2 * radius + 1
    padded = np.pad(pictures, [(0, 0)] * (pictures.ndim - 2) + [(radius, radius)] * 2, "edge")
    for _ in range(2):
        covered = 1
        while covered < width:
            step = min(covered, width - covered)
            padded = np.maximum(padded[..., :-step, :], padded[..., step:, :])
            covered += step
        padded = padded.swapaxes(-1, -2)
    return padded
