import numpy as np
import pytest
from heads import described, head, of_scan, recompressed, resized, volume
from scipy.ndimage import zoom

from braincad.qc.duplicates import connected_groups, find_duplicates, fingerprint, first_equal

IMAGES = [image for seed in range(3) for image in head(seed, slices=4, side=160)]
RESAVES = {
    "exact": lambda image: image,
    "16 bits": lambda image: image * np.uint16(257),
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "recompressed": recompressed,
    "stretched": lambda image: resized(image, 220, 130),
    "padded": lambda image: np.pad(image, ((5, 40), (30, 0))),
    "padded in white": lambda image: np.pad(image, 20, constant_values=255),
    "trimmed": lambda image: image[10:-10, 20:-20],
    "all at once": lambda image: recompressed(resized(image[::-1, 15:-15].T, 140, 140)),
}


def groups_of(images):
    return find_duplicates(described(of_scan(fingerprint), images)).tolist()


@pytest.mark.parametrize("resave", RESAVES.values(), ids=RESAVES)
def test_finds_each_copy_and_no_neighbouring_slice(resave):
    assert groups_of(IMAGES + [resave(p) for p in IMAGES]) == 2 * list(range(len(IMAGES)))


def test_a_large_family_of_copies_is_one_group():
    family = [resized(IMAGES[0], side, side + 7) for side in range(140, 200, 2)]
    assert groups_of([*family, IMAGES[1]]) == [0] * len(family) + [1]


def test_a_small_lesion_makes_another_scan():
    marked = IMAGES[0].copy()
    marked[70:76, 70:76] = 230
    assert groups_of([IMAGES[0], marked]) == [0, 1]


@pytest.mark.parametrize("noise", [1, 3, 10])
def test_scans_of_one_plain_shape_are_not_copies(noise):
    shape = 20 + 120 * (np.hypot(*np.ogrid[-64:64, -64:64]) < 50)
    images = shape + np.random.default_rng(0).normal(0, noise, (10, *shape.shape))
    assert groups_of(images) == list(range(10))


def test_volumes_among_pictures():
    stack, other = head(0, slices=24), head(1, slices=24)
    copies = [stack.transpose(2, 0, 1)[::-1], np.pad(stack, 4), zoom(stack * 2.0, (1, 1.5, 1.5))]
    prints = [of_scan(fingerprint)(volume(voxels)) for voxels in [stack, other, *copies]]
    found = find_duplicates(np.array([*prints, *described(of_scan(fingerprint), IMAGES[:2])]))
    assert found.tolist() == [0, 1, 0, 0, 0, 2, 3]


def test_the_order_of_scans_does_not_matter():
    images = IMAGES + [recompressed(image) for image in IMAGES[::2]]
    found = np.array(groups_of(images))
    backwards = np.array(groups_of(images[::-1]))[::-1]
    np.testing.assert_array_equal(found[:, None] == found, backwards[:, None] == backwards)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_to_compare(count):
    assert find_duplicates(described(of_scan(fingerprint), IMAGES)[:count]).tolist() == list(
        range(count)
    )


def test_connected_groups_are_numbered_by_first_appearance():
    first, second = np.array([[6, 0], [5, 1], [3, 5], [2, 2], [6, 0]]).T
    assert connected_groups(7, first, second).tolist() == [0, 1, 2, 1, 3, 1, 0]
    assert connected_groups(3, first[:0], second[:0]).tolist() == [0, 1, 2]


def test_first_equal():
    assert first_equal(np.array([[1, 2], [3, 4], [1, 2], [3, 2]])).tolist() == [0, 1, 0, 3]
