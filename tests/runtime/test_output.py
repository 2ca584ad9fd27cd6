import csv
import io
import signal
from pathlib import Path

import pytest

from braincad.errors import InputError
from braincad.runtime.output import OutputFolder, csv_text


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
        OutputFolder(tmp_path).check(["a", "scans.csv"])
    with pytest.raises(InputError, match=r"scans\.csv"):
        OutputFolder(tmp_path).write("check", {"a": "2", "scans.csv": "2"})
    assert contents(tmp_path) == {"a": "1", "scans.csv": "mine"}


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
