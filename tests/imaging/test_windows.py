import numpy as np
from PIL import Image
from scipy import ndimage

from braincad.imaging.windows import blur, resize


def test_resize_matches_pillow_both_ways():
    picture = np.random.default_rng(0).random((20, 9), dtype=np.float32)
    expected = Image.fromarray(picture).resize((23, 7), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(picture, (7, 23)), expected, atol=1e-5)


def test_blur_matches_a_normalised_gaussian_filter():
    volume, sigmas = np.random.default_rng(0).random((5, 14, 9)), np.array([0.6, 2, 1])
    top, bottom = (
        ndimage.gaussian_filter(each, sigmas, mode="constant") for each in (volume, volume * 0 + 1)
    )
    np.testing.assert_allclose(blur(volume, sigmas), top / bottom, atol=1e-4)
