from dataclasses import replace

import pytest
from phantoms import FAILED
from spot_finder import SpotFinder, allow_saving, plain_patients, spotted_cohort

from braincad import load_cohort, train
from braincad.cohort.simulated import simulated_files
from braincad.models.ready import READY
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.output import OutputFolder


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Entries are keyed by content, so tests can share a cache; but never the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAINCAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def unregistered(monkeypatch):
    """Fail every volume's registration at once. A phantom's fails anyway, but takes seconds."""
    failed = property(lambda self: None if self.scan.is_picture else FAILED)
    monkeypatch.setattr(PreprocessedScan, "registration", failed)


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
