import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest
from typer.testing import CliRunner

from braincad.cli.app import app

needs_sighup = pytest.mark.skipif(os.name != "posix", reason="Windows has no SIGHUP.")


@contextmanager
def running_viewer(folder, on_hang_up):
    """Start `braincad serve` with SIGHUP set as given, upload a file, and yield the process."""
    with subprocess.Popen(
        [sys.executable, "-m", "braincad", "serve", "--port", "0", "--no-browser"],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, on_hang_up),
    ) as viewer:
        try:
            address = viewer.stdout.readline().decode().removeprefix("Viewer: ").strip()
            assert address.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                batch = client.post("api/uploads", json={"files": 1, "size": 1}).json()["batch"]
                client.put(f"api/uploads/{batch}?name=a.png", content=b"a")
            assert list(folder.rglob("a.png"))
            yield viewer
        finally:
            viewer.kill()


@needs_sighup
def test_it_listens_on_loopback_and_removes_uploads_when_the_terminal_closes(tmp_path):
    with running_viewer(tmp_path, signal.SIG_DFL) as viewer:
        viewer.send_signal(signal.SIGHUP)
        assert viewer.wait(timeout=30) == 0
    assert not list(tmp_path.iterdir())


@needs_sighup
def test_under_nohup_it_outlives_the_terminal_and_still_stops_cleanly(tmp_path):
    with running_viewer(tmp_path, signal.SIG_IGN) as viewer:
        viewer.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            viewer.wait(timeout=2)
        assert list(tmp_path.rglob("a.png"))
        viewer.terminate()
        assert viewer.wait(timeout=30) == 0
    assert not list(tmp_path.iterdir())


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(app, ["serve", "--port", port, "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert f"Cannot listen on port {port}" in result.stderr


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    result = CliRunner().invoke(app, ["serve"])
    assert result.exit_code == 2
    assert 'pip install ".[web]"' in result.stderr
