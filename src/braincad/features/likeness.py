"""What two scans of one person share, for estimating patients."""

import numpy as np
from PIL import Image

from braincad.imaging.gradients import gradient_histograms
from braincad.scans.scan import Scan

VERSION = 1


def likeness(scan: Scan) -> np.ndarray:
    stack = scan.slices()[0]
    picture = Image.fromarray(np.ascontiguousarray(stack[len(stack) // 2].mean(axis=0)))
    small = np.asarray(picture.resize((128, 128), Image.Resampling.BILINEAR))
    cells = gradient_histograms(small, cell=8, bins=9)
    return np.sqrt(cells / (cells.sum(-1, keepdims=True) + 1e-9)).ravel().astype(np.float16)
