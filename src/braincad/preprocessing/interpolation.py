"""Compiled trilinear interpolation of volumes with many channels, which SimpleITK does slowly."""

import numpy as np

from braincad.runtime.compiled import kernel


def grid_points(affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Apply `affine` to every index of a grid. The result is float32, shaped (*shape, 3)."""
    x, y, z = (
        np.outer(np.arange(n), affine[:3, axis]).astype("f4") for axis, n in enumerate(shape)
    )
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


def resample_labels(
    candidates: np.ndarray, certainty: np.ndarray, affine: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Put a label map on a grid of `shape`, with smooth borders and with 0 beyond its edges.

    `candidates` holds two labels for each voxel, shaped (x, y, z, 2). The first has `certainty`
    votes out of 255, and the second the rest. Each new voxel takes the label with the most votes
    among the eight voxels around it. `affine` takes its indices to those of `candidates`.
    """
    labels = np.zeros(shape, np.uint8)
    _vote(np.ascontiguousarray(candidates), np.ascontiguousarray(certainty), affine.copy(), labels)
    return labels


@kernel
def _vote(
    candidates: np.ndarray, certainty: np.ndarray, affine: np.ndarray, labels: np.ndarray
) -> None:
    votes = np.zeros(256)
    last_x, last_y, last_z = [length - 1 for length in certainty.shape]
    for a, b, c in np.ndindex(labels.shape):
        x = affine[0, 0] * a + affine[0, 1] * b + affine[0, 2] * c + affine[0, 3]
        y = affine[1, 0] * a + affine[1, 1] * b + affine[1, 2] * c + affine[1, 3]
        z = affine[2, 0] * a + affine[2, 1] * b + affine[2, 2] * c + affine[2, 3]
        if min(x, y, z) < -0.5 or max(x - last_x, y - last_y, z - last_z) > 0.5:
            continue
        x, y, z = min(max(x, 0), last_x), min(max(y, 0), last_y), min(max(z, 0), last_z)
        votes[:] = 0
        best = np.uint8(0)
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            weight = (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))
            if weight > 1e-6:
                first, second = candidates[i, j, k, 0], candidates[i, j, k, 1]
                votes[first] += weight * certainty[i, j, k]
                votes[second] += weight * (255 - certainty[i, j, k])
                best = first if votes[first] > votes[best] else best
                best = second if votes[second] > votes[best] else best
        labels[a, b, c] = best
