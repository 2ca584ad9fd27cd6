"""The record of a run: its options, its versions and a hash of each file that it read."""

import hashlib
import json
import os
import platform
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from braincad.errors import InputError
from braincad.version import VERSION

RUN_FILE = "run.json"

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba")


@dataclass(frozen=True)
class RunRecord:
    """All that is needed to repeat a call, and to tell whether its inputs have changed."""

    command: str
    options: dict[str, Any]  # The call's arguments, as JSON holds them.
    directory: str  # The working directory, from which relative paths start.
    inputs: dict[str, str | None]  # The SHA-256 of each file, or None if it was unreadable.
    versions: dict[str, str]
    unrepeatable: str = ""  # What cannot be loaded again, such as scans in memory.
    directory_from_here: str = ""  # The same directory, relative to the record's file.

    def to_json(self, folder: Path) -> str:
        """Give the text of the record's file, which is to lie in `folder`."""
        same_drive = Path(self.directory).anchor == folder.resolve().anchor
        relative = os.path.relpath(self.directory, folder.resolve()) if same_drive else ""
        return json.dumps(asdict(replace(self, directory_from_here=relative)), indent=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record, or that of results or a model. If it moved with its data, follow it."""
        file = path / RUN_FILE if path.is_dir() else path
        if file.suffix != ".json":  # A model's record lies beside it.
            file = path.with_name(f"{path.name}.{RUN_FILE}")
        try:
            record = cls(**json.loads(file.read_bytes()))
            beside = (file.parent / record.directory_from_here).resolve()
            local = [name for name in record.inputs if not Path(name).is_absolute()]
            is_moved = any((beside / name).exists() for name in local)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{path} holds no usable record of a run. Give a folder of results that has a "
                f"{RUN_FILE}; those of release 0.2.0 have none."
            ) from error
        return replace(record, directory=str(beside)) if is_moved else record


def versions() -> dict[str, str]:
    """Give the versions of braincad, of Python and of the libraries on which results depend."""
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"braincad": VERSION, "python": platform.python_version(), **libraries}


def file_hash(path: Path) -> str | None:
    """Give a file's SHA-256, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
