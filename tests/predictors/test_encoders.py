import numpy as np
import pytest
from scipy.spatial.distance import cdist

from braincad.estimators.solvers.dictionary import learn_fisher_vectors
from braincad.predictors.blend import SPREAD, Code, Expert, encode
from braincad.predictors.descriptors import Focus, Patches
from braincad.predictors.encoders import Layout, MeanDescriptor, Mirrored

SIDE, CHANNELS = 8, np.arange(3)
PICTURES = np.random.default_rng(0).integers(0, 256, (20, 3, SIDE, SIDE)).astype(float)
ROWS = PICTURES.reshape(20, -1)
FOCUS = Focus(50.0, count=6, solid=np.array([0]), depth=2, scalp=(10.0, 30.0), softness=20.0)


def fisher(describer, **options):
    return learn_fisher_vectors(PICTURES, CHANNELS, describer, words=4, seed=0, **options)


@pytest.mark.parametrize("describer", [Patches(0), Patches(40.0, window=2, block=2), FOCUS])
def test_fisher_vectors_follow_their_definition(describer):
    encoder, described = fisher(describer), describer.describe(PICTURES[:1])
    numbers = (encoder.axes @ described.values[0]).T
    weights = np.ones(len(numbers)) if described.weights is None else described.weights[0]
    nearest = cdist(numbers, encoder.words).argmin(axis=1)
    parts = []
    for word, share in enumerate(encoder.shares):
        own = weights * (nearest == word)
        scores = (numbers - encoder.words[word]) / encoder.spreads[word]
        excess = own.sum() - share * len(numbers)
        parts.append(np.r_[excess, own @ scores, own @ (scores**2 - 1) / 2**0.5] / share**0.5)
    roots = np.sign(np.ravel(parts)) * np.abs(np.ravel(parts)) ** 0.5
    np.testing.assert_allclose(encoder(ROWS)[0], roots / np.linalg.norm(roots), atol=1e-4)


def test_a_dictionary_finds_planted_clusters():
    rng = np.random.default_rng(0)
    pictures = rng.choice([0, 100], (20, 1, SIDE, SIDE), p=[0.75, 0.25]) + rng.random((SIDE, SIDE))
    encoder = learn_fisher_vectors(pictures, np.arange(1), Patches(0), words=2, seed=0)
    np.testing.assert_allclose(np.sort(encoder.words / encoder.axes, axis=None), [0.5, 100.5], 0.2)
    np.testing.assert_allclose(np.sort(encoder.shares), [0.25, 0.75], atol=0.03)


def test_a_dictionary_of_blank_pictures_still_encodes():
    blank = learn_fisher_vectors(np.zeros_like(PICTURES), CHANNELS, Patches(0), seed=0)
    assert np.isfinite(blank(ROWS)).all()


def test_patches_hold_their_cells_and_their_place():
    described = Patches(10.0, window=3).describe(PICTURES)
    np.testing.assert_allclose(
        described.values[4, :, 1], [*PICTURES[4, :, :3, 1:4].ravel(), -10, 6]
    )
    assert described.cells[4, 1] == 1 * SIDE + 2


@pytest.mark.parametrize(("below", "level"), [(None, 200), (100.0, 10)])
def test_focus_passes_over_the_scalp(below, level):
    maps = np.full((1, 2, SIDE, SIDE), 90.0)
    maps[0, 0, 0, 0] = maps[0, 0, 4, 5] = level
    maps[0, 1, 0, 0] = 5
    described = Focus(0, 3, np.array([0]), 1, (10.0, 30.0), 10.0, below).describe(maps)
    assert described.cells[0, 0] == 4 * SIDE + 5
    np.testing.assert_allclose(described.weights[0], [3, 0, 0], atol=0.01)


def test_a_mirrored_encoder_cannot_tell_a_mirror_image():
    order = np.array([1, 0, 2])
    encoder = Mirrored(SIDE, CHANNELS, fisher(Patches(40.0, window=3)), order)
    np.testing.assert_allclose(encoder(PICTURES[:, order, :, ::-1].reshape(20, -1)), encoder(ROWS))


@pytest.mark.parametrize("gaussian", [False, True])
def test_a_map_adds_up_to_the_scores_departure_from_the_mean_codes(gaussian):
    layout = Layout(SIDE, CHANNELS, 2)
    encoders = (
        layout,
        Mirrored(SIDE, CHANNELS, layout, CHANNELS),
        MeanDescriptor(SIDE, CHANNELS, FOCUS),
    )
    codes = tuple(
        Code(each, out.mean(axis=0), np.full(out.shape[1], (SPREAD / 6 / out.var(0).sum()) ** 0.5))
        for each, out in ((each, each(ROWS)) for each in encoders)
    )
    encoded = encode(codes, ROWS)
    inputs = len(ROWS) if gaussian else encoded.shape[1]
    weights = np.random.default_rng(1).normal(size=(inputs, 2))
    expert = Expert(codes, encoded if gaussian else None, weights)
    at_mean = gaussian * np.exp(-(encoded.astype(float) ** 2).sum(axis=1) / SPREAD)
    expected = (expert(ROWS) - (at_mean @ weights if gaussian else 0)) @ [1, -1]
    totals = expert.attribute(ROWS, np.array([1, -1])).sum(axis=(1, 2))
    np.testing.assert_allclose(totals, expected, atol=0.02 * np.abs(expected).max())
