"""Ready-trained models by name. A stand-in takes the place of the real file."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import grimp
import pytest
from cohorts import said
from spot_finder import plain_patients, spotted_cohort
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.errors import InputError
from braincad.models import ready


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--jobs", "1"])


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command", ["predict tumours", "evaluate --model tumors", "segment --model Tumours"]
)
def test_the_name_works_beside_a_folder_of_that_name_and_in_a_rerun_elsewhere(
    command, stand_in_tumours, tmp_path, monkeypatch
):
    spotted_cohort(Path("tumours"), [*plain_patients(4), ("normal", None)], first_seed=100)
    first = run(*command.split(), "tumours/scans.csv", "--out", "first")
    assert first.exit_code == 0, first.stderr
    assert "does not rule out disease" in first.stdout
    record = Path("first/run.json").read_text()
    assert {"ready_model": "tumours"} in json.loads(record)["options"].values()
    assert stand_in_tumours.name not in record

    moved = Path(shutil.copy(stand_in_tumours, tmp_path / "another installation"))
    monkeypatch.setitem(ready.READY, "tumours", replace(ready.READY["tumours"], file=moved))
    assert "and all versions, are those" in run("rerun", "first", "--out", "second").stdout
    assert Path("second/lesions.csv").read_text() == Path("first/lesions.csv").read_text()

    model = braincad.load_model(moved)
    replace(model, provenance=replace(model.provenance, seed=1)).save(moved)
    assert "the model tumours was" in run("rerun", "first", "--out", "third").stdout


def test_a_file_of_that_name_is_never_mistaken_for_it(stand_in_tumours):
    shutil.copy(stand_in_tumours, "tumours")
    with pytest.raises(InputError, match=r"write \./tumours"):
        braincad.load_model("tumours")
    assert braincad.load_model(Path("tumours")).ready is None
    table = spotted_cohort(Path("new"), plain_patients(2), first_seed=100)
    assert run("predict", "./tumours", table, "--out", "own").exit_code == 0
    assert braincad.rerun("own", jobs=1).about_model.startswith("This spots model")


@pytest.mark.parametrize("given", ["tumour", "tumor", "tumours.braincad", "tumours/"])
def test_a_near_miss_suggests_the_name(given):
    with pytest.raises(InputError, match="Did you mean the ready-trained model tumours"):
        braincad.load_model(given)


def test_other_names_say_what_to_do():
    with pytest.raises(InputError, match="braincad models"):
        braincad.load_model("model.braincad")
    with pytest.raises(InputError, match="Run `braincad measure"):
        braincad.load_model("measure")


def test_it_describes_itself_for_a_user_who_did_not_train_it(stand_in_tumours):
    text = repr(braincad.load_model("tumours"))
    assert text.startswith("The ready-trained model tumours answers 'no lesion found', or else")
    assert "It finds spots." in text and "Elsewhere it did well." in text
    assert "docs/tumours.md" in text and "--score" not in text


def test_it_tells_of_its_training_scans_even_without_labels(stand_in_tumours):
    seen = stand_in_tumours.with_name("0-0.png")
    new = spotted_cohort(Path("new"), plain_patients(2), first_seed=100).with_name("100-0.png")
    [finding] = said(braincad.load_model("tumours").predict([seen, new], jobs=1), "no test of it")
    assert [Path(name).name for name in finding.items] == ["0-0.png"]
    assert "1 of these scans" in finding.text
    printed = repr(braincad.load_model("tumours").predict(seen, jobs=1))
    assert "Warning: The model was trained on this scan or a copy" in printed


def test_the_list_needs_no_heavy_import():
    code = (
        "import sys; from braincad.cli.app import models; models();"
        "assert not {'numpy', 'pandas'} & set(sys.modules)"
    )
    listed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert [each.name for each in braincad.ready_models()] == ["tumours", "measure"]
    for each in braincad.ready_models():
        assert each.usage in listed.stdout and each.card in listed.stdout


def test_no_method_can_reach_the_weights_of_tumours():
    """Most public tumour sets hold its training scans, so a method that built on it would leak."""
    graph = grimp.build_graph("braincad", exclude_type_checking_imports=True, cache_dir=None)
    for catalogue in ("models", "features", "estimators"):
        reached = graph.find_upstream_modules(f"braincad.{catalogue}.catalogue")
        assert not reached & {"braincad.models.ready", "braincad.models.tumours"}
    assert "braincad.models.lesion_guided" in graph.find_upstream_modules(
        "braincad.models.catalogue"
    )
    sources = Path(braincad.__file__).parent.rglob("*.py")
    naming = {file.name for file in sources if "tumour_weights" in file.read_text("utf-8")}
    assert naming <= {"ready.py", "tumours.py"}
