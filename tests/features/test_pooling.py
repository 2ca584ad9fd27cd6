import numpy as np
import pytest

from braincad.features.table import FeatureTable


def test_pooling_takes_the_best_rows_of_each_class():
    rng = np.random.default_rng(0)
    scans = np.repeat(np.arange(5), [1, 29, 2, 3, 7])
    scores = rng.normal(size=(len(scans), 3))
    pooled = FeatureTable.of(scores, scans).pool(scores)
    expected = [np.sort(scores[scans == scan], axis=0)[-3:].mean(axis=0) for scan in range(5)]
    assert pooled == pytest.approx(np.array(expected))
    assert np.array_equal(pooled[0], scores[0])
    assert np.array_equal(FeatureTable.of(scores).pool(scores), scores)
