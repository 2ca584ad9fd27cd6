import numpy as np
import pytest
from PIL import Image

from braincad import load_cohort


@pytest.mark.parametrize(
    ("tops", "subfolders", "classes"),
    [
        (["Leeds", "York"], ["control", "dementia"], ["control", "dementia"]),
        (["HospitalA", "HospitalB"], ["glioma", "pituitary"], ["glioma", "pituitary"]),
        (["control", "dementia"], ["Leeds", "York"], ["control", "dementia"]),
        (["glioma", "pituitary"], ["0", "1"], ["glioma", "pituitary"]),
    ],
)
def test_sites_above_class_folders_are_no_classes(tops, subfolders, classes, tmp_path):
    rng = np.random.default_rng(0)
    for folder in (tmp_path / top / sub for top in tops for sub in subfolders):
        folder.mkdir(parents=True)
        for name in ("a.png", "b.png"):
            Image.fromarray(rng.integers(255, size=(8, 8), dtype=np.uint8)).save(folder / name)
    assert load_cohort(tmp_path).classes == classes
