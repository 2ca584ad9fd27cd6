import pickle

import numpy as np
import pytest

from braincad.errors import InputError
from braincad.io.scan import Box, Grid, Mask

GRID = Grid((100, 120, 80), np.diag([1.0, 2, 3, 1]), in_mm=True)


def test_a_mask_keeps_its_labels_and_stores_only_their_bounding_box():
    labels = np.zeros(GRID.shape, int)
    labels[3:5, 117:, 0], labels[6, 118, 2] = 1, 7
    mask = Mask.of(labels, GRID)
    assert (mask.offset, mask.crop.shape, mask.count) == ((3, 117, 0), (4, 3, 3), 7)
    assert len(pickle.dumps(mask)) < 1000
    assert np.array_equal(mask.labels, labels)
    assert mask.voxels.dtype == bool and np.array_equal(mask.voxels, labels != 0)


def test_an_empty_mask_still_covers_its_grid():
    mask = Mask.of(np.zeros(GRID.shape, bool), GRID)
    assert (mask.count, mask.voxels.shape, mask.voxels.any()) == (0, GRID.shape, False)


@pytest.mark.parametrize(
    "array", [np.ones((2, 2, 2), bool), np.ones(GRID.shape), np.full(GRID.shape, 256)]
)
def test_a_mask_refuses_what_it_cannot_hold(array):
    with pytest.raises(InputError, match="The mask"):
        Mask.of(array, GRID)


def test_a_box_is_made_from_text_or_numbers():
    assert {Box.of("1, 2,5,9"), Box.of(np.array([1.0, 2, 5, 9]))} == {Box(1, 2, 5, 9)}
    box = Box.of((1, 2, 5, 9, 0, 4))
    assert (box.numbers, box.slices) == ((1, 2, 5, 9, 0, 4), np.s_[1:5, 2:9, 0:4])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("1,2,3", "not understood"),
        ((0, 0, 1.5, 2), "not understood"),
        (None, "not understood"),
        ("5,2,5,9", "5,2,5,9 is empty"),
        ("1,2,5,9,4,4", "empty.*z0,z1"),
    ],
)
def test_an_impossible_box_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Box.of(given)
