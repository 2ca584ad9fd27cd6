import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from braincad.errors import InputError
from braincad.runtime.output import OutputFolder, csv_text, write_file


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".braincad.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    OutputFolder(tmp_path).write("check", {"scans.csv": "table"})
    OutputFolder(tmp_path).write("evaluate", {"a": "1", "figures/old": "1", "figures/edited": "1"})
    (tmp_path / "figures/edited").write_text("mine")
    OutputFolder(tmp_path).write("evaluate", {"a": "2"})
    expected = {"notes.txt": "mine", "scans.csv": "table", "figures/edited": "mine", "a": "2"}
    assert contents(tmp_path) == expected


@pytest.mark.parametrize("edited", [False, True])
def test_a_foreign_or_edited_file_is_never_overwritten(tmp_path, edited):
    OutputFolder(tmp_path).write("check", {"a": "1", **({"scans.csv": "1"} if edited else {})})
    (tmp_path / "scans.csv").write_text("mine")
    with pytest.raises(InputError, match=r"scans\.csv.*another --out"):
        OutputFolder(tmp_path).check(["a", "scans.csv"], "check")
    with pytest.raises(InputError, match=r"scans\.csv"):
        OutputFolder(tmp_path).write("check", {"a": "2", "scans.csv": "2"})
    assert contents(tmp_path) == {"a": "1", "scans.csv": "mine"}


def test_a_command_refuses_the_folder_of_another_while_any_of_its_results_is_left(tmp_path):
    folder = OutputFolder(tmp_path)
    folder.write("evaluate", {"report.html": "1", "metrics.json": "1"})
    for name in ("report.html", "metrics.json"):
        with pytest.raises(InputError, match=r"results of `braincad evaluate`.*another --out"):
            folder.check(["report.html"], "predict")
        with pytest.raises(InputError, match="braincad evaluate"):
            folder.write("predict", {"report.html": "2"})
        (tmp_path / name).unlink()
    folder.write("predict", {"report.html": "2"})


def test_a_single_file_goes_beside_any_results_but_replaces_none(tmp_path):
    folder = OutputFolder(tmp_path)
    folder.write("features", {"a.csv": "1"}, tidy=False)
    folder.write("evaluate", {"report.html": "1", "patients.csv": "1"})
    folder.write("features", {"a.csv": "2", "b.csv": "2"}, tidy=False)
    with pytest.raises(InputError, match="braincad evaluate"):
        folder.check(["patients.csv"], "features")
    folder.write("evaluate", {"report.html": "3"})
    assert contents(tmp_path) == {"a.csv": "2", "b.csv": "2", "report.html": "3"}


def test_a_folder_that_two_commands_once_shared_belongs_to_the_last(tmp_path):
    folder = OutputFolder(tmp_path)
    folder.write("check", {"scans.csv": "1"})
    folder.write("evaluate", {"report.html": "1"})
    folder.write("evaluate", {"report.html": "2", "scans.csv": "2"})
    assert contents(tmp_path) == {"report.html": "2", "scans.csv": "2"}


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="Cannot write"):
        OutputFolder(tmp_path / "out").check(["a"])


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_an_interrupted_write_leaves_earlier_results_whole(tmp_path, fault, raised):
    def files():
        yield "a", "2"
        raise fault

    OutputFolder(tmp_path).write("evaluate", {"a": "1", "b": "1"})
    with pytest.raises(raised):
        OutputFolder(tmp_path).write("evaluate", files())
    assert contents(tmp_path) == {"a": "1", "b": "1"}


@pytest.fixture
def ctrl_c_interrupts():
    """Install Python's usual handler, since a run in the background starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_interrupts")
def test_ctrl_c_between_renames_waits_for_the_rest(tmp_path, monkeypatch):
    replace = Path.replace

    def interrupted(self, target):
        signal.raise_signal(signal.SIGINT)
        return replace(self, target)

    OutputFolder(tmp_path).write("evaluate", {"a": "1", "b": "1"})
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        OutputFolder(tmp_path).write("evaluate", {"a": "2", "b": "2"})
    assert contents(tmp_path) == {"a": "2", "b": "2"}


def test_text_stays_text_in_a_spreadsheet():
    row = {"a": "=1+1", "b": "-1", "c": "@x", "d": 'x,"y"\nz', "e": True, "f": None, "=g": 0.5}
    header, cells = csv.reader(io.StringIO(csv_text([row])))
    assert cells == ["'=1+1", "-1", "'@x", 'x,"y"\nz', "true", "", "0.5"]
    assert header[-1] == "'=g"


def test_a_data_frame_gives_the_same_text_as_its_rows():
    rows = [
        {"name": "=a", "count": 1, "score": 1 / 3, "ok": True, "fold": None},
        {"name": None, "count": 2, "score": np.nan, "ok": np.False_, "fold": 3},
    ]
    expected = "name,count,score,ok,fold\n'=a,1,0.33333333,true,\n,2,,false,3\n"
    assert csv_text(rows) == expected
    assert csv_text(pd.DataFrame(rows)) == expected
    assert csv_text(pd.DataFrame(rows).convert_dtypes()) == expected
    assert csv_text(pd.DataFrame(columns=["a", "b"])) == "a,b\n"


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    script = """
import os, sys
from braincad.runtime.output import OutputFolder
def files():
    yield "a", "1"
    os._exit(1)
OutputFolder(sys.argv[1]).write("evaluate", files())
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=False)
    assert len(list(tmp_path.glob(".braincad-*/a"))) == 1
    OutputFolder(tmp_path).write("evaluate", {"a": "2"})
    assert contents(tmp_path) == {"a": "2"}


def test_the_staging_of_a_live_run_is_kept_unless_it_is_days_old(tmp_path):
    live, old = (tmp_path / f".braincad-{os.getpid()}-{digit * 16}.part" for digit in "01")
    mine = tmp_path / ".braincad-notes.part"
    for path in (live, old, mine):
        path.touch()
    for path in (old, mine):
        os.utime(path, (1, 1))
    write_file(tmp_path / "model", b"")
    assert set(tmp_path.iterdir()) == {live, mine, tmp_path / "model"}
