"""What two scans of one person share, for estimating patients."""

import numpy as np
from PIL import Image

from braincad.features.grey import grey_image
from braincad.imaging.gradients import gradient_histograms
from braincad.imaging.thumbnail import thumbnail
from braincad.io.scan import Scan

VERSION = 2
_SIDE, _CELL, _BINS = 96, 6, 8
_FAINT = 1.0  # a cell with less gradient than this, in tissue units, counts for less


def likeness(scan: Scan) -> np.ndarray:
    """Two descriptions of the directions of a scan's edges, as bytes shaped (2, 2048).

    The first of a picture is of its whole frame, since the slices of a series share the head's
    place in it. The second is of the head alone, for pictures that were cropped one by one.
    A volume's are of four axial and of four coronal slabs of the head.
    """
    image = grey_image(scan)
    pictures = _of_picture(image) if scan.is_picture else _of_volume(image)
    cells = gradient_histograms(np.array(pictures), cell=_CELL, bins=_BINS)
    cells *= 255 / (cells.sum(axis=-1, keepdims=True) + _FAINT)
    return cells.round().astype(np.uint8).reshape(2, -1)


def _of_picture(pixels: np.ndarray) -> list[np.ndarray]:
    frame = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return [np.asarray(frame), thumbnail(pixels, (_SIDE, _SIDE), blur=1 / 250)]


def _of_volume(voxels: np.ndarray) -> list[np.ndarray]:
    side = _SIDE // 2
    head = thumbnail(voxels, (side,) * 3, blur=1 / 100)
    slabs = [head.take(np.arange(3, 7) * side // 9, axis).swapaxes(0, axis) for axis in (0, 1)]
    return [np.block([[a, b], [c, d]]) for a, b, c, d in slabs]
