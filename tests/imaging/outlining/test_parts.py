import numpy as np
import pytest
from scipy import ndimage

from braincad.imaging.outlining import rays
from braincad.imaging.outlining.classic import fuzzy_centres
from braincad.imaging.outlining.regions import fill_holes


def test_chances_match_exact_inference_on_the_circle():
    scores = np.random.default_rng(0).normal(0, 1, (64, 48)) - (np.arange(48) - 25) ** 2 / 30
    steps = [np.exp(row)[:, np.newaxis] * rays._TRANSITION for row in scores]
    loops = np.array([np.linalg.multi_dot(steps[i:] + steps[:i]).diagonal() for i in range(64)])
    exact = loops / loops.sum(1, keepdims=True)
    np.testing.assert_allclose(rays.boundary_chances(scores.astype("f4")), exact, atol=1e-3)


def test_fuzzy_centres_are_a_fixed_point_of_the_update_on_every_value():
    values = np.random.default_rng(0).normal(np.repeat([0, 5, 12], [900, 300, 100]))
    centres = fuzzy_centres(values, 3)
    distances = np.abs(values - centres[:, np.newaxis])
    memberships = 1 / ((distances[:, np.newaxis] / distances) ** 2).sum(1)
    updated = [np.average(values, weights=membership**2) for membership in memberships]
    np.testing.assert_allclose(centres, updated, atol=0.02)
    np.testing.assert_allclose(centres, [0, 5, 12], atol=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_holes_are_filled_slice_by_slice(seed):
    mask = np.random.default_rng(seed).random((3, 12, 15)) < 0.6
    assert (fill_holes(mask) == [ndimage.binary_fill_holes(plane) for plane in mask]).all()
    assert (fill_holes(mask[0]) == ndimage.binary_fill_holes(mask[0])).all()
