import numpy as np
import pytest
from scipy.spatial.distance import cdist

from braincad.estimators.solvers.unfolding import unfold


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
