import numpy as np
import pytest

from braincad.features.ripplet import pooled_bands, ripplet_bands


@pytest.mark.parametrize(("degree", "wedges"), [(1, 12), (2, 4 + 8 + 8), (4, 4 + 8 + 16)])
def test_the_bands_have_the_pictures_energy(degree, wedges):
    image = np.random.default_rng(0).normal(size=(63, 63))
    bands = ripplet_bands(image, degree=degree)
    assert len(bands) == 1 + wedges
    assert np.sum(np.abs(bands) ** 2) == pytest.approx(np.sum(image**2), rel=1e-5)


@pytest.mark.parametrize(
    ("across", "down", "band"), [(1, 0, 0), (4, 0, 1), (0, 4, 3), (0, 8, 9), (16, 16, 17)]
)
def test_a_grating_falls_in_the_band_of_its_scale_and_direction(across, down, band):
    y, x = np.mgrid[:64, :64] / 64
    bands = ripplet_bands(np.cos(2 * np.pi * (across * x + down * y)))
    energy = np.sum(np.abs(bands) ** 2, axis=(1, 2))
    assert energy[band] > 0.99 * energy.sum()


def test_a_flat_picture_is_all_low_pass():
    features = pooled_bands(np.full((32, 32), 0.5))
    np.testing.assert_allclose(features, np.r_[np.full(256, 0.5), np.zeros(28 * 16)], atol=1e-6)
