import numpy as np
import pytest
from scipy.spatial.distance import cdist

from braincad.estimators.encoders import MirrorSum, PatchSampler, SalientSampler, fit_fisher_vectors

SIDE, CHANNELS = 8, np.arange(3)
MAPS = np.random.default_rng(0).integers(0, 256, (20, 3, SIDE, SIDE)).astype(float)
ROWS = MAPS.reshape(20, -1)
SALIENT = SalientSampler(
    50.0,
    count=6,
    intensity_channels=np.array([0]),
    depth_channel=2,
    scalp_depths=(10.0, 30.0),
    temperature=20.0,
)


def fisher(sampler, **options):
    return fit_fisher_vectors(MAPS, CHANNELS, sampler, n_codewords=4, seed=0, **options)


@pytest.mark.parametrize(
    "sampler", [PatchSampler(0), PatchSampler(40.0, window=2, block=2), SALIENT]
)
def test_fisher_vectors_follow_their_definition(sampler):
    encoder, descriptors = fisher(sampler), sampler(MAPS[:1])
    projected = (encoder.projection @ descriptors.values[0]).T
    weights = np.ones(len(projected)) if descriptors.weights is None else descriptors.weights[0]
    nearest = cdist(projected, encoder.codebook).argmin(axis=1)
    parts = []
    for word, share in enumerate(encoder.priors):
        own = weights * (nearest == word)
        scores = (projected - encoder.codebook[word]) / encoder.scales[word]
        excess = own.sum() - share * len(projected)
        parts.append(np.r_[excess, own @ scores, own @ (scores**2 - 1) / 2**0.5] / share**0.5)
    roots = np.sign(np.ravel(parts)) * np.abs(np.ravel(parts)) ** 0.5
    np.testing.assert_allclose(encoder(ROWS)[0], roots / np.linalg.norm(roots), atol=1e-4)


def test_a_codebook_finds_planted_clusters():
    rng = np.random.default_rng(0)
    maps = rng.choice([0, 100], (20, 1, SIDE, SIDE), p=[0.75, 0.25]) + rng.random((SIDE, SIDE))
    encoder = fit_fisher_vectors(maps, np.arange(1), PatchSampler(0), n_codewords=2, seed=0)
    np.testing.assert_allclose(
        np.sort(encoder.codebook / encoder.projection, axis=None), [0.5, 100.5], 0.2
    )
    np.testing.assert_allclose(np.sort(encoder.priors), [0.25, 0.75], atol=0.03)


def test_a_codebook_of_blank_maps_still_encodes():
    blank = fit_fisher_vectors(np.zeros_like(MAPS), CHANNELS, PatchSampler(0), seed=0)
    assert np.isfinite(blank(ROWS)).all()


def test_patches_hold_their_cells_and_their_place():
    descriptors = PatchSampler(10.0, window=3)(MAPS)
    np.testing.assert_allclose(descriptors.values[4, :, 1], [*MAPS[4, :, :3, 1:4].ravel(), -10, 6])
    assert descriptors.cells[4, 1] == 1 * SIDE + 2


@pytest.mark.parametrize(("darker_than", "level"), [(None, 200), (100.0, 10)])
def test_salient_cells_leave_out_the_scalp(darker_than, level):
    maps = np.full((1, 2, SIDE, SIDE), 90.0)
    maps[0, 0, 0, 0] = maps[0, 0, 4, 5] = level
    maps[0, 1, 0, 0] = 5
    descriptors = SalientSampler(0, 3, np.array([0]), 1, (10.0, 30.0), 10.0, darker_than)(maps)
    assert descriptors.cells[0, 0] == 4 * SIDE + 5
    np.testing.assert_allclose(descriptors.weights[0], [3, 0, 0], atol=0.01)


def test_a_mirrored_encoder_cannot_tell_a_mirror_image():
    order = np.array([1, 0, 2])
    encoder = MirrorSum(SIDE, CHANNELS, fisher(PatchSampler(40.0, window=3)), order)
    np.testing.assert_allclose(encoder(MAPS[:, order, :, ::-1].reshape(20, -1)), encoder(ROWS))
