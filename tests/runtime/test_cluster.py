"""Each command sends its work to a Dask cluster, and gives what it gives without one."""

import nibabel
import pytest
from distributed import LocalCluster
from labelled_heads import AFFINE, painted_head
from spot_finder import plain_patients, spotted_cohort
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.runtime import workers


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def compare(address, tmp_path, monkeypatch):
    """Run a command on the cluster and here, each with its own cache, and compare a table."""
    for size in "features.extraction._BATCH_BYTES", "api.segmentation._MIN_BYTES_FOR_WORKERS":
        monkeypatch.setattr(f"braincad.{size}", 2**15)  # So that a few scans make several tasks.
    send, sent = workers._map_on_cluster, []
    monkeypatch.setattr(workers, "_map_on_cluster", lambda *job: sent.append(job) or send(*job))

    def run(*command, table):
        sent.clear()
        found = []
        for side, options in ("far", ["--scheduler", address]), ("near", ["--jobs", "1"]):
            monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / f"{side}-cache"))
            folder = tmp_path / side / command[0]
            folder.mkdir(parents=True)
            out = folder / table if command[0] == "features" else folder
            result = CliRunner().invoke(app, [*map(str, [*command, "--out", out]), *options])
            assert result.exit_code == 0, result.stderr
            found.append((folder / table).read_text())
        assert sent and found[0] == found[1]
        return folder

    return run


def test_the_commands_for_slices_run_on_a_cluster(compare, stand_in_tumours, tmp_path):
    scans = spotted_cohort(tmp_path / "scans", plain_patients(8), first_seed=100)
    compare("features", scans, "--features", "dwt", table="features.csv")
    compare("evaluate", scans, "--model", stand_in_tumours, table="predictions.csv")
    compare("segment", scans, table="lesions.csv")
    record = compare("predict", stand_in_tumours, scans, table="predictions.csv")
    compare("rerun", record, table="predictions.csv")


def test_heads_are_measured_on_a_cluster(compare, tmp_path):
    voxels = painted_head().voxels[0]
    for name, part in ("head", voxels), ("too-thin", voxels[..., 40:44]):
        nibabel.Nifti1Image(part, AFFINE).to_filename(tmp_path / f"{name}.nii")
    folder = compare("measure", *tmp_path.glob("*.nii"), table="volumes.csv")
    assert ",ok," in (folder / "volumes.csv").read_text()
