import numpy as np
import pytest
from heads import head
from scipy.ndimage import gaussian_filter, map_coordinates

from braincad.imaging.thumbnail import thumbnail, tissue_units


def test_samples_the_blurred_image_within_two_deviations_of_its_centre():
    image = np.zeros((90, 90), dtype=np.float32)
    image[10:50, 30:70] = 1
    width = 4 * 40 / np.sqrt(12)
    steps = width * ((np.arange(12) + 0.5) / 12 - 0.5)
    places = np.meshgrid(29.5 + steps, 49.5 + steps, indexing="ij")
    expected = map_coordinates(gaussian_filter(image, width / 20, mode="constant"), places)
    np.testing.assert_allclose(thumbnail(image, (12, 12), blur=1 / 20), expected, atol=2e-3)


def test_follows_the_order_of_the_axes():
    voxels = tissue_units(head(0, slices=20, side=40).astype(np.float32))
    turned = thumbnail(voxels.transpose(2, 0, 1), (6, 4, 5), blur=0.05)
    expected = thumbnail(voxels, (4, 5, 6), blur=0.05).transpose(2, 0, 1)
    np.testing.assert_allclose(turned, expected, atol=1e-5)


def test_tissue_units_ignore_scale_offset_and_a_hot_pixel():
    picture = head(0)[4].astype(np.float32)
    changed = picture * 300 - 1000
    changed[48, 48] = 1e9
    assert np.quantile(np.abs(tissue_units(changed) - tissue_units(picture)), 0.999) < 0.02


@pytest.mark.parametrize("image", [np.zeros((5, 5)), np.eye(2), np.pad([[1.0]], 99), np.eye(1, 50)])
def test_degenerate_images_give_finite_numbers(image):
    assert np.isfinite(thumbnail(tissue_units(image.astype(np.float32)), (8, 8), blur=0.1)).all()
