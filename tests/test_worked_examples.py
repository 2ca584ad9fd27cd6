"""The manual's worked examples run in order in an empty folder, and print what they quote.

To be quick, `evaluate` gets two folds, and `lesion-guided` a tiny backbone and few steps.
"""

import json
import re
import runpy
import shlex

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from test_docs import EXAMPLES, blocks
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.models.catalogue import NAMED
from braincad.models.lesion_guided import LesionGuided


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Give a function that does what a page says."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr("sys.argv", arguments)
            runpy.run_path(str(EXAMPLES / arguments[0]), run_name="__main__")
            return ""
        quick = {"evaluate": ["--folds", "2", "--repeats", "1"], "serve": ["--no-browser"]}
        result = CliRunner().invoke(app, [*arguments, *quick.get(arguments[0], []), "--jobs", "1"])
        assert result.exit_code == 0, (line, result.stderr)
        return " ".join(result.stdout.split())

    def follow(name):
        printed = ""
        for language, text in blocks(EXAMPLES / name):
            if language == "python":
                exec(text, {})
            elif language == "output":  # Each line is a quotation, with … for what is left out.
                for line in text.splitlines():
                    parts = " ".join(line.split()).split("…")
                    assert re.search(".*".join(map(re.escape, parts)), printed), (line, printed)
            else:
                printed = " ".join(map(run, text.splitlines()))

    return follow


def test_every_example_is_followed_here():
    assert {page.stem for page in EXAMPLES.glob("*.md")} == {"annotation", "audit", "dementia"}


def test_the_audit_doubts_a_high_score(follow, tmp_path):
    follow("audit.md")
    metrics = json.loads((tmp_path / "audit/metrics.json").read_text("utf-8"))
    assert metrics["verdict_level"] == "doubtful"
    assert pd.read_csv("audit/comparison.csv")["balanced_accuracy"][0] > 0.75


def test_the_dementia_study_compares_three_models_and_repeats(follow, tmp_path):
    follow("dementia.md")
    first, again = (pd.read_csv(f"{name}/patients.csv") for name in ("dementia", "dementia-again"))
    assert set(first["method"]) == {"auto", "clinical", "auto+clinical"}
    assert first["patient"].nunique() == 40
    pd.testing.assert_frame_equal(first, again)
    assert list(tmp_path.glob("dementia/figures/*roc.svg"))


def correct_one_mask(server, sockets):
    """Stand in for the user of the viewer, who outlines the first scan anew, saves it and stops."""
    page = TestClient(server.config.app, f"http://127.0.0.1:{sockets[0].getsockname()[1]}/api/")
    scan = page.get("session").json()["scans"][0]["id"]
    box = pd.read_csv("boxes.csv").to_dict("records")[0]
    prompt = {"start": [0, box["y0"], box["x0"]], "stop": [1, box["y1"], box["x1"]]}
    drawn = page.post(f"scans/{scan}/outline", json=prompt).json()
    page.post(f"scans/{scan}/mask", json=drawn).raise_for_status()


@pytest.mark.usefixtures("tiny_backbone")
def test_annotation_leads_to_a_model(follow, monkeypatch, tmp_path):
    monkeypatch.setitem(NAMED, "lesion-guided", LesionGuided(epochs=0, min_steps=2))
    monkeypatch.setattr("uvicorn.Server.run", correct_one_mask)
    monkeypatch.setattr("braincad.web.server.warm_up", lambda: None)
    follow("annotation.md")
    folders = pd.read_csv("corrected/outlined.csv")["mask"].str.rpartition("/")[0]
    assert folders.value_counts().to_dict() == {"../drafts/masks": 23, "masks": 1}
    assert pd.read_csv("scored/outlines.csv")["dice"].count() == 24
    predicted = pd.read_csv("predictions/predictions.csv")
    assert predicted[["p_enhancing", "p_non-enhancing"]].shape == (4, 2)
    assert len(list(tmp_path.glob("predictions/masks/*.png"))) == 4
