import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from braincad.cohort.links import connect, first_equal


def test_components_match_scipy():
    rng = np.random.default_rng(0)
    for _ in range(200):
        count = rng.integers(1, 60)
        first, second = rng.integers(count, size=(2, rng.integers(70)))
        graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
        expected = connected_components(graph, directed=False)[1]
        np.testing.assert_array_equal(connect(count, first, second), expected)


def test_first_equal():
    assert first_equal(np.array([[1, 2], [3, 4], [1, 2], [3, 2]])).tolist() == [0, 1, 0, 3]
