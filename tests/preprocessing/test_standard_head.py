from dataclasses import replace

import numpy as np
import pytest
from labelled_heads import POINTS, T1, in_place, painted_head, with_voxels
from scipy import ndimage
from scipy.spatial.transform import Rotation

from braincad.preprocessing import standard_head
from braincad.preprocessing.interpolation import grid_points, interpolate, resample_labels
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.resampling import finer
from braincad.preprocessing.standard_head import StandardHead


@pytest.fixture(scope="module")
def scan():
    return painted_head()


@pytest.fixture(scope="module")
def plain(scan):
    return StandardHead.of(in_place(scan))


def difference(head, other):
    tissue = (other.voxels > 0.5) & (
        np.linalg.norm(grid_points(other.to_mni, other.voxels.shape) - [0, -20, 12], axis=-1) < 60
    )
    return np.abs(head.voxels - other.voxels)[tissue].mean()


def test_the_tissues_are_found(plain):
    assert T1[0] < plain.grey_ratio < 0.8  # The template blurs white matter into its cortex.
    assert np.median(plain.gain[20:-20, 20:-20, 30:-20]) == pytest.approx(400, rel=0.1)


@pytest.mark.parametrize("gamma", [1, 0.6, 1.5])
def test_shading_and_gamma_are_undone(scan, plain, gamma):
    x, y, z = POINTS.transpose(3, 0, 1, 2) / 70
    gain = np.exp(0.4 * x + 0.3 * np.sin(2 * y) + 0.4 * z**2)
    head = StandardHead.of(in_place(with_voxels(scan, (gain * scan.voxels) ** gamma)))
    assert difference(head, plain) < 0.015


def test_finer_voxels_and_other_axes_give_the_same_head(scan, plain):
    swap = np.array([[0, 1, 0, 0], [-1, 0, 0, scan.shape[1] - 1], [0, 0, 1, 0], [0, 0, 0, 1]])
    voxels = scan.voxels.swapaxes(1, 2)[:, ::-1].repeat(2, axis=3)
    other = replace(scan, voxels=voxels, affine=scan.affine @ swap @ finer([1, 1, 2]))
    head = StandardHead.of(in_place(other))
    np.testing.assert_allclose(head.to_mni, plain.to_mni, atol=1e-6)
    assert difference(head, plain) < 1e-3


def test_a_head_that_lies_very_obliquely_is_turned_upright(scan):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("x", 42, degrees=True).as_matrix()
    found = in_place(scan).registration
    tilted = replace(found, affine=found.affine @ turn)
    head = StandardHead.of(PreprocessedScan(scan, known_registration=tilted))
    np.testing.assert_allclose(head.to_mni[:3, :3], 2 * np.eye(3), atol=1e-6)


def test_only_a_blurred_head_is_sharpened(scan):
    noisy = scan.voxels[0] * np.random.default_rng(0).normal(1, 0.1, scan.shape).astype("f4")
    assert standard_head._sharpened(noisy, scan.affine) is noisy
    blurred = ndimage.gaussian_filter(noisy, 1.0)
    restored = standard_head._sharpened(blurred, scan.affine)
    assert np.abs(restored - noisy).mean() < np.abs(blurred - noisy).mean()


def test_interpolation_matches_scipy():
    rng = np.random.default_rng(0)
    volume, points = rng.random((5, 6, 7, 3), np.float32), rng.uniform(-2, 8, (200, 3))
    expected = [
        ndimage.map_coordinates(channel, points.T, order=1, mode="nearest")
        for channel in np.moveaxis(volume, -1, 0)
    ]
    np.testing.assert_allclose(interpolate(volume, points).T, expected, atol=1e-5)


def test_labels_go_to_the_highest_interpolated_share():
    rng = np.random.default_rng(0)
    candidates = rng.integers(0, 5, (4, 5, 6, 2), np.uint8)
    certainty = rng.integers(128, 256, (4, 5, 6), np.uint8)
    affine, shape = finer([2.3, 2.3, 2.3]), (9, 11, 13)
    votes = np.stack([certainty, 255.0 - certainty], axis=-1)
    shares = [((candidates == label) * votes).sum(axis=-1) for label in range(5)]
    fine = [ndimage.affine_transform(each, affine, 0, shape, None, 1, "nearest") for each in shares]
    labels = resample_labels(candidates, certainty, affine, shape)
    np.testing.assert_array_equal(labels, np.argmax(fine, axis=0))
    assert not resample_labels(candidates, certainty, affine, (14, 11, 13))[10:].any()
