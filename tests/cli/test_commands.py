import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from cohorts import QUICK, easy_cohort, write_cohort
from dicom_files import write_series
from heads import head
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS
from braincad.features.catalogue import EXTRACTORS
from braincad.models.catalogue import NAMED, SUITES


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--jobs", "1"])


@pytest.fixture(autouse=True)
def _in_a_folder_with_cohorts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    easy_cohort(tmp_path / "easy", 8)
    write_cohort(tmp_path / "single", ["a"] * 3)


def test_the_summary_goes_to_stdout_and_progress_to_stderr(tmp_path):
    command = ["evaluate", "easy/scans.csv", "--method", QUICK, "--out", "out"]
    loud, quiet = run(*command), run(*command, "--quiet")
    assert (loud.exit_code, quiet.exit_code, quiet.stderr) == (0, 0, "")
    assert "Fitting folds" in loud.stderr
    assert "Balanced accuracy" in loud.stdout
    assert loud.stdout == quiet.stdout
    assert (tmp_path / "out/figures/roc.svg").exists()


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("evaluate absent.csv --out out", "Check the path"),
        ("evaluate easy/scans.csv --label diagnosis --out out", "patient"),
        ("evaluate single/scans.csv --out out", "another class"),
        ("evaluate easy/scans.csv --prevalence 0.1 --out out", "CLASS=SHARE"),
        ("evaluate easy/scans.csv --out easy/scans.csv", "another place"),
        ("train single/scans.csv --out out", "another class"),
        ("train easy/scans.csv --out easy/scans.csv", "another --out"),
        ("predict absent easy --out out", "braincad train"),
        ("predict easy/0-0.png easy --out out", "braincad train"),
        ("check easy/scans.csv --out easy", "another --out"),
        ("features easy/scans.csv --features dwt --out out", "ends in .csv"),
        ("features easy/scans.csv --features dwt --out easy/scans.csv", "another --out"),
        ("features easy/scans.csv --features dtw --out out.csv", "dwt"),
    ],
)
def test_bad_input_exits_2_with_the_remedy_and_changes_nothing(tmp_path, command, remedy):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    ran = run(*command.split())
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert remedy in ran.stderr
    assert "Traceback" not in ran.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    assert remedy in str(run(*command.split(), "--debug").exception)


def test_features_writes_the_table_that_python_gives_and_keeps_earlier_ones(tmp_path):
    for name, features in ("pixels", "pixels:size=8"), ("texture", "texture"):
        ran = run("features", "easy/scans.csv", "--features", features, "--out", f"out/{name}.csv")
        assert ran.exit_code == 0
        assert "16 row(s)" in ran.stdout
    expected = braincad.extract_features("easy/scans.csv", "pixels:size=8", jobs=1)
    pd.testing.assert_frame_equal(pd.read_csv("out/pixels.csv"), expected, check_dtype=False)
    assert (tmp_path / "out/texture.csv").exists()


def test_methods_lists_the_whole_catalogue():
    words = CliRunner().invoke(app, ["methods"]).stdout.split()
    assert {*EXTRACTORS, *REDUCERS, *CLASSIFIERS, *NAMED, *SUITES} <= set(words)


def test_help_imports_nothing_heavy():
    script = "import sys, braincad.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "sklearn", "numba", "matplotlib", "fastapi"} & set(loaded)


def test_the_demo_is_labelled_simulated_and_neither_trivial_nor_hopeless(tmp_path):
    ran = CliRunner().invoke(app, ["demo", "--out", "demo"])
    assert "simulated" in ran.stdout
    assert "simulated" in (tmp_path / "demo/report.html").read_text("utf-8")
    assert 0.55 < pd.read_csv("demo/comparison.csv")["balanced_accuracy"][0] < 0.98


def test_a_dicom_cohort_with_a_workbook_goes_through_check_train_and_predict(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Subject", "Diagnosis"])
    for number in range(12):
        stack = head(number, slices=8, side=48)
        flair = stack.copy()
        flair[2:6, 16:26, 18:28] = 250 if number % 2 else flair[2:6, 16:26, 18:28]
        folder = tmp_path / ("dicom" if number < 10 else "new") / f"case{number}"
        for order, (name, slices) in enumerate(
            {"localizer": stack[:3], "T1": stack, "FLAIR": flair}.items()
        ):
            write_series(
                folder / name, slices, patient=f"0{number}", description=name, number=order
            )
        book.active.append([f"0{number}", "ill" if number % 2 else "healthy"])
    book.save(tmp_path / "sheet.xlsx")

    joined = ["sheet.xlsx", "--images", "dicom", "--id", "Subject", "--label", "Diagnosis"]
    checked = run("check", *joined, "--series", "FLAIR", "--out", "checked")
    assert "010" in checked.stdout  # in the sheet, but without scans
    assert run("train", "checked/scans.csv", "--method", QUICK, "--out", "model").exit_code == 0
    assert run("predict", "model", "new", "--out", "predicted").exit_code == 0
    table = pd.read_csv("predicted/predictions.csv", dtype=str)
    assert dict(zip(table["patient"], table["predicted"], strict=True)) == {
        "010": "healthy",
        "011": "ill",
    }
    written = [*tmp_path.glob("checked/*.*"), *tmp_path.glob("predicted/*.*"), tmp_path / "model"]
    assert not any(b"Secret" in path.read_bytes() for path in written)
