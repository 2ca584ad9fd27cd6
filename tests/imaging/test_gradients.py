import numpy as np
import pytest

from braincad.imaging.gradients import gradient_histograms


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
def test_matches_a_loop_over_pixels(bins, signed):
    # Few grey levels put many gradients exactly on a bin's centre or at the wrap-around.
    images = np.random.default_rng(bins).integers(4, size=(2, 3, 12, 20)).astype(float)
    found = gradient_histograms(images, cell=4, bins=bins, signed=signed)
    for index in np.ndindex(2, 3):
        expected = pixel_by_pixel(images[index], 4, bins, np.pi * (1 + signed))
        np.testing.assert_allclose(found[index], expected, atol=1e-4)
