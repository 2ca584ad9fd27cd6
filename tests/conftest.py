"""Settings and fixtures for all tests.

Several processes run the tests at once, so each keeps to one core: `jobs` is 1 unless a test asks
for more, whatever the machine. Tests share a cache, so one that patches how something is computed,
or that needs it computed anew, takes `own_cache`.
"""

import gc
import os
from dataclasses import replace

# The libraries read these as they load. The last is the number of cores that joblib reports.
os.environ.update(
    OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1"
)

import pytest
from backbones import write_backbone
from phantoms import FAILED
from spot_finder import SpotFinder, allow_saving, plain_patients, spotted_cohort

from braincad import load_cohort, train
from braincad.cohort.simulated import simulated_files
from braincad.models.ready import READY
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.output import OutputFolder


def pytest_collection_finish():
    """Spare every garbage collection a walk through the objects of PyTorch and other libraries."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Entries are keyed by content, so tests can share a cache; but never the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAINCAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """Give the test an empty cache, which no other test sees."""
    monkeypatch.setenv("BRAINCAD_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def unregistered(own_cache, monkeypatch):
    """Fail every volume's registration at once. A phantom's fails anyway, but takes seconds."""
    failed = property(lambda self: None if self.scan.is_picture else FAILED)
    monkeypatch.setattr(PreprocessedScan, "registration", failed)


@pytest.fixture(scope="module")
def tiny_backbone(tmp_path_factory):
    """Put a tiny random DINOv2 in the place of the real one, and give its folder."""
    folder = write_backbone(tmp_path_factory.mktemp("backbone"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAINCAD_BACKBONE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def simulated_table(tmp_path_factory):
    """The scans.csv of 45 simulated patients in three classes, with three slices and masks each."""
    folder = tmp_path_factory.mktemp("simulated")
    OutputFolder(folder).write("test", simulated_files(patients=45, slices=3))
    return folder / "scans.csv"


@pytest.fixture(scope="session")
def simulated(simulated_table):
    return load_cohort(simulated_table)


@pytest.fixture(scope="session")
def _spot_model(tmp_path_factory):
    table = spotted_cohort(tmp_path_factory.mktemp("spots"), plain_patients(8))
    model = train(table, SpotFinder(), jobs=1)
    words = {"purpose": "It finds spots.", "outside_scores": "Elsewhere it did well."}
    return replace(model, provenance=replace(model.provenance, **words)), table.parent


@pytest.fixture
def stand_in_tumours(_spot_model, monkeypatch):
    """Make the name `tumours` stand for a small model, and give its file, beside its scans."""
    model, folder = _spot_model
    allow_saving(monkeypatch)
    model.save(file := folder / "stand-in.braincad")
    monkeypatch.setitem(READY, "tumours", replace(READY["tumours"], file=file))
    return file
