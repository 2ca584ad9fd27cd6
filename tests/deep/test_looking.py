import numpy as np
import pytest

pytest.importorskip("torch")

from braincad.deep.looking import places, suspects
from braincad.deep.windows import Stack
from braincad.validation.overlap import dice


@pytest.mark.parametrize("seed", range(10))
def test_a_close_up_is_square_in_millimetres_and_lays_back_in_place(seed):
    rng = np.random.default_rng(seed)
    shape, spacing = rng.integers(60, 120, 2), rng.uniform(0.5, 1.5, 2)
    starts = rng.integers(0, shape - 20)
    box = tuple(slice(start, start + rng.integers(8, 20)) for start in starts)
    lesion = np.zeros(shape, bool)
    lesion[box] = True
    stack = Stack(lesion[None, None], spacing, (slice(0, 1), *(slice(0, side) for side in shape)))
    window = stack.around(*box)
    width, height = np.subtract(window[2:], window[:2]) * spacing
    assert width == pytest.approx(height, abs=1.5)
    [cut] = window.cut(lesion[None], 112)
    assert dice(window.lay(cut.astype(np.float32), lesion.shape) > 127, lesion) == 1


def test_each_lesion_gets_a_close_up_unless_they_come_singly():
    chances = np.full((2, 40, 40), 0.01)
    chances[0, 2:6, 2:6], chances[0, 20:30, 20:28] = 0.8, 0.9
    small, large = np.s_[2:6, 2:6], np.s_[20:30, 20:28]
    for single, expected in ((False, [large, small]), (True, [large])):
        found = [places(plane, single=single) for plane in suspects(chances, single=single)]
        assert found == [expected, []]
