"""The general look of a scan, by which unfamiliar ones are told."""

import numpy as np

from braincad.features.grey import grey_image
from braincad.imaging.thumbnail import thumbnail
from braincad.io.scan import Scan

VERSION = 2
_SIDE, _BLUR = 48, 1 / 100

_places = np.arange(_SIDE, dtype=np.float32) - (_SIDE - 1) / 2
_radii = np.hypot(_places, _places[:, None])
_DOWN, _ACROSS = _places[:, None] / _radii, _places / _radii  # the outward direction
_RINGS = np.argsort(_radii, axis=None, kind="stable").reshape(8, -1)
_RANKS = (np.array([0.1, 0.35, 0.65, 0.9]) * _RINGS.shape[1]).astype(int)
_SMOOTH = np.exp(-np.minimum((_places - _places[:, None]) ** 2, 50) / 2)
_SMOOTH /= _SMOOTH.sum(axis=1, keepdims=True)
_SLOPE = np.asarray(np.gradient(np.eye(_SIDE, dtype=np.float32), axis=0))


def appearance(scan: Scan) -> np.ndarray:
    """128 numbers: four quantiles of four maps in each of 8 rings about the head's centre.

    The maps are brightness, fine detail, and the slopes across and along the rings. Rings tell
    scalp, skull and brain apart but not left from right, so a lesion changes little, and another
    contrast, a stripped skull or a photograph much. A volume gives the mean of three axial slabs.
    """
    image = grey_image(scan)
    if scan.is_picture:
        slabs = thumbnail(image, (_SIDE, _SIDE), blur=_BLUR)[np.newaxis]
    else:
        slabs = thumbnail(image, (7, _SIDE, _SIDE), blur=_BLUR)[2:5]
    down, across = _SLOPE @ slabs, slabs @ _SLOPE.T
    maps = [
        slabs,
        slabs - _SMOOTH @ slabs @ _SMOOTH.T,
        down * _DOWN + across * _ACROSS,
        np.abs(across * _DOWN - down * _ACROSS),
    ]
    rings = np.reshape(maps, (len(maps), len(slabs), -1)).take(_RINGS, axis=-1)
    quantiles = np.sort(rings)[..., _RANKS]
    # Compressed, so that a feature varies about as much where it is high as where it is low.
    compressed = np.concatenate([np.sqrt(quantiles[:1] + 0.05), np.arcsinh(15 * quantiles[1:]) / 4])
    return compressed.mean(axis=1).ravel()
