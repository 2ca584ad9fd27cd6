"""Runs that are killed, that share a cache, and that use a cluster."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from cohorts import QUICK, changed, easy_cohort, evaluate
from distributed import Client, LocalCluster
from PIL import Image
from stand_in_methods import Watched
from typer.testing import CliRunner

import braincad
from braincad.cli.app import app
from braincad.models.pipeline import Pipeline
from braincad.runtime.cache import Cache
from braincad.runtime.workers import map_tasks


@pytest.fixture(autouse=True)
def _cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "cache"))


def test_a_run_resumes_from_its_finished_folds_and_never_from_stale_ones(tmp_path, monkeypatch):
    cohort = braincad.load_cohort(easy_cohort(tmp_path))
    fit, fits = Pipeline.fit, []

    def counted(self, training):
        fits.append(1)
        if len(fits) == 4:
            raise KeyboardInterrupt
        return fit(self, training)

    monkeypatch.setattr(Pipeline, "fit", counted)
    with pytest.raises(KeyboardInterrupt):
        evaluate(cohort, repeats=1)
    resumed = evaluate(cohort, repeats=1)
    assert len(fits) == 4 + 2

    evaluate(changed(cohort, label=lambda e: "ill" if e.patient == "p0" else e.label), repeats=1)
    evaluate(cohort, repeats=1, prevalence={"ill": 0.2})
    assert len(fits) == 6 + 10
    with monkeypatch.context() as patch:
        patch.setenv("BRAINCAD_CACHE", str(tmp_path / "another"))
        assert evaluate(cohort, repeats=1).predictions.equals(resumed.predictions)
    Image.open(tmp_path / "0-0.png").rotate(20).save(tmp_path / "0-0.png")
    evaluate(cohort, repeats=1)
    assert len(fits) == 21 + 5


def test_folds_are_fitted_again_when_the_pretrained_weights_change(tmp_path, monkeypatch):
    cohort = braincad.load_cohort(easy_cohort(tmp_path))
    fit, fits, totals = Pipeline.fit, [], []

    def counted(self, training):
        fits.append(1)
        return fit(self, training)

    monkeypatch.setattr(Pipeline, "fit", counted)
    for weights in ("old", "old", "new", "old"):
        monkeypatch.setattr(Pipeline, "pretrained_hash", lambda self, weights=weights: weights)
        evaluate(cohort, folds=2, repeats=1)
        totals.append(len(fits))
    assert totals == [2, 2, 4, 4]


def test_features_too_large_for_memory_give_the_same_results(simulated, tmp_path, monkeypatch):
    expected = evaluate(simulated, repeats=1).predictions
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr("braincad.features.table._MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert braincad.evaluate(
        simulated, QUICK, repeats=1, pictures=False, jobs=2
    ).predictions.equals(expected)
    gc.collect()
    assert not list(tmp_path.glob("braincad-*"))


def test_two_runs_share_a_cache_while_a_third_is_killed(simulated_table, tmp_path):
    command = [sys.executable, "-m", "braincad", "evaluate", simulated_table, "--method", QUICK]
    options = ["--repeats", "1", "--jobs", "1", "--quiet"]
    runs = [subprocess.Popen([*command, *options, "--out", tmp_path / name]) for name in "abc"]
    while not any((tmp_path / "cache").glob("*/*")) and runs[2].poll() is None:
        time.sleep(0.01)
    runs[2].kill()
    assert [run.wait() for run in runs] == [0, 0, -signal.SIGKILL]
    first, second = ((tmp_path / name / "predictions.csv").read_text() for name in "ab")
    assert first == second
    assert not (tmp_path / "c").exists()


def test_a_killed_run_leaves_no_workers_and_no_scratch_files(simulated_table, tmp_path):
    script = f"""
import os, signal, braincad, braincad.features.table, braincad.evaluation.comparison, psutil
def die(*args, **options):
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    print(*(name for name in os.listdir({str(tmp_path)!r}) if "braincad-" in name), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
braincad.features.table._MAX_BYTES_IN_MEMORY = 0
braincad.evaluation.comparison.cross_validate = die
braincad.evaluate({str(simulated_table)!r}, {QUICK!r}, jobs=2)
"""
    # The pipe closes only when every process that inherited it has ended.
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=60
    )
    children, scratch = ran.stdout.splitlines()
    assert len(children.split()) > 2
    assert scratch
    assert not (tmp_path / scratch).exists()


def test_workers_follow_the_cache_when_it_moves(tmp_path, monkeypatch):
    for name in ("one", "two"):
        monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / name))
        assert set(map_tasks(lambda _: Cache().folder, range(4), jobs=2)) == {tmp_path / name}


def test_a_worker_that_is_killed_gives_advice(simulated_table, tmp_path, monkeypatch):
    def die(*args, **options):
        return list(map_tasks(os._exit, [1, 1], jobs=2))

    monkeypatch.setattr("braincad.evaluation.comparison.cross_validate", die)
    command = ["evaluate", str(simulated_table), "--method", QUICK, "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert "lower --jobs" in result.stderr


@pytest.fixture
def scheduler(tmp_path):
    """The address of a scheduler with two worker processes, all on loopback."""
    file = tmp_path / "scheduler.json"
    shared = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["distributed.cli.dask_worker", *shared, "--no-nanny", "--nthreads", "1"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = [
        subprocess.Popen([sys.executable, "-m", *command], env=environment, cwd=tmp_path)
        for command in (["distributed.cli.dask_scheduler", *shared, "--port", "0"], worker, worker)
    ]
    try:
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(
    scheduler, simulated_table, tmp_path, monkeypatch
):
    address, workers = scheduler
    victim, name = workers[0].pid, "dwt+pca+lssvm"

    def kill_victim(training):
        if os.getpid() == victim:
            os.kill(victim, signal.SIGKILL)

    with braincad.use_scheduler(address):
        survived = braincad.evaluate(
            simulated_table, Watched(kill_victim, name), repeats=1
        ).predictions
    assert [worker.poll() for worker in workers] == [-signal.SIGKILL, None]
    command = ["evaluate", str(simulated_table), "--method", name, "--repeats", "1", "--out"]
    runner = CliRunner()
    assert (
        runner.invoke(app, [*command, str(tmp_path / "far"), "--scheduler", address]).exit_code == 0
    )

    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path / "another"))
    local = evaluate(simulated_table, name, repeats=1)
    local.save(tmp_path / "near")
    assert survived.drop(columns="method").equals(local.predictions.drop(columns="method"))
    far, near = ((tmp_path / each / "predictions.csv").read_text() for each in ("far", "near"))
    assert far == near


def test_a_scheduler_without_workers_is_announced_and_its_loss_is_explained(capsys):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=0, protocol="tcp", **options) as cluster:
        with (
            pytest.raises(braincad.InputError, match=r"was lost.*resume"),
            braincad.show_progress(),
            braincad.use_scheduler(cluster.scheduler_address),
        ):
            threading.Timer(0.3, cluster.close).start()
            list(map_tasks(abs, [1, 2], jobs=None))
        assert "no workers yet" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("jobs", "expected"), [(1, [1] * 5), (2, [1, 1, 1, 1, 2]), (5, [1] * 5), (16, [3] * 5)]
)
def test_the_last_folds_take_the_cores_that_would_idle(tmp_path, monkeypatch, jobs, expected):
    threads = []

    def map_here(work, folds, **_):
        threads.extend(fold.training.threads for fold in folds)
        return map(work, folds)

    monkeypatch.setattr("braincad.evaluation.cross_validation.map_tasks", map_here)
    braincad.evaluate(easy_cohort(tmp_path), QUICK, repeats=1, pictures=False, jobs=jobs)
    assert threads == expected
