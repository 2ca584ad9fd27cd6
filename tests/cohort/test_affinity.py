import numpy as np
import pytest

from braincad.cohort import affinity


def partial_correlations(rows):
    cosines = rows - rows.mean(axis=0)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    precision = np.linalg.inv(cosines @ cosines.T + np.eye(len(rows)) + 4 / len(rows))
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    np.fill_diagonal(partial, np.nan)
    return partial


@pytest.mark.parametrize("shape", [(5, 40), (33, 200), (100, 20)])
def test_neighbours_match_the_inverse_of_the_whole_matrix(shape, monkeypatch):
    monkeypatch.setattr(affinity, "_BLOCK", 16)
    rows = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    partial = partial_correlations(rows)
    partial -= np.nanmedian(partial)
    scores = partial / max(1.4826 * np.nanmedian(np.abs(partial)), 0.3 / len(rows))
    expected = np.argsort(-scores, axis=1)[:, : min(6, len(rows) - 1)]

    found = affinity.find_neighbours(rows, most=6)
    np.testing.assert_array_equal(found.scans, expected)
    np.testing.assert_allclose(found.scores, np.take_along_axis(scores, expected, 1), atol=1e-3)
