"""The ripplet transform of type I: curvelets whose anisotropy has a free degree."""

from functools import cache, partial

import numpy as np

from braincad.features.extractor import Extractor
from braincad.features.rows import rows_from_images
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Parameter

SCALES = 3
_SIZE = 128  # Of a slice.


def ripplet_bands(image: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """Split a square image into complex bands: the low-pass, then wedges from coarse to fine.

    The bands keep the image's size. The frame is tight, so together they have the image's energy.
    """
    from scipy import fft

    return fft.ifft2(fft.fft2(image) * _frequency_windows(len(image), degree), overwrite_x=True)


def pooled_bands(image: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """Average the low-pass band on a 16 x 16 grid, and each wedge's magnitude on a 4 x 4 grid.

    The image's side must be a multiple of 16.
    """
    bands = ripplet_bands(image, degree=degree)
    return np.concatenate([_pool(bands[:1].real, 16), _pool(np.abs(bands[1:]), 4)])


def ripplet_features(scan: PreprocessedScan, *, degree: int) -> np.ndarray:
    """Describe each slice by its `pooled_bands`."""
    return rows_from_images(scan.slices(_SIZE), partial(pooled_bands, degree=degree))


def _pool(bands: np.ndarray, side: int) -> np.ndarray:
    """Average each band on a grid of `side` cells a side, and flatten the result.

    `filters.block_means` sums in another order, which would change saved models' features slightly.
    """
    block = bands.shape[1] // side
    return bands.reshape(-1, side, block, side, block).mean(axis=2).mean(axis=3).ravel()


def _meyer_window(offset: np.ndarray) -> np.ndarray:
    """Evaluate Meyer's window on (-1, 1). The squares of its shifts by whole numbers sum to 1."""
    distance = np.minimum(np.abs(offset), 1)
    return np.cos(np.pi / 2 * distance**2 * (3 - 2 * distance))


@cache
def _frequency_windows(size: int, degree: int) -> np.ndarray:
    """Make polar wedges over half of the spectrum, which for a real image mirrors the other."""
    frequencies = np.fft.fftfreq(size)
    plane = frequencies + 1j * frequencies[:, np.newaxis]
    octave = np.log2(np.clip(np.abs(plane), 2.0 ** -(SCALES + 2), 1 / 4)) + SCALES + 2
    windows = [_meyer_window(octave)]
    for scale in range(1, SCALES + 1):
        radial = 2**0.5 * _meyer_window(octave - scale)
        # A wedge 2^j long is 2^(j / degree) wide: that scaling law is what defines ripplets.
        wedges = 4 * 2 ** (scale * (degree - 1) // degree)
        for wedge in range(wedges):
            angle = np.angle(plane * np.exp(-1j * np.pi * wedge / wedges))
            windows.append(radial * _meyer_window(angle * wedges / np.pi))
    return np.array(windows, dtype=np.float32)


RIPPLET = Extractor(
    name="ripplet",
    summary="the type I ripplet transform: its low-pass band, and the strength of the others",
    paper="dwt-pca-classifiers",
    parameters={"degree": Parameter("anisotropy; 2 gives curvelets", (4,), limits=(1, 16))},
    function=ripplet_features,
)
