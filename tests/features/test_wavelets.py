import numpy as np
import pytest
import pywt
from heads import head
from scipy import ndimage

from braincad.features.view import View
from braincad.features.wavelets import haar_approximation, wavelet_features
from braincad.imaging.morphology import local_maximum
from braincad.io.scan import Scan

PICTURE = head(0)[4].astype(np.float32)


def features(pixels, envelope=5):
    return wavelet_features(View(Scan.from_picture(pixels)), level=3, envelope=envelope)[0]


@pytest.mark.parametrize("level", [1, 3, 5])
def test_approximation_matches_pywavelets(level):
    picture = np.random.default_rng(level).random((64, 96))
    expected = pywt.wavedec2(picture, "haar", level=level)[0]
    assert haar_approximation(picture, level) == pytest.approx(expected)


def test_the_papers_features_come_first_and_alone_without_envelopes():
    standard = View(Scan.from_picture(PICTURE)).slices(256)[0, 0]
    papers = pywt.wavedec2(standard, "haar", level=3)[0].ravel()
    assert features(PICTURE, envelope=0) == pytest.approx(papers, abs=1e-5)
    assert features(PICTURE)[:1024] == pytest.approx(papers, abs=1e-5)


@pytest.mark.parametrize("radius", [1, 2, 5, 12, 30])
def test_local_maximum_matches_scipy(radius):
    pictures = np.random.default_rng(radius).random((2, 20, 31))
    expected = ndimage.maximum_filter(pictures, (1, 2 * radius + 1, 2 * radius + 1), mode="nearest")
    assert (local_maximum(pictures, radius) == expected).all()


@pytest.mark.parametrize(
    "resave",
    [
        lambda pixels: pixels * 257,
        lambda pixels: pixels / 255 - 3,
        lambda pixels: np.pad(pixels, [(3, 80), (41, 0)]),
        lambda pixels: np.pad(pixels, 20, constant_values=255),
        lambda pixels: pixels[4:-4, 10:-10],
        lambda pixels: np.where(np.arange(96 * 96).reshape(96, 96) == 200, 6e4, pixels),
    ],
    ids=["16 bits", "floats", "black margins", "white margins", "trimmed", "hot pixel"],
)
def test_features_do_not_tell_how_a_scan_was_saved(resave):
    gap = np.linalg.norm(features(resave(PICTURE)) - features(PICTURE))
    assert gap < 0.01 * np.linalg.norm(features(PICTURE))
