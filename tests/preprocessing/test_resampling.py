import numpy as np
from PIL import Image

from braincad.preprocessing.resampling import resize


def test_resize_matches_pillow_both_ways():
    image = np.random.default_rng(0).random((20, 9), dtype=np.float32)
    expected = Image.fromarray(image).resize((23, 7), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(image, (7, 23)), expected, atol=1e-5)
