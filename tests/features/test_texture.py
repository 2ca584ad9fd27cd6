import numpy as np
import pytest
from scipy import stats

from braincad.features.texture import head_statistics


def test_describes_the_head_and_not_its_background():
    head = np.random.default_rng(0).uniform(0.5, 0.9, (30, 40)) ** 2
    features = head_statistics(np.pad(head, 10))
    values = head.ravel()
    moments = values.mean(), values.std(), stats.skew(values), stats.kurtosis(values)
    np.testing.assert_allclose(features[:4], moments)
    np.testing.assert_allclose(features[:40], head_statistics(np.pad(head, 25))[:40])


def test_stripes_have_contrast_across_them_only():
    stripes = np.tile([8 / 32, 16 / 32], (40, 20))
    features = head_statistics(stripes)
    assert features[10:12] == pytest.approx([64 * 3 / 4, 64 / 2])  # diagonals round to one column
    assert features[25] == pytest.approx(64)  # the range over directions


def test_shape_of_an_ellipse_with_a_hole():
    y, x = np.mgrid[-64:65, -64:65]
    radius = np.hypot(x / 30, y / 50)
    shape = head_statistics(((radius > 0.5) & (radius < 1)) * 0.5)[40:]
    assert shape[[0, 1, 2, 4, 7]] == pytest.approx([0.8, 1, np.pi / 4, 0.75, 0], abs=0.03)


@pytest.mark.parametrize("bright", [0, 1, 64])
def test_degenerate_slices_give_finite_features(bright):
    features = head_statistics((np.arange(64) < bright).reshape(8, 8).astype(np.float32))
    assert features.shape == (48,)
    assert np.isfinite(features).all()
