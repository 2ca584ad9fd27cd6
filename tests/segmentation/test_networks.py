import numpy as np
import pytest

pytest.importorskip("torch")

from braincad.segmentation.metrics import dice
from braincad.segmentation.networks import likeliest_slices, propose, roi_regions
from braincad.segmentation.windows import NormalisedSlices


@pytest.mark.parametrize("seed", range(10))
def test_an_roi_is_square_in_millimetres_and_pastes_back_in_place(seed):
    rng = np.random.default_rng(seed)
    shape, spacing = rng.integers(60, 120, 2), rng.uniform(0.5, 1.5, 2)
    starts = rng.integers(0, shape - 20)
    box = tuple(slice(start, start + rng.integers(8, 20)) for start in starts)
    lesion = np.zeros(shape, bool)
    lesion[box] = True
    slices = NormalisedSlices(
        lesion[None, None], spacing, (slice(0, 1), *(slice(0, side) for side in shape))
    )
    window = slices.roi_window(box)
    width, height = np.subtract(window[2:], window[:2]) * spacing
    assert width == pytest.approx(height, abs=1.5)
    [crop] = window.crop(lesion[None], 112)
    assert dice(window.paste(crop.astype(np.float32), lesion.shape) > 127, lesion) == 1


def test_each_lesion_gets_an_roi_unless_they_come_singly():
    probabilities = np.full((2, 40, 40), 0.01)
    probabilities[0, 2:6, 2:6], probabilities[0, 20:30, 20:28] = 0.8, 0.9
    small, large = np.s_[2:6, 2:6], np.s_[20:30, 20:28]
    for single, expected in ((False, [large, small]), (True, [large])):
        proposals = propose(probabilities, single_lesion=single)
        found = [roi_regions(plane, single_lesion=single) for plane in proposals]
        assert found == [expected, []]


def test_the_likeliest_place_is_proposed_however_faint_it_is():
    probabilities = np.full((5, 40, 40), 1e-5)
    probabilities[1, 2:6, 2:6], probabilities[3, 20:30, 20:28] = 0.003, 0.004
    assert not propose(probabilities, single_lesion=False, always=False).any()
    proposals = propose(probabilities, single_lesion=False)
    assert np.array_equal(proposals, probabilities > 1e-3)
    assert likeliest_slices(probabilities, proposals) == [3, 1]
