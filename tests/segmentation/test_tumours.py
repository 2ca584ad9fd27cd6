"""How the tumour network's views become one mask. A threshold stands in for the network."""

from dataclasses import replace
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest

from braincad.io.scan import Scan
from braincad.segmentation import tumours
from braincad.segmentation.tumours import TumourNetworks

TISSUE, LESION = 100, 260


def mark_bright_pixels(_, inputs):
    """Give a network's three outputs. The class is 0 in the upper half of an image, and 1 below."""
    count, side, _ = inputs["slices"].shape
    halved = inputs["slices"].reshape(count, side // 2, 2, side // 2, 2).mean(axis=(2, 4))
    logits = 40 * (halved - 0.6)
    cells = np.zeros((count, 3, side // 8, side // 8), np.float32)
    cells[:, 0, : side // 16] = cells[:, 1, side // 16 :] = 1
    return logits, logits.max(axis=(1, 2)), cells


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(tumours, "_session", lambda _: SimpleNamespace(run=mark_bright_pixels))


def find(scan, threshold=0.0):
    return TumourNetworks(b"", b"", threshold).find(scan)


def ball(shape, centre, radius, spacing=1):
    offsets = (np.moveaxis(np.indices(shape), 0, -1) * spacing) - centre
    return np.linalg.norm(offsets, axis=-1) < radius


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def picture(lesion, level=LESION):
    return Scan.from_picture(np.where(lesion, level, TISSUE * ball(lesion.shape, (90, 130), 80)))


def volume(centre, radius, spacing=(2, 2, 2)):
    shape = tuple(np.array([170, 190, 180]) // spacing)
    lesion = ball(shape, centre, radius, spacing)
    voxels = np.where(lesion, LESION, TISSUE * ball(shape, (85, 95, 90), 75, spacing))
    return Scan(voxels[np.newaxis].astype(np.float32), np.diag([*spacing, 1]), in_mm=True), lesion


@pytest.mark.parametrize("seed", range(6))
def test_the_mask_of_an_image_lies_on_the_lesion_wherever_it_is(seed):
    rng = np.random.default_rng(seed)
    row, column = np.add((90, 130), rng.choice([-1, 1], 2) * rng.uniform(30, 44, 2))
    lesion = ball((200, 240), (row, column), rng.uniform(10, 16))
    tumour = find(picture(lesion))
    assert dice(tumour.mask.squeeze().T, lesion) > 0.9
    assert tumour.scores.argmax() == (row > 90)


def test_below_the_threshold_the_mask_is_empty_but_the_map_and_the_class_remain():
    lesion = ball((200, 240), (50, 110), 12)
    found, missed = find(picture(lesion)), find(picture(lesion), threshold=100)
    assert found.mask.any() and not missed.mask.any()
    np.testing.assert_array_equal(missed.probabilities, found.probabilities)
    np.testing.assert_array_equal(missed.scores, found.scores)


@pytest.mark.parametrize(("level", "is_outlined"), [(LESION, True), (184, False)])
def test_a_second_lesion_is_outlined_only_if_it_is_sure(level, is_outlined):
    first, second = ball((200, 240), (60, 100), 16), ball((200, 240), (115, 160), 10)
    tumour = find(picture(first | second, np.where(first, LESION, level)))
    assert tumour.probabilities.squeeze().T[115, 160] > 0.5
    mask = tumour.mask.squeeze().T
    assert mask[60, 100] and mask[115, 160] == is_outlined


@pytest.mark.parametrize("spacing", [(2, 2, 2), (2, 2, 6), (6, 2, 2), (2, 6, 2)])
def test_the_mask_of_a_volume_lies_on_the_lesion_whichever_way_it_was_sliced(spacing):
    scan, lesion = volume((110, 70, 115), 18, spacing)
    assert dice(find(scan).mask, lesion) > 0.85


def test_slices_that_fall_short_of_the_threshold_leave_no_stripes(monkeypatch):
    def miss_every_third(*arguments):
        logits, presence, cells = mark_bright_pixels(*arguments)
        presence[::3] = -1
        return logits, presence, cells

    monkeypatch.setattr(tumours, "_session", lambda _: SimpleNamespace(run=miss_every_third))
    scan, lesion = volume((110, 70, 115), 18)
    assert dice(find(scan).mask, lesion) > 0.85


def test_a_lesion_of_a_millilitre_and_a_half_is_found_in_a_volume():
    scan, lesion = volume((110, 70, 114), 7)
    assert dice(find(scan).mask, lesion) > 0.7


def test_the_order_in_which_a_volume_is_stored_changes_no_voxel():
    scan, _ = volume((110, 70, 115), 18)
    turn = [[2, -1], [0, 1], [1, -1]]
    stored = nibabel.Nifti1Image(scan.voxels[0], scan.affine).as_reoriented(turn)
    other = replace(scan, voxels=stored.get_fdata(dtype="f4")[np.newaxis], affine=stored.affine)
    expected = nibabel.apply_orientation(find(scan).mask, turn)
    np.testing.assert_array_equal(find(other).mask, expected)


@pytest.mark.parametrize("radius", [0, 3])
def test_a_volume_with_no_more_than_a_speck_has_no_lesion(radius):
    tumour = find(volume((110, 70, 114), radius)[0])
    assert not tumour.mask.any() and np.isfinite(tumour.scores).all()
