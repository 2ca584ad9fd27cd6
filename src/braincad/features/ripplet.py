"""The ripplet transform of type I: curvelets whose anisotropy has a free degree."""

import functools

import numpy as np

SCALES = 3


def ripplet_bands(picture: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """A square picture's complex bands at full size: the low-pass, then wedges from coarse to fine.

    The frame is tight: the bands together have the picture's energy.
    """
    from scipy import fft

    return fft.ifft2(fft.fft2(picture) * _windows(len(picture), degree), overwrite_x=True)


def ripplet_features(picture: np.ndarray, *, degree: int = 4) -> np.ndarray:
    """The low-pass band on a 16x16 grid, then each wedge's mean magnitude on a 4x4 grid.

    The picture's side is a multiple of 16.
    """
    bands = ripplet_bands(picture, degree=degree)
    return np.concatenate([_block_means(bands[:1].real, 16), _block_means(np.abs(bands[1:]), 4)])


def _block_means(bands: np.ndarray, grid: int) -> np.ndarray:
    block = bands.shape[1] // grid
    return bands.reshape(-1, grid, block, grid, block).mean(axis=2).mean(axis=3).ravel()


def _bump(offset: np.ndarray) -> np.ndarray:
    """Meyer's window on (-1, 1). The squares of its shifts by whole numbers sum to 1."""
    rise = np.minimum(np.abs(offset), 1)
    return np.cos(np.pi / 2 * rise**2 * (3 - 2 * rise))


@functools.cache
def _windows(size: int, degree: int) -> np.ndarray:
    """Polar wedges over half of the spectrum, which for a real picture mirrors the other half."""
    frequencies = np.fft.fftfreq(size)
    plane = frequencies + 1j * frequencies[:, np.newaxis]
    octave = np.log2(np.clip(np.abs(plane), 2.0 ** -(SCALES + 2), 1 / 4)) + SCALES + 2
    windows = [_bump(octave)]
    for scale in range(1, SCALES + 1):
        # A wedge 2^j long is 2^(j / degree) wide: that scaling law is what defines ripplets.
        wedges = 4 * 2 ** (scale * (degree - 1) // degree)
        for wedge in range(wedges):
            turn = np.angle(plane * np.exp(-1j * np.pi * wedge / wedges))
            windows.append(2**0.5 * _bump(octave - scale) * _bump(turn * wedges / np.pi))
    return np.array(windows, dtype=np.float32)
