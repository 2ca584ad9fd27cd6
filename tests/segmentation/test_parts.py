import subprocess
import sys

import numpy as np
import pytest

from braincad.preprocessing.resampling import resize
from braincad.segmentation import rays, regions
from braincad.segmentation.histograms import CoarseGrid, fuzzy_centres


def test_border_probabilities_match_exact_inference_on_the_circle():
    scores = np.random.default_rng(0).normal(0, 1, (64, 48)) - (np.arange(48) - 25) ** 2 / 30
    steps = [np.exp(row)[:, np.newaxis] * rays._TRANSITION for row in scores]
    loops = np.array([np.linalg.multi_dot(steps[i:] + steps[:i]).diagonal() for i in range(64)])
    exact = loops / loops.sum(1, keepdims=True)
    np.testing.assert_allclose(rays.border_probabilities(scores.astype("f4")), exact, atol=1e-3)


def test_fuzzy_centres_are_a_fixed_point_of_the_update_on_every_value():
    values = np.random.default_rng(0).normal(np.repeat([0, 5, 12], [900, 300, 100]))
    centres = fuzzy_centres(values, 3)
    distances = np.abs(values - centres[:, np.newaxis])
    memberships = 1 / ((distances[:, np.newaxis] / distances) ** 2).sum(1)
    updated = [np.average(values, weights=membership**2) for membership in memberships]
    np.testing.assert_allclose(centres, updated, atol=0.02)
    np.testing.assert_allclose(centres, [0, 5, 12], atol=0.5)


def test_holes_are_filled_slice_by_slice():
    rod = np.pad(np.ones((3, 5, 5), bool), ((0, 0), (2, 2), (2, 2)))
    tube = rod.copy()
    tube[:, 4, 4] = False  # It is open at both ends, so in 3D it has no hole.
    assert (regions.filled_component(tube) == rod).all()
    assert (regions.filled_component(tube[0]) == rod[0]).all()


@pytest.mark.parametrize("shape", [(13, 9, 7), (45, 4, 22)])
def test_a_coarse_grid_resizes_as_whole_arrays_do(shape):
    area, part = np.s_[3:48, 2:30, 5:27], np.s_[20:29, 6:30, 9:15]
    volume = regions.paste(np.random.default_rng(0).random((9, 24, 6)), part, (50, 32, 30))
    grid, coarse = CoarseGrid(area, np.array(shape)), resize(volume[area], shape)
    for box in (area, part):
        np.testing.assert_allclose(grid.downsample(volume.__getitem__, box), coarse, atol=1e-6)
    fine = regions.paste(resize(coarse, regions.lengths(area)), area, volume.shape)
    np.testing.assert_allclose(grid.upsample(coarse, part), fine[part], atol=1e-6)
    assert grid.footprint(coarse > 0) == regions.bounding_box(fine > 0)


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from braincad.imaging import Prompt, outline_lesion", {"numba"}),
        ("import braincad.preprocessing.head, braincad.features.catalogue", {"numba"}),
        ("import braincad.segmentation.metrics", {"numba", "scipy.ndimage"}),
        ("import braincad.models.lesion_guided", {"numba", "scipy.ndimage", "sklearn", "torch"}),
    ],
)
def test_slow_libraries_are_not_imported_before_they_are_needed(statement, unwanted):
    script = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & set(loaded)
