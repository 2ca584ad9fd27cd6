import os
import shutil

import numpy as np
from scan_files import picture
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.features.extraction import Case, Step, run_strictly
from braincad.runtime.cache import Cache
from braincad.io.source import ScanSource


def test_a_damaged_entry_is_recomputed(tmp_path):
    cache = Cache(tmp_path / "cache")
    cache.get("key", lambda: {"x": np.zeros(100)})
    assert not cache.get("key", lambda: {"x": np.ones(100)})["x"].any()
    [entry] = (tmp_path / "cache").glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x01")
    assert cache.get("key", lambda: {"x": np.ones(100)})["x"].all()


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert Cache(tmp_path / "cache").get("key", lambda: {"x": np.ones(2)})["x"].all()


def test_the_least_recently_used_entries_go_first_and_no_other_file(tmp_path, monkeypatch):
    cache = Cache(tmp_path / "cache")
    for key in range(10):
        cache.get(key, lambda: {"x": np.zeros(10_000, np.uint8)})
    assert not cache.folder.stat().st_mode & 0o077
    entries = list(cache.folder.glob("*/*"))
    for entry in entries:
        os.utime(entry, (1, 1))
    (entries[0].parent / "notes.txt").write_text("mine")
    cache.get(3, dict)
    monkeypatch.setenv("BRAINCAD_CACHE_GB", "0.00002")
    cache.bound()
    assert 10_000 < cache.size() < 20_000
    assert "x" in cache.get(3, dict)

    monkeypatch.setenv("BRAINCAD_CACHE", str(cache.folder))
    (cache.folder / "braincad-scratch-left").mkdir()
    (cache.folder / "braincad-scratch-left/0.npy").touch()
    assert "0.00 GB" in CliRunner().invoke(app, ["cache", "--clear"]).stdout
    assert [path.name for path in cache.folder.glob("*/*")] == ["notes.txt"]


def test_features_are_cached_by_content_settings_and_version(tmp_path):
    calls = []

    def compute(view, gain):
        calls.append(gain)
        return np.array([[gain * view.scan.voxels.max()]])

    def run(path, gain=1, version=1):
        step = Step("brightest", version, compute, (("gain", gain),))
        return next(run_strictly(step, [Case(ScanSource((path,)))], jobs=1, title=None)).item()

    first = picture(tmp_path / "a.png", np.eye(8, dtype=np.uint8) * 7)
    shutil.copy(first, tmp_path / "b.png")
    assert (run(first), run(tmp_path / "b.png"), len(calls)) == (7, 7, 1)
    assert (run(first, gain=2), run(first, version=2), len(calls)) == (14, 7, 3)
    assert run(picture(first, np.eye(8, dtype=np.uint8) * 9)) == 9
