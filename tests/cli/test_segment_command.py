import pytest
from phantoms import head_with_lesion
from scan_files import volume
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.runtime.run_record import RUN_FILE


@pytest.fixture
def run(tmp_path, unregistered):
    scan, _ = head_with_lesion()
    path = volume(tmp_path / "head.nii", scan.voxels[0], scan.affine)
    command = ["segment", str(path), "--out", str(tmp_path / "out")]
    return lambda *more: CliRunner().invoke(app, [*command, *more])


def test_writes_its_outputs_and_tells_the_volume(run, tmp_path):
    result = run("--box", "46,24,72,56,15,16", "--method", "lgdf")
    assert result.exit_code == 0
    assert "mm³" in result.stdout
    written = {path.name for path in (tmp_path / "out").rglob("[!.]*.*")}
    assert written == {"head.nii.gz", "outlines.csv", "lesions.csv", "report.html", RUN_FILE}


def test_a_prompt_is_repeated_for_several_lesions(run, tmp_path):
    result = run("--box", "46,24,72,56,9,21", "--box", "20,60,30,70,12,16")
    assert "with 2 lesions" in result.stdout and "left" in result.stdout
    assert len((tmp_path / "out/lesions.csv").read_text().splitlines()) == 3
    again = CliRunner().invoke(
        app, ["rerun", str(tmp_path / "out"), "--out", str(tmp_path / "two")]
    )
    assert again.exit_code == 0, again.stderr
    assert (tmp_path / "two/lesions.csv").read_text() == (tmp_path / "out/lesions.csv").read_text()


def test_a_prompt_outside_the_scan_exits_with_2_and_writes_nothing(run, tmp_path):
    result = run("--point", "500,10,3")
    assert result.exit_code == 2
    assert "head.nii: The point 500,10,3 lies outside the scan of 90 x 100 x 30" in result.stderr
    assert not (tmp_path / "out").exists()
