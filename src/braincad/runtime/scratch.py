"""Folders for the large arrays that the processes of one run share."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from joblib.externals.loky.backend import resource_tracker

from braincad.runtime.output import writing_to

_PREFIX = "braincad-scratch-"


def remove_scratch(parent: Path) -> None:
    """For folders whose tracker was killed with their run."""
    for folder in parent.glob(f"{_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`. If the run is killed, joblib's tracker removes it."""
    with writing_to(parent):
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
    resource_tracker.register(folder, "folder")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        resource_tracker.unregister(folder, "folder")
