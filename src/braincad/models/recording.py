"""Write down a call of one of the commands, so that `braincad.rerun` can repeat it."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.errors import InputError
from braincad.io.scan import Box
from braincad.models.catalogue import parse_method
from braincad.models.method import Method
from braincad.models.parts import ModelParts
from braincad.models.ready import ReadyModel
from braincad.runtime.run_record import RunRecord, file_hash, versions
from braincad.runtime.workers import cores, map_threads


def record_run(command: Callable[..., Any], arguments: Mapping[str, Any]) -> RunRecord:
    """Record the `arguments` of `command`, in which cohorts and models must already be loaded."""
    writer = _Writer()
    names = [name for name in inspect.signature(command).parameters if name != "jobs"]
    options = {name: writer.write(arguments[name]) for name in names}
    files = list(dict.fromkeys(writer.files))
    hashes = map_threads(_hashes, _chunks(files), threads=cores(arguments.get("jobs")))
    inputs = dict(zip(map(writer.relative, files), chain.from_iterable(hashes), strict=True))
    return RunRecord(
        command.__name__,
        options,
        str(writer.directory),
        inputs,
        writer.versions,
        writer.unrepeatable,
    )


def _chunks(files: list[Path], size: int = 64) -> list[list[Path]]:
    return [files[start : start + size] for start in range(0, len(files), size)]


def _hashes(files: list[Path]) -> list[str | None]:
    return [file_hash(file) for file in files]


class _Writer:
    """Turns arguments into JSON values, and notes the files that they stand for."""

    def __init__(self) -> None:
        self.directory = Path.cwd()
        self.files: list[Path] = []
        self.versions = versions()
        self.unrepeatable = ""

    def relative(self, path: Path) -> str:
        """Name a path from the working directory, if it lies inside, so that both can be moved."""
        return str(path).removeprefix(f"{self.directory}{os.sep}")

    def write(self, value: Any) -> Any:
        """Give the JSON value of one argument."""
        if isinstance(value, Cohort):
            return {"cohort": self._cohort(value)}
        if isinstance(value, ModelParts):
            return self._model(getattr(value, "file", None), getattr(value, "ready", None))
        if isinstance(value, Method):
            return self._method(value)
        if isinstance(value, Box):
            return list(value.numbers)
        if isinstance(value, Mapping):
            return {str(name): self.write(part) for name, part in value.items()}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Iterable) and not isinstance(value, str):
            return [self.write(part) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    def _cohort(self, cohort: Cohort) -> dict[str, Any]:
        sources = [*cohort["source"], *filter(None, cohort["mask"])]
        origin, rows = cohort.origin, cohort.digest()
        self.files += [*origin.tables, *(file for source in sources for file in source.files)]
        if not origin.paths:
            self.unrepeatable = "its scans or their table were given in memory"
        elif rows != origin.digest:
            self.unrepeatable = "its cohort was changed after it was loaded"
        return {
            "loader": origin.loader,
            "paths": list(origin.paths),
            "options": self.write(origin.options),
            "directory": "." if origin.directory == self.directory else str(origin.directory),
            "name": cohort.name,
            "simulated": cohort.simulated,
            "rows_sha256": rows,
        }

    def _model(self, file: Path | None, ready: ReadyModel | None) -> dict[str, str | None]:
        if file is None:
            self.unrepeatable = "its model was not opened from a file"
            return {"model": None}
        if ready:  # Its path differs between installations, so it counts among the versions.
            self.versions[f"the model {ready.name}"] = str(file_hash(file))[:16]
            return {"ready_model": ready.name}
        self.files.append(file)
        return {"model": self.relative(file)}

    def _method(self, method: Method) -> str:
        with suppress(InputError):
            if parse_method(method.name) == method:
                return method.name
        self.unrepeatable = f"the method {method.name} was made in Python"
        return method.name
