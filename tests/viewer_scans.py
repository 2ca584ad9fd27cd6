"""Scans for the viewer's tests."""

import nibabel
import numpy as np
from phantoms import head_with_lesion
from PIL import Image
from scipy.spatial.transform import Rotation

# Right of the midline, forward and up, in RAS millimetres.
LESION_CENTRE, LESION_RADIUS = np.array([22.0, 14.0, 10.0]), 13.0


def oblique_volume(path):
    """Write a tilted head with thick slices and shuffled axes, and return its lesion's voxels."""
    shape = np.array([30, 96, 70])
    steps = np.array([[0, 0, 2.0], [0, -1.5, 0], [4.0, 0, 0]])  # the axes point S, P and R
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [12, -9], degrees=True).as_matrix() @ steps
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    lesion = np.linalg.norm(places - LESION_CENTRE, axis=-1) < LESION_RADIUS
    head = np.linalg.norm(places / [60, 66, 52], axis=-1) < 1
    noise = np.random.default_rng(0).normal(0, 3, shape)
    voxels = np.abs(100 * head + 100 * lesion + noise).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return lesion


def lesion_picture(path, seed=0):
    """Write a PNG of 90 columns and 100 rows, and return its lesion by rows and columns."""
    scan, truth = head_with_lesion(slices=1, seed=seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scan.voxels[0, :, :, 0].T.clip(0, 255).astype(np.uint8)).save(path, "PNG")
    return truth[:, :, 0].T


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def noise_volume(path, seed=0):
    """Write a small volume that no other seed gives, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = np.random.default_rng(seed).integers(1, 999, (16, 16, 12), np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2.0, 2, 2, 1])), path)
    return path
