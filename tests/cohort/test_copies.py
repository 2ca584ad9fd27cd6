import numpy as np
import pytest
from heads import described, head, recompressed, resized, volume
from scipy.ndimage import zoom

from braincad.cohort.copies import find_copies
from braincad.features.fingerprint import fingerprint

PICTURES = [picture for seed in range(3) for picture in head(seed, slices=4, side=160)]
RESAVES = {
    "exact": lambda picture: picture,
    "16 bits": lambda picture: picture * np.uint16(257),
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "recompressed": recompressed,
    "stretched": lambda picture: resized(picture, 220, 130),
    "padded": lambda picture: np.pad(picture, ((5, 40), (30, 0))),
    "padded in white": lambda picture: np.pad(picture, 20, constant_values=255),
    "trimmed": lambda picture: picture[10:-10, 20:-20],
    "all at once": lambda picture: recompressed(resized(picture[::-1, 15:-15].T, 140, 140)),
}


def groups_of(pictures):
    return find_copies(described(fingerprint, pictures)).tolist()


@pytest.mark.parametrize("resave", RESAVES.values(), ids=RESAVES)
def test_finds_each_copy_and_no_neighbouring_slice(resave):
    assert groups_of(PICTURES + [resave(p) for p in PICTURES]) == 2 * list(range(len(PICTURES)))


def test_a_large_family_of_copies_is_one_group():
    family = [resized(PICTURES[0], side, side + 7) for side in range(140, 200, 2)]
    assert groups_of([*family, PICTURES[1]]) == [0] * len(family) + [1]


def test_a_small_lesion_makes_another_scan():
    marked = PICTURES[0].copy()
    marked[70:76, 70:76] = 230
    assert groups_of([PICTURES[0], marked]) == [0, 1]


@pytest.mark.parametrize("noise", [1, 3, 10])
def test_scans_of_one_plain_shape_are_not_copies(noise):
    shape = 20 + 120 * (np.hypot(*np.ogrid[-64:64, -64:64]) < 50)
    pictures = shape + np.random.default_rng(0).normal(0, noise, (10, *shape.shape))
    assert groups_of(pictures) == list(range(10))


def test_volumes_among_pictures():
    stack, other = head(0, slices=24), head(1, slices=24)
    copies = [stack.transpose(2, 0, 1)[::-1], np.pad(stack, 4), zoom(stack * 2.0, (1, 1.5, 1.5))]
    prints = [fingerprint(volume(voxels)) for voxels in [stack, other, *copies]]
    found = find_copies(np.array([*prints, *described(fingerprint, PICTURES[:2])]))
    assert found.tolist() == [0, 1, 0, 0, 0, 2, 3]


def test_the_order_of_scans_does_not_matter():
    pictures = PICTURES + [recompressed(picture) for picture in PICTURES[::2]]
    found = np.array(groups_of(pictures))
    backwards = np.array(groups_of(pictures[::-1]))[::-1]
    np.testing.assert_array_equal(found[:, None] == found, backwards[:, None] == backwards)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_to_compare(count):
    assert find_copies(described(fingerprint, PICTURES)[:count]).tolist() == list(range(count))
