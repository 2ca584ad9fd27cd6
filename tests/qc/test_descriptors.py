import numpy as np
import pytest
from heads import described, head, of_scan, resized, volume

from braincad.io.scan import Scan
from braincad.qc.appearance import appearance_descriptor
from braincad.qc.duplicates import fingerprint
from braincad.qc.patients import descriptor

DESCRIPTORS = [appearance_descriptor, of_scan(fingerprint), of_scan(descriptor)]
IMAGE = head(0, side=160)[4]


def test_bit_depth_changes_nothing_and_framing_little():
    changed = [IMAGE * 257.0, np.pad(IMAGE, 30), resized(IMAGE, 256, 200), 255 - IMAGE]
    shifts = described(appearance_descriptor, changed) - described(appearance_descriptor, [IMAGE])
    depth, margins, size, contrast = np.linalg.norm(shifts, axis=1)
    assert depth < 1e-4
    assert max(margins, size) < contrast / 8


def test_a_window_or_a_gamma_changes_far_less_than_another_contrast():
    inverted = np.where(IMAGE > 25, 280.0 - IMAGE, IMAGE)
    changed = [(IMAGE / 255) ** 1.4, (IMAGE / 255) ** 0.7, IMAGE.clip(10, 200), inverted]
    shifts = described(appearance_descriptor, changed) - described(appearance_descriptor, [IMAGE])
    *shown, contrast = np.linalg.norm(shifts, axis=1)
    assert max(shown) < contrast / 4


def test_a_descriptor_of_a_later_release_is_refused():
    with pytest.raises(ValueError, match="version 99"):
        appearance_descriptor(Scan.from_picture(IMAGE), 99)


@pytest.mark.parametrize("describe", DESCRIPTORS)
def test_the_order_of_a_volumes_axes_changes_nothing(describe):
    scan = volume(head(0, slices=12, side=48))
    reordered = Scan(scan.voxels.transpose(0, 3, 1, 2), scan.affine[:, [2, 0, 1, 3]], in_mm=True)
    np.testing.assert_array_equal(describe(reordered), describe(scan))


@pytest.mark.parametrize("describe", DESCRIPTORS)
def test_any_scan_gives_finite_numbers_of_one_shape(describe):
    rng = np.random.default_rng(0)
    expected = describe(Scan.from_picture(IMAGE))
    for _ in range(40):
        shape = rng.choice([1, 3]), *rng.choice([2, 7, 70], 2), rng.choice([1, 2, 9])
        voxels = rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.01, 1]))
        voxels = (voxels * 10.0 ** rng.integers(-6, 9)).astype(np.float32)
        found = describe(Scan(voxels, np.eye(4), in_mm=True))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.isfinite(found).all()
