import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from braincad.preprocessing.head import find_head
from braincad.qc.acquisition import MEASURES, measure_acquisition


def brain(n_slices, ventricle=0.2):
    """A stripped brain with folded tissue and a dark ventricle, and its coordinates."""
    rng = np.random.default_rng(0)
    z, y, x = np.mgrid[-1:1:40j, -1:1:96j, -1:1:96j]
    radius = np.sqrt(x**2 + y**2 + z**2)
    folds = gaussian_filter(rng.normal(size=x.shape), (1, 2, 2)) > 0
    tissue = gaussian_filter(np.where(radius < ventricle, 20.0, 70 + 30 * folds), (0, 0.7, 0.7))
    pixels = (tissue + rng.normal(0, 0.5, x.shape)) * (radius < 0.9)
    return [each[20:21] if n_slices == 1 else each for each in (pixels, z, y, x)]


def measure(pixels):
    stack = pixels.astype(np.float32)
    return measure_acquisition(stack, find_head(stack))


@pytest.mark.parametrize("n_slices", [1, 40])
def test_each_change_moves_its_measure_in_the_way_that_the_words_say(n_slices):
    pixels, z, y, x = brain(n_slices, ventricle=0.3)
    changes = {
        "have darker fluid or bone": pixels**1.2,
        "are blurrier": gaussian_filter(pixels, (0, 0.6, 0.6)),
        "are noisier or less compressed": pixels + np.random.default_rng(1).normal(0, 2, x.shape),
        "are darker on the image's right": pixels * (1 - 0.1 * x),
        "are darker at the image's top": pixels * (1 + 0.1 * y),
        "are darker at both sides": pixels * (1 - 0.15 * x**2),
    }
    if n_slices > 1:
        changes["are darker in the upper slices"] = pixels * (1 - 0.1 * z)
    for words, changed in changes.items():
        [index] = [at for at, each in enumerate(MEASURES) if words in each]
        step = (measure(changed * (pixels > 0)) - measure(pixels))[index]
        assert (step if words == MEASURES[index].high else -step) > 0.02, words


def test_units_ventricles_and_a_lesion_hardly_move_contrast_or_shading():
    pixels, _, y, x = brain(1)
    assert measure(37 * pixels - 500) == pytest.approx(measure(pixels), abs=1e-3)
    kept = [each.property in ("contrast", "shading") for each in MEASURES]
    for ill in (brain(1, ventricle=0.35)[0], np.where(np.hypot(x - 0.4, y) < 0.15, 200, pixels)):
        assert measure(ill)[kept] == pytest.approx(measure(pixels)[kept], abs=0.04)


@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 1, 50), (2, 3, 3), (1, 64, 64), (70, 9, 9)])
def test_odd_images_give_finite_measures(shape):
    rng = np.random.default_rng(0)
    speck = np.zeros(shape)
    speck.flat[-1] = 1
    for pixels in (rng.normal(size=shape), rng.integers(0, 2, shape), speck, np.ones(shape)):
        found = measure(pixels)
        assert len(found) == len(MEASURES)
        assert np.isfinite(found).all()
