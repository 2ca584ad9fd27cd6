"""Whole heads made from the template, on coarse voxels and in a known pose."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from braincad.io.scan import Scan
from braincad.preprocessing.registration import CENTRE, template

T1, T2 = (0.6, 0.9, 0.2), (0.6, 0.4, 1.2)  # grey matter, white matter and fluid
TUMOUR = np.array([28.0, 15.0, 20.0])  # its centre, in MNI space


def pose(degrees=(0, 0, 0), shift=(0, 0, 0), scale=1.0) -> np.ndarray:
    """From MNI space to the scanner's."""
    affine = np.eye(4)
    affine[:3, :3] = scale * Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    affine[:3, 3] = CENTRE + shift - affine[:3, :3] @ CENTRE
    return affine


def whole_head(
    placed=None, *, levels=T1, scalp=True, radius=0.0, shading=0.0, spacing=(3, 3, 3)
) -> tuple[Scan, np.ndarray]:
    """A scan and the mask of its tumour. `shading` is the gain's log slope across the brain."""
    atlas = template()
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -111, -141, -99
    shape = np.ceil(np.divide([222, 246, 216], spacing)).astype(int)
    world = affine[:3, :3] @ np.indices(shape).reshape(3, -1) + affine[:3, 3:]
    back = np.linalg.inv(pose() if placed is None else placed)
    mni = back[:3, :3] @ world + back[:3, 3:]
    grey, white, outside = (
        ndimage.map_coordinates(each, (mni - atlas.affine[:3, 3:]) / 2, order=1, mode="nearest")
        for each in (atlas.grey, atlas.white, atlas.outside)
    )
    values = np.dot(levels, [grey, white, (outside < 0) * (1 - grey - white).clip(0)])
    values += scalp * np.exp(-(((outside - 12) / 4) ** 2))
    tumour = (np.linalg.norm(mni.T - TUMOUR, axis=1) < radius) & (outside < 0)
    values = np.where(tumour, 1.3, values) * np.exp(shading * world[0] / 140)
    values = np.abs(values + np.random.default_rng(0).normal(0, 0.02, values.shape))
    voxels = (400 * values).reshape(1, *shape).astype(np.float32)
    return Scan(voxels, affine, in_mm=True, placed=True), tumour.reshape(shape)


def ball(side: int, voxel_mm: float) -> Scan:
    """No head at all: a noisy ball with a dark core."""
    radii = np.linalg.norm(np.indices((side,) * 3) - side / 2, axis=0) / side
    values = 100 * (radii < 0.4) - 70 * (radii < 0.1)
    values = values + np.random.default_rng(0).normal(0, 3, radii.shape)
    return Scan(values[None].astype(np.float32), np.diag([voxel_mm] * 3 + [1.0]), in_mm=True)


def with_shoulders(head: Scan) -> Scan:
    """Put 12 cm of neck and 9 cm of wide shoulders, both in bright fat, under a 3 mm head."""
    voxels = np.pad(head.voxels[0], ((30, 30), (0, 0), (70, 0)))
    x, y, z = np.indices((*voxels.shape[:2], 80))
    radii = np.hypot((x - 67) / np.where(z < 30, 65, 19), (y - 38) / np.where(z < 30, 34, 19))
    rng = np.random.default_rng(0)
    flesh = 400 + 1500 * ndimage.gaussian_filter(rng.normal(size=radii.shape), 2)
    voxels[..., :80] += np.select([radii < 0.8, radii < 1], [flesh.clip(0), 1600])
    affine = head.affine.copy()
    affine[:3, 3] -= 3 * np.array([30, 0, 70])
    return Scan(voxels[None], affine, in_mm=True, placed=True)
