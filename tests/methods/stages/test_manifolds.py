import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.stats import spearmanr
from sklearn.manifold import Isomap, LocallyLinearEmbedding
from stage_samples import assert_same_up_to_sign, fitted, sample_of

from braincad.methods.stages.manifolds import ISOMAP, LLE, SDE, neighbour_graph

RANDOM = np.random.default_rng(0)
SHEET = sample_of(RANDOM.uniform(size=(150, 3)) * [4, 2, 1], np.arange(150) % 2)
NEW = RANDOM.uniform(-0.5, 0.5, size=(300, 3))


def test_isomap_matches_scikit_learn_when_every_row_is_a_landmark():
    ours = fitted(ISOMAP, SHEET, neighbours=10, components=2).predictor
    assert_same_up_to_sign(ours(NEW), Isomap(n_neighbors=10).fit(SHEET.rows).transform(NEW))


def test_lle_matches_scikit_learn():
    ours = fitted(LLE, SHEET, neighbours=10, components=2).predictor
    theirs = LocallyLinearEmbedding(n_neighbors=10).fit(SHEET.rows.astype(float))
    assert_same_up_to_sign(ours(NEW) / 150**0.5, theirs.transform(NEW), 0.01)


@pytest.mark.parametrize("stage", [ISOMAP, SDE], ids=lambda stage: stage.name)
def test_landmarks_unroll_a_spiral(stage):
    turn = np.linspace(np.pi, 3.5 * np.pi, 200)
    sample = sample_of(np.c_[turn * np.cos(turn), turn * np.sin(turn)], np.arange(200) % 2)
    line = fitted(stage, sample, neighbours=3, landmarks=80, components=1).predictor(sample.rows)
    assert abs(spearmanr(line[:, 0], turn).statistic) > 0.99


def test_islands_of_copies_are_bridged_by_their_shortest_links():
    points = np.repeat([0.0, 1, 10, 12], 5)[:, np.newaxis]
    graph = neighbour_graph(points, 4)
    assert connected_components(graph > 0)[0] == 1
    assert set(graph.round(3).ravel()) == {0, 1, 2, 9}
