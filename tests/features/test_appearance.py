import numpy as np
import pytest
from heads import described, head, resized, volume

from braincad.features.appearance import appearance
from braincad.features.fingerprint import fingerprint
from braincad.features.likeness import likeness
from braincad.io.scan import Scan

PICTURE = head(0, side=160)[4]


def test_bit_depth_changes_nothing_and_framing_little():
    changed = [PICTURE * 257.0, np.pad(PICTURE, 30), resized(PICTURE, 256, 200), 255 - PICTURE]
    shifts = described(appearance, changed) - described(appearance, [PICTURE])
    depth, margins, size, contrast = np.linalg.norm(shifts, axis=1)
    assert depth < 1e-4
    assert max(margins, size) < contrast / 8


@pytest.mark.parametrize("step", [appearance, fingerprint, likeness])
def test_the_order_of_a_volumes_axes_changes_nothing(step):
    scan = volume(head(0, slices=12, side=48))
    reordered = Scan(scan.voxels.transpose(0, 3, 1, 2), scan.affine[:, [2, 0, 1, 3]], in_mm=True)
    np.testing.assert_array_equal(step(reordered), step(scan))


@pytest.mark.parametrize("step", [appearance, fingerprint, likeness])
def test_any_scan_gives_finite_numbers_of_one_shape(step):
    rng = np.random.default_rng(0)
    expected = step(Scan.from_picture(PICTURE))
    for _ in range(40):
        shape = rng.choice([1, 3]), *rng.choice([2, 7, 70], 2), rng.choice([1, 2, 9])
        voxels = rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.01, 1]))
        voxels = (voxels * 10.0 ** rng.integers(-6, 9)).astype(np.float32)
        found = step(Scan(voxels, np.eye(4), in_mm=True))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.isfinite(found).all()
