import os
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
from typer.testing import CliRunner

from braincad.cli.app import app


@pytest.mark.skipif(os.name != "posix", reason="Windows has no signal for a closed terminal.")
def test_it_listens_on_loopback_and_removes_uploads_when_the_terminal_closes(tmp_path):
    command = [sys.executable, "-m", "braincad", "serve", "--port", "0", "--no-browser"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as viewer:
        try:
            address = viewer.stdout.readline().decode().removeprefix("Viewer: ").strip()
            assert address.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                batch = client.post("api/uploads", json={"files": 1, "size": 1}).json()["batch"]
                client.put(f"api/uploads/{batch}?name=a.png", content=b"a")
            assert list(tmp_path.rglob("a.png"))
        finally:
            viewer.send_signal(signal.SIGHUP)
    assert viewer.returncode == 0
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


def test_help_does_not_import_fastapi():
    script = "import sys, braincad.cli.app; sys.exit('fastapi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
