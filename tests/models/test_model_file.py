import json
import os
import pickle
import random
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from cohorts import QUICK, easy_cohort, predict, probabilities
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.errors import InputError
from braincad.features.catalogue import EXTRACTORS
from braincad.models import model_file
from braincad.preprocessing import registration, views

MODELS = Path(__file__).parent
# Never regenerate this file: its probe is what notices a change in the preprocessing of volumes.
VOLUME_MODEL = MODELS / "format-2-volume.braincad"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return easy_cohort(
        tmp_path_factory.mktemp("secret-place"), patient=[f"who{n}" for n in range(12)]
    )


@pytest.fixture(scope="module")
def model(table):
    return braincad.train(table, QUICK, score=True, jobs=1)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.braincad")
    return tmp_path / "model.braincad"


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("format-1-*.braincad")), ids=lambda path: path.name
)
def test_committed_models_open_and_predict_as_they_did(path):
    """Never regenerate these files: they stand for the models that users have saved."""
    expected = pd.read_csv(path.with_suffix(".csv"))
    model = braincad.load_model(path)
    found = model.predict([MODELS / name for name in expected["image"]], jobs=1).predictions
    assert model.classes == ("atrophy", "healthy", "tumour")
    assert "simulated" in repr(model)
    assert probabilities(found) == pytest.approx(probabilities(expected), abs=1e-3)


def test_a_new_process_predicts_identically(model, saved, table, tmp_path, monkeypatch):
    model.predict(table, jobs=1).save(tmp_path / "here")
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "cold"))
    command = ["-m", "braincad", "predict", saved, table, "--out", tmp_path / "there"]
    ran = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    here, there = (tmp_path / name / "predictions.csv" for name in ("here", "there"))
    assert here.read_bytes() == there.read_bytes()
    assert "cross-validated balanced accuracy" in ran.stdout


def test_the_file_holds_no_paths_or_ids_and_is_reproducible(saved, table, tmp_path):
    content = saved.read_bytes()
    assert not any(word in content for word in (b"secret-place", b"who1", b".png"))
    braincad.train(table, QUICK, score=True, jobs=1).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == content


@pytest.mark.parametrize("method", ["auto", "pixels:size=16+ica+rf", "pixels:size=16+drkpls+svm"])
def test_the_file_does_not_depend_on_the_cores(method, table, tmp_path, monkeypatch):
    monkeypatch.setattr("braincad.models.auto._BATCH_SCANS", 5)
    for jobs in (1, 3):
        with threadpool_limits(jobs):
            braincad.train(table, method, jobs=jobs).save(tmp_path / f"{jobs}")
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_damage_anywhere_is_noticed(saved, model, table):
    content, expected = saved.read_bytes(), predict(model, table)
    refused = 0
    for place in [*range(400), *np.random.default_rng(0).integers(len(content), size=60)]:
        saved.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            opened = braincad.load_model(saved)
        except InputError:
            refused += 1
        else:  # Only the note of which version wrote it is outside the checksum.
            assert predict(opened, table).equals(expected)
    assert refused > 430


@pytest.mark.parametrize(
    "content",
    [b"", b"image,label\n", pickle.dumps([1]), safetensors.numpy.save({"weights": np.ones(3)})],
)
def test_a_foreign_file_is_neither_opened_nor_overwritten(content, model, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=r"not a braincad model.*braincad train"):
        braincad.load_model(tmp_path / "file")
    with pytest.raises(InputError, match="choose another --out"):
        model.save(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == content


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["braincad"])
    return json.loads(header["recipe"]), safetensors.numpy.load(path.read_bytes())


def save_with_a_true_checksum(path, recipe, arrays, format=model_file.FORMAT):
    text = json.dumps(recipe)
    header = {"format": format, "recipe": text, "sha256": model_file._checksum(text, arrays)}
    safetensors.numpy.save_file(arrays, path, {"braincad": json.dumps(header)})


ODD_VALUES = [None, True, -1, 0, 1000, 10**9, 10**30, 1e308, float("nan"), "x", [], [1], ["a", "a"]]
ODD_VALUES += [{}, {"array": "0"}, {"fields": {}}]
ODD_ARRAYS = [
    *(lambda a: a[:-1], lambda a: a[:0], lambda a: a[np.newaxis], lambda a: a.ravel()),
    *(lambda a: 0 * a, lambda a: a.astype(bool)),
    lambda a: np.append(a.flat[:-1], np.nan).reshape(a.shape),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", [QUICK, "dwt:level=5+none+j48", "texture+ttest+knn", "auto"])
def test_a_mangled_recipe_with_a_true_checksum_is_refused_or_works(method, table, tmp_path):
    """Set FUZZ_ROUNDS for a longer run."""
    original, path, rng = tmp_path / "original", tmp_path / "model", random.Random(0)
    braincad.train(table, method, jobs=1).save(original)
    refused = 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "80"))):
        recipe, arrays = opened(original)
        if rng.random() < 0.7:
            node, key = rng.choice(list(places(recipe)))
            node[key] = rng.choice(ODD_VALUES)
        else:
            name = rng.choice(sorted(arrays))
            arrays[name] = rng.choice(ODD_ARRAYS)(arrays[name])
        save_with_a_true_checksum(path, recipe, arrays)
        try:
            result = braincad.load_model(path).predict(table.parent / "0-0.png", jobs=1)
        except InputError:
            refused += 1
        else:
            assert probabilities(result.predictions).sum() == pytest.approx(1)
            assert "braincad" in result.report()
    assert refused > 40


@pytest.mark.parametrize(
    ("model", "field", "mangle"),
    [
        ("auto", "centre", lambda array: array[np.newaxis]),  # Only a map fails on this.
        ("auto", "block", lambda block: 10**30),
        ("svm", "classes", lambda names: [names[0]] * len(names)),
        ("svm", "priors", lambda priors: priors[1:]),
        ("svm", "typical", lambda array: array[1:]),
        ("svm", "contrasts", lambda count: True),
    ],
)
def test_damage_that_leaves_the_probes_scores_alone_is_refused(model, field, mangle, tmp_path):
    recipe, arrays = opened(MODELS / f"format-1-{model}.braincad")
    node = next(node for node, key in places(recipe) if key == field)
    node, key = (arrays, node[field]["array"]) if isinstance(node[field], dict) else (node, field)
    node[key] = mangle(node[key])
    save_with_a_true_checksum(tmp_path / "model", recipe, arrays, format=1)
    with pytest.raises(InputError, match="damaged"):
        braincad.load_model(tmp_path / "model")


def test_train_refuses_a_place_that_it_cannot_write_before_it_reads_the_data(tmp_path):
    (tmp_path / "file").touch()
    command = ["train", "absent.csv", "--out", str(tmp_path / "file" / "model")]
    assert "Cannot write" in CliRunner().invoke(app, command).stderr


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": model_file.FORMAT + 1, "written_by": "9.0"})
    safetensors.numpy.save_file({"0": np.ones(1)}, tmp_path / "new", {"braincad": header})
    with pytest.raises(InputError, match=r"braincad 9\.0.*Upgrade"):
        braincad.load_model(tmp_path / "new")


def test_the_probe_notices_features_that_have_drifted(saved, monkeypatch):
    pixels = EXTRACTORS["pixels"]
    drifted = replace(pixels, function=lambda scan, size: 1.1 * pixels.function(scan, size=size))
    monkeypatch.setitem(EXTRACTORS, "pixels", drifted)
    with pytest.raises(InputError, match="probe scan"):
        braincad.load_model(saved)


def test_features_of_another_version_are_refused(saved, monkeypatch):
    monkeypatch.setitem(EXTRACTORS, "pixels", replace(EXTRACTORS["pixels"], version=99))
    with pytest.raises(InputError, match="version 1 of the features pixels"):
        braincad.load_model(saved)


def test_a_committed_volume_model_passes_its_probes():
    assert model_file.read_model(VOLUME_MODEL).provenance.volumes


@pytest.mark.parametrize(
    ("module", "constant", "value"),
    [(registration, "_RIDGE_PENALTY", 0.01), (views, "_BRAIN_MARGIN_MM", 4.5)],
)
def test_only_a_volume_model_notices_drift_in_the_preprocessing_of_volumes(
    module, constant, value, monkeypatch
):
    monkeypatch.setattr(module, constant, value)
    model_file.read_model(MODELS / "format-1-svm.braincad")
    with pytest.raises(InputError, match="whose preprocessing of volumes differs"):
        model_file.read_model(VOLUME_MODEL)


@pytest.mark.parametrize(
    ("original", "field", "refused"),
    [
        (VOLUME_MODEL, "version", True),
        (VOLUME_MODEL, "registration_version", True),
        (MODELS / "format-1-svm.braincad", "version", True),
        (MODELS / "format-1-svm.braincad", "registration_version", False),
    ],
)
def test_preprocessing_of_another_version_is_refused_where_it_matters(
    original, field, refused, tmp_path
):
    parts = model_file.read_model(original)
    older = replace(parts.preprocessor, **{field: 1})
    model_file.write_model(replace(parts, preprocessor=older), tmp_path / "model")
    with pytest.raises(InputError, match="train the model anew") if refused else nullcontext():
        model_file.read_model(tmp_path / "model")


def test_opening_a_slice_model_imports_nothing_heavy():
    script = (
        "import sys, pathlib; from braincad.models.model_file import read_model;"
        "read_model(pathlib.Path(sys.argv[1]));"
        "print(sorted({'torch', 'sklearn', 'numba', 'scipy', 'nibabel'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, MODELS / "format-1-auto.braincad"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_an_own_estimator_cannot_be_saved(table, tmp_path):
    method = braincad.make_method("pixels:size=8", "pca", LogisticRegression())
    with pytest.warns(UserWarning, match="cannot be saved"):
        model = braincad.train(table, method, jobs=1)
    with pytest.raises(InputError, match="evaluated but not saved"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
