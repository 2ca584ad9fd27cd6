from contextlib import ExitStack

import numpy as np
import SimpleITK
from PIL import Image

from braincad.preprocessing.resampling import resize, single_threaded_itk


def test_resize_matches_pillow_both_ways():
    image = np.random.default_rng(0).random((20, 9), dtype=np.float32)
    expected = Image.fromarray(image).resize((23, 7), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(image, (7, 23)), expected, atol=1e-5)


def test_overlapping_blocks_keep_one_thread_until_the_last_ends():
    process = SimpleITK.ProcessObject
    before = process.GetGlobalDefaultNumberOfThreads()
    process.SetGlobalDefaultNumberOfThreads(3)
    try:
        with ExitStack() as first, ExitStack() as second:
            first.enter_context(single_threaded_itk())
            second.enter_context(single_threaded_itk())
            first.close()
            assert process.GetGlobalDefaultNumberOfThreads() == 1
        assert process.GetGlobalDefaultNumberOfThreads() == 3
    finally:
        process.SetGlobalDefaultNumberOfThreads(before)
