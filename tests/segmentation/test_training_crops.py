import io

import numpy as np
import pytest

pytest.importorskip("torch")

from braincad.segmentation.networks import propose
from braincad.segmentation.training import Example, _halve
from braincad.segmentation.training_crops import Crop, CropStore, restyle, rois
from braincad.segmentation.windows import NormalisedSlices

LESION, MIMIC = np.s_[0, 12:22, 10:24], np.s_[0, 70:80, 66:76]


def crops_of(seed, *, ill):
    """Give the ROIs of a slice in which the detector is surest of one spot, and next of another."""
    pixels = np.random.default_rng(seed).uniform(0.25, 0.3, (1, 100, 100))
    mask, detected = np.zeros(pixels.shape, bool), np.full(pixels.shape, 1e-4)
    pixels[LESION] = pixels[MIMIC] = 0.9
    mask[LESION], detected[LESION], detected[MIMIC] = ill, 0.9, 0.01
    slices = NormalisedSlices(pixels[:, np.newaxis], np.ones(2), np.s_[0:1, 0:100, 0:100])
    proposals = propose(detected, single_lesion=True)
    return list(rois(slices, mask, detected, proposals, single_lesion=True))


def test_slices_with_a_lesion_also_give_decoys_on_its_likeliest_mimic():
    crops = [crop for seed in range(30) for crop in crops_of(seed, ill=True)]
    decoys = [crop for crop in crops if not crop.mask.any()]
    assert len(crops) - len(decoys) == 60
    assert 8 <= len(decoys) <= 22
    assert all(image[0, 56, 56] > image[0, 5, 5] + 20 for image, _ in decoys)
    # Restyling, which moves the brightest value, must not tell a decoy from a lesion.
    assert 0.2 < np.mean([image[0, 56, 56] in (229, 230) for image, _ in decoys]) < 0.8


def test_a_mask_is_mirrored_with_its_image():
    for seed in range(10):
        image, mask = crops_of(seed, ill=True)[0]
        centres = [
            np.argwhere(each[0] > np.mean([each.min(), each.max()])).mean(axis=0) / each.shape[1]
            for each in (image, mask)
        ]
        np.testing.assert_allclose(*centres, atol=0.03)


def test_a_healthy_slice_gives_the_false_positive():
    [crop] = crops_of(0, ill=False)
    assert not crop.mask.any()


def test_restyling_keeps_typical_tissue_and_treats_each_contrast():
    image = np.full((2, 32, 32), 85, np.uint8)
    image[:, :8] = 160
    restyled = restyle(image, np.random.default_rng(0))
    assert restyled[:, 26:].mean() == pytest.approx(85, abs=2)
    assert not np.array_equal(*restyled)


def test_crops_come_back_from_the_store():
    rng, store = np.random.default_rng(0), CropStore(io.BytesIO())
    images, masks = (rng.integers(0, 256, (3, n, 4 * n, 4 * n), np.uint8) for n in (2, 1))
    masks[1] = 0
    for scan, crop in enumerate(zip(images, masks, strict=True)):
        store.add(Crop(*crop), scan)
    np.testing.assert_equal(store.take(np.array([2, 0])), (images[[2, 0]], masks[[2, 0]]))
    assert store.has_lesion == [True, False, True]


@pytest.mark.parametrize("seed", range(10))
def test_the_pilots_halves_keep_patients_whole_and_share_out_the_lesions(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(rng.choice(99, 9, replace=False), 3))
    has_lesion = np.isin(groups, rng.choice(np.unique(groups), 2, replace=False))
    halves = _halve([Example(None, None, group % 3, group) for group in groups], has_lesion, rng)
    assert set(halves[has_lesion]) == {0, 1}
    assert not set(groups[halves == 0]) & set(groups[halves == 1])
