import os

import numpy as np
import pytest
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.runtime.cache import Cache


def test_a_damaged_entry_is_recomputed(tmp_path):
    cache = Cache(tmp_path / "cache")
    cache.get("key", lambda: {"x": np.zeros(100)})
    assert not cache.get("key", lambda: {"x": np.ones(100)})["x"].any()
    [entry] = (tmp_path / "cache").glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x01")
    assert cache.get("key", lambda: {"x": np.ones(100)})["x"].all()


@pytest.mark.parametrize("length", [0, 20, 32, 500])
def test_an_entry_that_a_killed_run_left_unfinished_is_recomputed(tmp_path, length):
    cache = Cache(tmp_path / "cache")
    cache.get("key", lambda: {"x": np.zeros(100)})
    [entry] = (tmp_path / "cache").glob("*/*")
    os.truncate(entry, length)
    assert cache.get("key", lambda: {"x": np.ones(100)})["x"].all()
    assert cache.get("key", dict)["x"].all()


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
