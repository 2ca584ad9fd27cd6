import numpy as np
import pytest
import pywt
from scipy.stats import entropy

from braincad.features.packets import packet_entropies


@pytest.mark.parametrize("level", [1, 2, 3])
def test_matches_the_entropies_of_pywavelets_packets(level):
    picture = np.random.default_rng(0).random((32, 32))
    packets = pywt.WaveletPacket2D(picture, "haar").get_level(level)
    shares = np.array([node.data.ravel() ** 2 / np.sum(node.data**2) for node in packets])
    np.testing.assert_allclose(packet_entropies(picture, level=level), entropy(shares, axis=1))
    tsallis = (1 - np.sum(shares**0.8, axis=1)) / (0.8 - 1)
    np.testing.assert_allclose(packet_entropies(picture, level=level, q=0.8), tsallis)


def test_a_blank_picture_has_no_entropy():
    assert not packet_entropies(np.zeros((16, 16))).any()
