import numpy as np
import pytest
from heads import head
from scipy import ndimage

from braincad.preprocessing.filters import (
    blur,
    gradient_histograms,
    local_maximum,
    local_mean,
    stable_order,
    thumbnail,
)
from braincad.preprocessing.head import tissue_units


def pixel_by_pixel(image, cell, bins, period):
    down, across = np.gradient(image)
    down[[0, -1]], across[:, [0, -1]] = 0, 0
    histograms = np.zeros((image.shape[0] // cell, image.shape[1] // cell, bins))
    for row, column in np.ndindex(image.shape):
        slope = complex(across[row, column], down[row, column])
        apart = (np.angle(slope) / period * bins - np.arange(bins) + bins / 2) % bins - bins / 2
        histograms[row // cell, column // cell] += 2 * abs(slope) * np.maximum(1 - abs(apart), 0)
    return histograms


@pytest.mark.parametrize(("bins", "signed"), [(8, False), (9, False), (8, True), (7, True)])
def test_gradient_histograms_match_a_loop_over_pixels(bins, signed):
    # Few grey levels put many gradients exactly on a bin's centre or at the wrap-around.
    images = np.random.default_rng(bins).integers(4, size=(2, 3, 12, 20)).astype(float)
    found = gradient_histograms(images, cell=4, bins=bins, signed=signed)
    for index in np.ndindex(2, 3):
        expected = pixel_by_pixel(images[index], 4, bins, np.pi * (1 + signed))
        np.testing.assert_allclose(found[index], expected, atol=1e-4)


def test_a_thumbnail_samples_the_blurred_image_within_two_deviations_of_its_centre():
    image = np.zeros((90, 90), dtype=np.float32)
    image[10:50, 30:70] = 1
    width = 4 * 40 / np.sqrt(12)
    steps = width * ((np.arange(12) + 0.5) / 12 - 0.5)
    places = np.meshgrid(29.5 + steps, 49.5 + steps, indexing="ij")
    expected = ndimage.map_coordinates(
        ndimage.gaussian_filter(image, width / 20, mode="constant"), places
    )
    np.testing.assert_allclose(thumbnail(image, (12, 12), blur=1 / 20), expected, atol=2e-3)


def test_a_thumbnail_follows_the_order_of_the_axes():
    voxels = tissue_units(head(0, slices=20, side=40).astype(np.float32))
    turned = thumbnail(voxels.transpose(2, 0, 1), (6, 4, 5), blur=0.05)
    expected = thumbnail(voxels, (4, 5, 6), blur=0.05).transpose(2, 0, 1)
    np.testing.assert_allclose(turned, expected, atol=1e-5)


def test_tissue_units_ignore_scale_offset_and_a_hot_pixel():
    image = head(0)[4].astype(np.float32)
    changed = image * 300 - 1000
    changed[48, 48] = 1e9
    assert np.quantile(np.abs(tissue_units(changed) - tissue_units(image)), 0.999) < 0.02


@pytest.mark.parametrize("image", [np.zeros((5, 5)), np.eye(2), np.pad([[1.0]], 99), np.eye(1, 50)])
def test_degenerate_images_give_finite_numbers(image):
    assert np.isfinite(thumbnail(tissue_units(image.astype(np.float32)), (8, 8), blur=0.1)).all()


def test_local_mean_matches_a_normalised_gaussian_filter():
    volume, sigmas = np.random.default_rng(0).random((5, 14, 9)), np.array([0.6, 2, 1])
    top, bottom = (
        ndimage.gaussian_filter(each, sigmas, mode="constant") for each in (volume, volume * 0 + 1)
    )
    np.testing.assert_allclose(local_mean(volume, sigmas), top / bottom, atol=1e-4)


def test_blur_is_a_gaussian_filter_then_block_means():
    images = np.random.default_rng(0).random((2, 128, 128), np.float32)
    expected = ndimage.gaussian_filter(images, (0, 2, 2), mode="constant")
    expected = expected.reshape(2, 32, 4, 32, 4).mean(axis=(2, 4))
    np.testing.assert_allclose(blur(images, 2, 4), expected, atol=1e-5)


@pytest.mark.parametrize("radius", [1, 2, 5, 12, 30])
def test_local_maximum_matches_scipy(radius):
    images = np.random.default_rng(radius).random((2, 20, 31))
    expected = ndimage.maximum_filter(images, (1, 2 * radius + 1, 2 * radius + 1), mode="nearest")
    assert (local_maximum(images, radius) == expected).all()


@pytest.mark.parametrize("limit", [3, 2**31])
def test_stable_order_is_the_stable_argsort(limit):
    integers = np.random.default_rng(0).integers(-limit, limit, (3, 500), np.int32)
    assert np.array_equal(stable_order(integers), np.argsort(integers, kind="stable"))
