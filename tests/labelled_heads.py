"""A made-up T1 head whose structures are known, since it is painted from the shipped atlas."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from braincad.io.scan import Scan
from braincad.preprocessing.interpolation import grid_points
from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import Registration, RegistrationStatus, template
from braincad.preprocessing.resampling import resample
from braincad.segmentation.anatomy_atlas import atlas
from braincad.segmentation.anatomy_structures import KINDS, VENTRICLES, label_of

AFFINE = np.array([[2.0, 0, 0, -96], [0, 2, 0, -132], [0, 0, 2, -84], [0, 0, 0, 1]])
SHAPE = (97, 114, 96)
POINTS = grid_points(AFFINE, SHAPE)
T1, FLAIR = (0.66, 1.0, 0.18), (1.0, 0.85, 0.15)  # grey matter, white matter and fluid


@cache
def true_labels():
    return label_of(atlas().probabilities(POINTS).argmax(axis=-1), POINTS[..., 0] > 0)


def painted_head(levels=T1, *, scalp=True):
    """The head lies in MNI space. Its cortex is the template's, as the atlas's is too smooth."""
    to_template = np.linalg.solve(template().affine, AFFINE)
    grey, white, depth = (
        resample(each, to_template, SHAPE)
        for each in (template().grey, template().white, 30 - template().outside)
    )
    voxels = np.tensordot(levels, [grey, white, (depth > 30) * (1 - grey - white).clip(0)], 1)
    if scalp:
        voxels += np.exp(-(((depth - 18) / 4) ** 2))
    voxels *= 1 + np.random.default_rng(0).normal(0, 0.02, SHAPE)
    return Scan(400 * voxels[np.newaxis].astype(np.float32), AFFINE, in_mm=True, placed=True)


def with_voxels(scan, voxels):
    return replace(scan, voxels=np.asarray(voxels, np.float32).reshape(-1, *scan.shape))


def with_wider_ventricles(scan):
    kinds = atlas().probabilities(POINTS).argmax(axis=-1)
    ventricles = np.isin(kinds, [KINDS.index(kind) for kind in VENTRICLES[:1]])
    wider = ndimage.binary_dilation(ventricles, iterations=2)
    return with_voxels(scan, np.where(wider, 400 * T1[2], scan.voxels[0]))


def in_place(scan):
    """Spare a scan whose affine leads to MNI space the search for its registration."""
    to_stack = np.linalg.inv(scan.affine @ stack_to_voxels(scan))
    found = Registration(RegistrationStatus.IN_PLACE, to_stack, match=0.6, coverage=1.0)
    return PreprocessedScan(scan, known_registration=found)
