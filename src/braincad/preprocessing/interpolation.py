"""Compiled trilinear interpolation of volumes with many channels, which SimpleITK does slowly."""

import numpy as np

from braincad.runtime.compiled import kernel


def grid_points(affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Apply `affine` to every index of a grid. The result is float32, shaped (*shape, 3)."""
    x, y, z = (np.outer(np.arange(n), affine[:3, axis]).astype("f4") for axis, n in enumerate(shape))
    return (x[:, None, None] + y[:, None]) + (z + affine[:3, 3].astype("f4"))


def interpolate(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Read a volume shaped (x, y, z, channels) at `points`, which are indices shaped (..., 3).

    The result is float32, shaped (..., channels). Beyond its edges, the volume repeats them.
    """
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    return _interpolate(np.ascontiguousarray(volume), flat).reshape(*points.shape[:-1], -1)


@kernel
def _interpolate(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.zeros((len(points), volume.shape[3]), np.float32)
    for index in range(len(points)):
        x = min(max(points[index, 0], 0), volume.shape[0] - 1)
        y = min(max(points[index, 1], 0), volume.shape[1] - 1)
        z = min(max(points[index, 2], 0), volume.shape[2] - 1)
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            weight = np.float32((1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k)))
            if weight > 1e-6:  # A corner beyond the edge has no weight.
                for channel in range(volume.shape[3]):
                    values[index, channel] += weight * volume[i, j, k, channel]
    return values
