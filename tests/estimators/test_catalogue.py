import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.svm import SVC
from stage_samples import (
    STAGES,
    assert_same_up_to_sign,
    blobs,
    fitted,
    grid_of,
    sample_of,
)

from braincad import estimators
from braincad.errors import InputError
from braincad.estimators import catalogue

REDUCERS = [name for name in catalogue.REDUCERS if name not in ("none", "fisher")]


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("j48", "C45"),
        ("lssvm", "LSSVM"),
        ("kpls", "KernelPLS"),
        ("drkpls", "DRKPLS"),
        ("swlda", "StepwiseLDA"),
    ],
)
def test_a_stage_runs_the_public_class(name, public):
    assert isinstance(STAGES[name].build(0, None), getattr(estimators, public))


@pytest.mark.parametrize("name", STAGES)
def test_a_grid_gives_what_separate_fits_do(name):
    sample = sample_of(*blobs(), layout=(1, 4, 4))
    grid = grid_of(
        name, sigma=(1.0, 2.0), tol=(0.2,), components=(2, 4), trees=(5,), landmarks=(20,)
    )
    for settings, model in zip(grid, sample.fit_grid(STAGES[name], grid), strict=True):
        alone = sample.fit(STAGES[name], settings)
        assert isinstance(model, BaseEstimator)
        assert_same_up_to_sign(model.export()(sample.rows), alone.export()(sample.rows), 0.01)


@pytest.mark.parametrize("stage", REDUCERS)
def test_a_reducer_keeps_the_classes_of_unseen_rows_apart(stage):
    (rows, labels), (new, new_labels) = blobs(), blobs(seed=1)
    sample, new = sample_of(rows, labels, layout=(1, 4, 4)), new - rows.mean(axis=0)
    result = fitted(stage, sample, sigma=1.0, tol=0.2, components=4)
    classifier = SVC().fit(result.transform(sample.rows), labels)
    assert classifier.score(result.transform(new), new_labels) > 0.85
    np.testing.assert_allclose(result.transform(new[:1]), result.transform(new)[:1], atol=1e-5)
    json.dumps(getattr(result, "details_", {}), allow_nan=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*REDUCERS, *catalogue.CLASSIFIERS])
def test_tiny_and_degenerate_samples_give_finite_outputs(name):
    stage, rows = STAGES[name], blobs(12, 16)[0]
    grid = grid_of(name, sigma=(2.0**-6, 64.0), tol=(0.2,))
    for some in (rows[:2], rows[:3], rows[:4, :1], rows * 0, rows[np.arange(12) % 2]):
        side = int(some.shape[1] ** 0.5)
        sample = sample_of(some, np.arange(len(some)) % 2, layout=(1, side, side))
        outputs = [model.export()(sample.rows) for model in sample.fit_grid(stage, grid)]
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
        fitted(name, sample_of(*blobs(*shape)))


def test_importing_the_stages_loads_no_heavy_library():
    code = "import sys, braincad.models.catalogue; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "numba", "skimage", "pywt"} & set(loaded)
