"""A fingerprint that survives re-saving, by which copies of a scan are found."""

import numpy as np

from braincad.features.grey import grey_image
from braincad.imaging.thumbnail import thumbnail
from braincad.io.scan import Scan

VERSION = 3
GRIDS = {2: (64, 64), 3: (16, 16, 16)}  # by the number of axes
_BLUR = {2: 1 / 80, 3: 1 / 50}


def fingerprint(scan: Scan) -> np.ndarray:
    """4,097 bytes: the number of axes, then a thumbnail of the head on that one of `GRIDS`."""
    image = grey_image(scan)
    small = thumbnail(image, GRIDS[image.ndim], blur=_BLUR[image.ndim]).ravel()
    levels = small * (255 / max(float(small.max()), 1e-6)) + 0.5
    return np.concatenate([[image.ndim], levels], dtype=np.uint8, casting="unsafe")
