"""The manual's commands run as written, on small stand-ins for the files that they name."""

import re
import shlex
import shutil

import numpy as np
import pytest
from cohorts import QUICK, easy_cohort
from heads import head
from PIL import Image
from test_docs import OTHER_PAGES, blocks
from typer.main import get_command
from typer.testing import CliRunner

from braincad import train
from braincad.cli.app import app
from braincad.io.writing import encode_volume
from braincad.models.catalogue import SUITES, parse_method
from braincad.runtime.output import csv_text

# These never end, need a download or take minutes. Other tests run them; here they are parsed.
ONLY_PARSED = re.compile(
    r"serve|lesion-guided|lesions\.braincad|dinov2|tumours|--suite|--controls|^models|^demo"
)


def commands(page):
    return re.findall(r"^braincad (.*)", "".join(text for _, text in blocks(page)), re.MULTILINE)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    easy_cohort(folder / "DATA", 6, site=list("AABBCC"))
    easy_cohort(folder / "NEW_DATA", 4, first_seed=50)
    train(folder / "DATA/scans.csv", QUICK, jobs=1).save(folder / "model.braincad")
    rows = (folder / "DATA/scans.csv").read_text().replace("\n", "\nDATA/").removesuffix("DATA/")
    (folder / "scans.csv").write_text(rows)
    for name in ("NEW_SCANS", "SCANS", "SCANS...", "scans"):
        (folder / name).mkdir()
        shutil.copy(folder / "DATA/1-0.png", folder / name)

    people = []
    for number, rating in enumerate([0, 0, 0, 0.5, 1, 2] * 2):
        name = f"OAS1_{number:04}_MR1"
        (folder / "slices" / name).mkdir(parents=True)
        Image.fromarray(head(number, slices=8, side=64)[3]).save(folder / "slices" / name / "1.png")
        sheet = {"ID": name, "M/F": "MF"[number % 2], "Age": 70 + number, "CDR": rating}
        people.append(sheet | {"Educ": number % 5, "eTIV": 1400 + number % 7, "nWBV": number % 4})
    (folder / "oasis_cross-sectional.csv").write_text(csv_text(people))

    volume = head(0, slices=24, side=256)
    volume[10:15, 65:105, 80:180] = 250
    Image.fromarray(volume[12]).save(folder / "slice.png")
    (folder / "boxes.csv").write_text("image,x0,y0,x1,y1\nslice.png,70,60,190,110\n")
    for name in ("scan.nii.gz", "flair.nii.gz"):
        voxels = volume.T.astype(np.float32)
        (folder / name).write_bytes(encode_volume(voxels, np.diag([1.0, 1, 5, 1])))
    return folder


@pytest.mark.usefixtures("unregistered")
@pytest.mark.parametrize("page", list(filter(commands, OTHER_PAGES)), ids=lambda page: page.name)
def test_commands_run(page, stand_ins, monkeypatch, tmp_path):
    # Each page gets its own copy, so that none depends on what another has written.
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "page"))
    for line in commands(page):
        name, *arguments = shlex.split(line, comments=True)
        if ONLY_PARSED.search(line):
            given = get_command(app).commands[name].make_context(name, arguments).params
            assert given.get("suite") in (None, *SUITES), line
            for method in np.ravel(given.get("method") or []):
                assert parse_method(str(method)).name == method
        else:
            result = CliRunner().invoke(app, [name, *arguments, "--jobs", "1"])
            assert result.exit_code == 0, (line, result.stderr)
            assert re.search("Report: |Model: |Table: ", result.stdout), line
