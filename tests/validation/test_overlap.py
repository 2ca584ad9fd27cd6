import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn import metrics

from braincad.validation.overlap import Overlap, measure_overlap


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
