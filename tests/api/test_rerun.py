import json
import shutil

import pandas as pd
import pytest
from cohorts import QUICK, easy_cohort, evaluate, said
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.errors import InputError


def run(line, code=0):
    result = CliRunner().invoke(app, [*line.split(), "--jobs", "1"])
    assert result.exit_code == code, result.stderr
    return result


@pytest.fixture
def project(tmp_path, monkeypatch):
    easy_cohort(tmp_path / "project/data", age=range(60, 72))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def test_a_rerun_gives_the_same_predictions_in_a_copy_of_the_project(
    project, tmp_path, monkeypatch
):
    options = f"--method {QUICK} --where age>60 --clinical age --seed 3 --folds 3 --repeats 1"
    run(f"evaluate data/scans.csv {options} --out first")
    record = json.loads((project / "first/run.json").read_text())
    assert len(record["inputs"]) == 23 and record["versions"]["braincad"] == braincad.__version__

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "empty cache"))
    shutil.copytree(project, "moved")
    (project / "data/0-0.png").rename(project / "data/1-1.png")
    assert "All 23 inputs" in run("rerun moved/first --out second").stdout
    for name in ("predictions.csv", "patients.csv"):
        assert (tmp_path / "second" / name).read_text() == (
            tmp_path / "moved/first" / name
        ).read_text()


def test_changed_and_missing_inputs_are_named(project):
    evaluate("data/scans.csv", repeats=1).save("first")
    shutil.copy("data/0-1.png", "data/0-0.png")
    printed = run("rerun first --out second --quiet").stdout
    assert "data/0-0.png has changed" in printed and "0-1.png has" not in printed
    assert "0-0.png has changed" in (project / "second/report.html").read_text("utf-8")
    (project / "data/scans.csv").unlink()
    assert "scans.csv is missing" in run("rerun first --out third", 2).stderr


def test_every_command_is_repeated(project):
    run(f"train data/scans.csv --method {QUICK} --out one.braincad")
    run("rerun one.braincad --out two.braincad")
    assert (project / "one.braincad").read_bytes() == (project / "two.braincad").read_bytes()
    for line, table in (
        ("check data", "scans.csv"),
        ("predict one.braincad data/0-0.png data/1-0.png", "predictions.csv"),
    ):
        name = line.split()[0]
        run(f"{line} --out {name}")
        assert "inputs, and all versions, are" in run(f"rerun {name} --out {name}-again").stdout
        assert (project / name / table).read_text() == (
            project / f"{name}-again" / table
        ).read_text()


def test_a_scan_added_to_a_folder_and_a_new_version_are_named(project):
    braincad.check("data", jobs=1).save("first")
    record = json.loads((project / "first/run.json").read_text())
    record["versions"]["numpy"] = "1.0"
    del record["inputs"]["data/3-0.png"]
    (project / "first/run.json").write_text(json.dumps(record))
    result = braincad.rerun("first", jobs=1)
    assert said(result, "input(s) differ")[0].items == ("data/3-0.png is new",)
    assert said(result, "Versions differ")[0].items[0].startswith("numpy was 1.0")


def test_what_cannot_be_repeated_is_refused_with_the_cause(project):
    cohort = braincad.load_cohort("data/scans.csv")
    frame = pd.read_csv("data/scans.csv").assign(image=lambda rows: "data/" + rows["image"])
    for given, message in ((frame, "in memory"), (cohort.take(slice(2, None)), "was changed")):
        evaluate(given, repeats=1).save("first")
        with pytest.raises(InputError, match=message):
            braincad.rerun("first")
    assert "no usable record" in run("rerun data --out second", 2).stderr
