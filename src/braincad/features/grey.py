"""A scan as one grey image, for comparing it with other scans."""

import numpy as np

from braincad.imaging.thumbnail import tissue_units
from braincad.io.scan import Scan


def grey_image(scan: Scan) -> np.ndarray:
    """The mean of the contrasts, each in `tissue_units`.

    A picture is shaped (rows, columns), and a volume (axial slices, rows, columns).
    """
    stack = scan.slices()[0]
    contrasts = stack[0] if scan.is_picture else stack.swapaxes(0, 1)
    images = [tissue_units(np.ascontiguousarray(contrast)) for contrast in contrasts]
    return images[0] if len(images) == 1 else np.mean(images, axis=0)
