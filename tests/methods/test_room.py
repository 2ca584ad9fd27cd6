from types import SimpleNamespace

import numpy as np
import pytest

from braincad.errors import InputError
from braincad.features.scanset import FeatureRows, ScanSet
from braincad.methods.catalogue import parse_method
from braincad.methods.training import Training


def fit_on_blank_rows(name, count, width):
    """The rows take no memory, so only a refusal that comes before the tuning is quick."""
    method, scans = parse_method(name), np.arange(count)
    table = FeatureRows(np.broadcast_to(np.float32(0), (count, width)), scans)
    shapes = np.broadcast_to([2, 1, 64, 64], (count, 4))
    known = ScanSet([], shapes, np.zeros((count, 3)), scans, {method.steps(None)[0]: table})
    return method.fit(Training(known, scans % 2, scans, np.array([0.5, 0.5]), 0))


@pytest.mark.parametrize(
    ("method", "count"),
    [
        *((f"pixels+{name}+nb", 10_001) for name in ("kpca", "kpls", "isomap", "lle")),
        ("pixels+pca+lssvm", 10_001),
        ("pixels+pca+svm", 20_001),
    ],
)
def test_a_matrix_of_all_pairs_is_refused_before_the_smaller_inner_folds_run(method, count):
    with pytest.raises(InputError, match=f"{count:,} are more than its limit.*Use auto"):
        fit_on_blank_rows(method, count, 4096)


def test_features_that_outgrow_the_machine_are_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8e9))
    with pytest.raises(InputError, match=r"262,144 pixels features.*has 8\. Use auto"):
        fit_on_blank_rows("pixels:size=512+pca+nb", 5000, 512**2)
