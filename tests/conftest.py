import pytest
from phantoms import FAILED

from braincad import load_cohort
from braincad.cohort.simulated import simulated_files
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
