"""Arrays computed from scans, kept on disk under a key made of all that decides them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from braincad.runtime.output import write_file

Arrays = dict[str, np.ndarray]


def _folder() -> Path:
    return Path(os.environ.get("BRAINCAD_CACHE") or platformdirs.user_cache_path("braincad"))


@dataclass(frozen=True)
class Cache:
    """Made by the main process and handed to workers, whose environment may be out of date."""

    folder: Path = field(default_factory=lambda: _folder().absolute())

    def get(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays stored under `repr(key)`, computed and stored if absent or damaged."""
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        path = self.folder / name[:2] / name[2:]
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return safetensors.numpy.load(stored[32:])
        arrays = {part: np.ascontiguousarray(array) for part, array in compute().items()}
        content = safetensors.numpy.save(arrays)
        with suppress(OSError):  # a cache that cannot be written costs time, not results
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_file(path, hashlib.sha256(content).digest() + content)
        return arrays
