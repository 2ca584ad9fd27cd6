"""2D images and volumes with a lesion whose true mask is known."""

import numpy as np

from braincad.imaging import Prompt
from braincad.io.scan import Scan
from braincad.preprocessing.registration import Registration, RegistrationStatus
from braincad.segmentation import regions

HEAD_AFFINE = np.diag([-2.0, -2.0, 4.0, 1.0])
FAILED = Registration(RegistrationStatus.NO_MATCH, np.eye(4))


def flower(side=96, radius=26):
    """A mask with five lobes, which no ellipse fits."""
    y, x = np.indices((side, side)) - (side - 1) / 2
    return np.hypot(y, x) < radius * (1 + 0.25 * np.cos(5 * np.arctan2(y, x)))


def disc(side=96, radius=22):
    return np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) < radius


def biased(truth, seed=0):
    """The lesion is 60% brighter, under a field that grows eightfold from left to right."""
    field = np.geomspace(1, 8, truth.shape[-1])
    return (1 + 0.6 * truth + np.random.default_rng(seed).normal(0, 0.04, truth.shape)) * field


def noisier(truth, seed=0):
    """The lesion has the mean of its surroundings, and four times their noise."""
    return 100 + np.random.default_rng(seed).normal(size=truth.shape) * np.where(truth, 20, 5)


def head_with_lesion(*, gain=0.7, slices=30, seed=0):
    """A scan of 90 x 100 x `slices` and its truth. With no gain the head is healthy."""
    x, y, z = np.indices((90, 100, slices)) - np.reshape(
        [44.5, 49.5, (slices - 1) / 2], (3, 1, 1, 1)
    )
    radius = np.sqrt((x / 38) ** 2 + (y / 46) ** 2 + (z / 18) ** 2)
    truth = ((x - 14) / 10) ** 2 + ((y + 10) / 13) ** 2 + (z / 5) ** 2 < 1
    tissue = np.select(
        [radius < 0.85, radius < 0.92, radius < 1], [100 + 100 * gain * truth, 20, 200]
    )
    voxels = np.abs(tissue + np.random.default_rng(seed).normal(0, 5, truth.shape)).astype("f4")
    if slices == 1:
        return Scan.from_picture(voxels[..., 0].T), truth
    return Scan(voxels[np.newaxis], HEAD_AFFINE, in_mm=True), truth


def box_around(truth, slack=0.12):
    """The prompt for a mask shaped (x, y, z)."""
    x, y, z = regions.loosen(regions.bounding_box(truth), slack, truth.shape)
    return Prompt.box(
        [x.start, y.start, x.stop, y.stop, z.start, z.stop][: 4 + 2 * (truth.shape[2] > 1)]
    )
