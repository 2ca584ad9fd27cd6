import numpy as np
import pytest
from heads import described, head, of_scan, resized, volume

from braincad.io.scan import Scan
from braincad.qc.duplicates import fingerprint
from braincad.qc.out_of_distribution import appearance_descriptor
from braincad.qc.patients import descriptor

DESCRIPTORS = [appearance_descriptor, of_scan(fingerprint), of_scan(descriptor)]
IMAGE = head(0, side=160)[4]


def test_bit_depth_changes_nothing_and_framing_little():
    changed = [IMAGE * 257.0, np.pad(IMAGE, 30), resized(IMAGE, 256, 200), 255 - IMAGE]
    shifts = described(appearance_descriptor, changed) - described(appearance_descriptor, [IMAGE])
    depth, margins, size, contrast = np.linalg.norm(shifts, axis=1)
    assert depth < 1e-4
    assert max(margins, size) < contrast / 8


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
