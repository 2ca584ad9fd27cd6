import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.manifold import Isomap, LocallyLinearEmbedding
from stage_samples import (
    assert_same_up_to_sign,
    exported,
    sample_of,
)

from braincad.estimators.comparators.manifolds import neighbour_graph, unfold

RANDOM = np.random.default_rng(0)
SHEET = sample_of(RANDOM.uniform(size=(150, 3)) * [4, 2, 1], np.arange(150) % 2)
NEW = RANDOM.uniform(-0.5, 0.5, size=(300, 3))


def test_isomap_matches_scikit_learn_when_every_row_is_a_landmark():
    ours = exported("isomap", SHEET, neighbours=10, components=2)
    assert_same_up_to_sign(ours(NEW), Isomap(n_neighbors=10).fit(SHEET.rows).transform(NEW))


def test_lle_matches_scikit_learn():
    ours = exported("lle", SHEET, neighbours=10, components=2)
    theirs = LocallyLinearEmbedding(n_neighbors=10).fit(SHEET.rows.astype(float))
    assert_same_up_to_sign(ours(NEW) / 150**0.5, theirs.transform(NEW), 0.01)


@pytest.mark.parametrize("stage", ["isomap", "sde"])
def test_landmarks_unroll_a_spiral(stage):
    turn = np.linspace(np.pi, 3.5 * np.pi, 200)
    sample = sample_of(np.c_[turn * np.cos(turn), turn * np.sin(turn)], np.arange(200) % 2)
    line = exported(stage, sample, neighbours=3, landmarks=80, components=1)(sample.rows)
    assert abs(spearmanr(line[:, 0], turn).statistic) > 0.99


def test_clusters_of_duplicates_are_bridged_by_their_shortest_links():
    points = np.repeat([0.0, 1, 10, 12], 5)[:, np.newaxis]
    graph = neighbour_graph(points, 4)
    assert connected_components(graph > 0)[0] == 1
    assert set(graph.round(3).ravel()) == {0, 1, 2, 9}


def test_a_chain_is_pulled_straight():
    for seed in range(5):
        lengths = np.random.default_rng(seed).uniform(0.1, 5, 15)
        line = np.r_[0, lengths.cumsum()]
        line -= line.mean()
        gram = unfold(np.diag(lengths, 1) + np.diag(lengths, -1))
        np.testing.assert_allclose(gram, np.outer(line, line), atol=1e-3 * line.max() ** 2)


def test_a_ring_becomes_a_regular_polygon():
    ring = np.roll(np.eye(12), 1, axis=0)
    radius = 1 / (2 * np.sin(np.pi / 12))
    assert unfold(ring + ring.T).diagonal() == pytest.approx(np.full(12, radius**2), rel=1e-3)


def test_a_complete_graph_cannot_move():
    points = np.random.default_rng(0).normal(size=(10, 3))
    points -= points.mean(axis=0)
    np.testing.assert_allclose(unfold(cdist(points, points)), points @ points.T, atol=0.01)
