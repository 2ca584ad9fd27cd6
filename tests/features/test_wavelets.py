import numpy as np
import pytest
import pywt
from heads import head
from scipy.stats import entropy

from braincad.features.wavelets import (
    haar_approximation,
    packet_entropies,
    pooled_bands,
    ripplet_bands,
    wavelet_features,
)
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan

IMAGE = head(0)[4].astype(np.float32)


def features(pixels, envelope=5):
    return wavelet_features(
        PreprocessedScan(Scan.from_picture(pixels)), level=3, envelope=envelope
    )[0]


@pytest.mark.parametrize("level", [1, 3, 5])
def test_approximation_matches_pywavelets(level):
    image = np.random.default_rng(level).random((64, 96))
    expected = pywt.wavedec2(image, "haar", level=level)[0]
    assert haar_approximation(image, level) == pytest.approx(expected)


def test_the_papers_features_come_first_and_alone_without_envelopes():
    standard = PreprocessedScan(Scan.from_picture(IMAGE)).slices(256)[0, 0]
    papers = pywt.wavedec2(standard, "haar", level=3)[0].ravel()
    assert features(IMAGE, envelope=0) == pytest.approx(papers, abs=1e-5)
    assert features(IMAGE)[:1024] == pytest.approx(papers, abs=1e-5)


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
    gap = np.linalg.norm(features(resave(IMAGE)) - features(IMAGE))
    assert gap < 0.01 * np.linalg.norm(features(IMAGE))


@pytest.mark.parametrize("level", [1, 2, 3])
def test_packet_entropies_match_those_of_pywavelets_packets(level):
    image = np.random.default_rng(0).random((32, 32))
    packets = pywt.WaveletPacket2D(image, "haar").get_level(level)
    shares = np.array([node.data.ravel() ** 2 / np.sum(node.data**2) for node in packets])
    np.testing.assert_allclose(packet_entropies(image, level=level), entropy(shares, axis=1))
    tsallis = (1 - np.sum(shares**0.8, axis=1)) / (0.8 - 1)
    np.testing.assert_allclose(packet_entropies(image, level=level, q=0.8), tsallis)


def test_a_blank_picture_has_no_entropy():
    assert not packet_entropies(np.zeros((16, 16))).any()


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
