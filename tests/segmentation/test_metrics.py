import numpy as np
import pytest
from phantoms import head_with_lesion
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn import metrics

from braincad.io.scan import Mask, Scan
from braincad.segmentation.metrics import Overlap, averages, measure_mask, measure_overlap


@pytest.mark.parametrize("shape", [(20, 24, 1), (12, 14, 9)])
@pytest.mark.parametrize("seed", range(4))
def test_measures_match_their_definitions(seed, shape):
    random = np.random.default_rng(seed)
    ours, truth = (ndimage.gaussian_filter(random.normal(size=shape), 2) > 0 for _ in range(2))
    spacing = random.uniform(0.5, 5, 3)
    flat = [mask.squeeze() for mask in (ours, truth)]
    borders = [np.argwhere(m & ~ndimage.binary_erosion(m)) * spacing[: m.ndim] for m in flat]
    distances = cdist(*borders)
    pair = truth.ravel(), ours.ravel()
    assert vars(measure_overlap(ours, truth, spacing)) == pytest.approx(
        {
            "dice": metrics.f1_score(*pair),
            "hausdorff95": np.percentile(np.r_[distances.min(0), distances.min(1)], 95),
            "sensitivity": metrics.recall_score(*pair),
            "specificity": metrics.recall_score(*pair, pos_label=False),
            "accuracy": metrics.accuracy_score(*pair),
        }
    )


def test_empty_masks_leave_undefined_what_is_undefined():
    some, none = np.eye(2, dtype=bool), np.zeros((2, 2), bool)
    assert measure_overlap(none, some, (1, 1)) == Overlap(0, None, 0, 1, 0.5)
    assert measure_overlap(some, none, (1, 1)) == Overlap(None, None, None, 0.5, 0.5)


def measured(scan, predicted, reference, **options):
    truth = None if reference is None else Mask.of(reference, scan.grid)
    return measure_mask(Mask.of(predicted, scan.grid), scan, truth, image="a", stem="a", **options)


@pytest.mark.parametrize(("slices", "voxel_size", "unit"), [(1, 1, "pixels"), (30, 16, "mm3")])
def test_a_size_is_in_millimetres_only_if_the_spacing_is_known(slices, voxel_size, unit):
    scan, truth = head_with_lesion(slices=slices)
    result = measured(scan, truth, truth)
    assert (result.size, result.unit, result.dice) == (voxel_size * truth.sum(), unit, 1)


def test_a_mask_is_shown_on_its_clearest_contrast_unless_one_is_chosen():
    (healthy, _), (ill, truth) = head_with_lesion(gain=0), head_with_lesion()
    scan = Scan(np.concatenate([healthy.voxels, ill.voxels]), ill.affine, in_mm=True)
    assert measured(scan, truth, None).contrast == 1
    assert measured(scan, truth, None, contrast=1).contrast == 0


def test_failures_rank_first_and_lesion_free_scans_are_not_averaged():
    scan, truth = head_with_lesion(slices=1)
    empty, shifted = np.zeros_like(truth), np.roll(truth, 5, axis=0)
    pairs = [(truth, empty), (shifted, truth), (truth, truth), (truth, None), (empty, empty)]
    masks = [measured(scan, *pair) for pair in pairs]
    assert [mask.rank for mask in masks] == sorted({mask.rank for mask in masks})
    assert masks[-1].size_text == "no lesion found"
    dice = averages(masks)[0]
    assert (dice.measure, dice.scans, dice.mean) == ("Dice", 2, (1 + masks[1].dice) / 2)
