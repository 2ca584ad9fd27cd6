import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.svm import SVC
from stage_samples import blobs, fitted, sample_of

from braincad.errors import InputError
from braincad.features.view import View
from braincad.methods import catalogue
from braincad.methods.stage import Choice
from braincad.methods.stages.gepsvm import GEPSVM
from braincad.io.scan import Scan

FEATURES = [catalogue.FEATURES[name] for name in ("texture", "dwpt", "ripplet")]
REDUCERS = [stage for name, stage in catalogue.REDUCERS.items() if name not in ("none", "fisher")]
LEARNERS = {stage.name: stage for stage in [*REDUCERS, *catalogue.CLASSIFIERS.values()]}


@pytest.mark.parametrize("stage", REDUCERS, ids=lambda stage: stage.name)
def test_a_reducer_keeps_the_classes_of_unseen_rows_apart(stage):
    (rows, labels), (new, new_labels) = blobs(), blobs(seed=1)
    sample, new = sample_of(rows, labels, layout=(1, 4, 4)), new - rows.mean(axis=0)
    result = fitted(stage, sample, sigma=1.0, tol=0.2, components=4)
    classifier = SVC().fit(result.predictor(sample.rows), labels)
    assert classifier.score(result.predictor(new), new_labels) > 0.85
    np.testing.assert_allclose(result.predictor(new[:1]), result.predictor(new)[:1], atol=1e-5)
    json.dumps(result.details, allow_nan=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LEARNERS)
def test_tiny_and_degenerate_samples_give_finite_outputs(name):
    stage, rows = LEARNERS[name], blobs(12, 16)[0]
    grid = Choice(stage, {"sigma": (2.0**-6, 64.0), "tol": (0.2,)}).grid
    for some in (rows[:2], rows[:3], rows[:4, :1], rows * 0, rows[np.arange(12) % 2]):
        side = int(some.shape[1] ** 0.5)
        sample = sample_of(some, np.arange(len(some)) % 2, layout=(1, side, side))
        outputs = [result.predictor(sample.rows) for result in stage.fit(sample, grid)]
        assert len(outputs) == len(grid)
        assert all(output.size and np.isfinite(output).all() for output in outputs)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        *((name, (10, 16), "Use them with pixels or dwt") for name in ("mpca", "mlda")),
        ("gepsvm", (10, 4096), "Put a reducer such as pca before it"),
    ],
)
def test_refuses_what_it_cannot_serve(name, shape, message):
    with pytest.raises(InputError, match=message):
        fitted(LEARNERS[name], sample_of(*blobs(*shape)))


def test_gepsvm_separates_crossing_planes():
    along, labels = np.random.default_rng(0).normal(size=90), np.arange(90) % 3
    angles = labels * np.pi / 3
    sample = sample_of(np.c_[along * np.cos(angles), along * np.sin(angles)], labels)
    scores = fitted(GEPSVM, sample, delta=1e-8).predictor(sample.rows)
    distances = np.abs(along[:, None] * np.sin(angles[:, None] - angles[:3]))
    np.testing.assert_allclose(-scores * sample.rows.std(), distances, atol=1e-4)


@pytest.mark.parametrize("stage", FEATURES, ids=lambda stage: stage.name)
def test_features_give_a_row_with_each_contrast(stage):
    picture = np.pad(np.random.default_rng(0).uniform(50, 200, (40, 30)), 12)
    one, two = (
        stage.extract(View(Scan.from_picture(pixels)), **Choice(stage).grid[0])
        for pixels in (picture, np.dstack([picture, picture]))
    )
    assert len(one) == 1
    assert np.isfinite(one).all()
    np.testing.assert_allclose(two, np.hstack([one, one]), rtol=1e-4, atol=1e-6)


def test_importing_the_stages_loads_no_heavy_library():
    code = "import sys, braincad.methods.catalogue; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "numba", "skimage", "pywt"} & set(loaded)
