"""Arrays computed from scans, kept on disk under a key made of all that decides them."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from braincad.errors import InputError
from braincad.runtime.output import write_file

Arrays = dict[str, np.ndarray]

_SHARDS = [f"{number:02x}" for number in range(256)]
_ENTRY = "[0-9a-f]" * 62  # nothing else is ever removed, wherever the cache was put
_SAMPLE = 2000  # entries that are enough to estimate the size of all


def _folder() -> Path:
    return Path(os.environ.get("BRAINCAD_CACHE") or platformdirs.user_cache_path("braincad"))


def size_limit() -> float:
    """In bytes."""
    text = os.environ.get("BRAINCAD_CACHE_GB") or "20"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return 1e9 * float(text)
    raise InputError(f"BRAINCAD_CACHE_GB is '{text}'. Set it to a number of gigabytes, such as 20.")


@dataclass(frozen=True)
class Cache:
    """Entries are written in one step and carry a checksum, so runs can share one without locks."""

    folder: Path = field(default_factory=lambda: _folder().absolute())

    def adopt(self) -> None:
        """Make it the cache of this worker, whose own environment may be another or out of date."""
        if Cache() != self:
            os.environ["BRAINCAD_CACHE"] = str(self.folder)

    def get(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays stored under `repr(key)`, computed and stored if absent or damaged."""
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        path = self.folder / name[:2] / name[2:]
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(memoryview(stored)[32:]).digest() == stored[:32]:
                with suppress(OSError):
                    os.utime(path)  # marks it as recently used
                return safetensors.numpy.load(stored[32:])
        arrays = {part: np.ascontiguousarray(array) for part, array in compute().items()}
        content = safetensors.numpy.save(arrays)
        with suppress(OSError):  # a cache that cannot be written costs time, not results
            if not path.parent.is_dir():
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.parent.mkdir(mode=0o700, exist_ok=True)
            write_file(path, hashlib.sha256(content).digest() + content)
        return arrays

    def size(self) -> int:
        return sum(size for shard in _SHARDS for _, size, _ in self._entries(shard))

    def bound(self) -> None:
        """If the cache is over its limit, shrink it by a fifth more. Quick when it is not."""
        sizes: list[int] = []
        shards = 0
        while shards < len(_SHARDS) and len(sizes) < _SAMPLE:  # keys spread evenly over shards
            sizes += [size for _, size, _ in self._entries(_SHARDS[shards])]
            shards += 1
        if sum(sizes) * len(_SHARDS) / shards > size_limit():
            self.shrink(0.8 * size_limit())

    def shrink(self, size: float) -> None:
        """Remove the least recently used entries, down to `size` bytes."""
        entries = [entry for shard in _SHARDS for entry in self._entries(shard)]
        for _, own, path in sorted(entries, reverse=True):
            size -= own
            if size < 0:
                with suppress(OSError):
                    path.unlink()

    def _entries(self, shard: str) -> Iterator[tuple[float, int, Path]]:
        """When each was last used, its size and its path."""
        for path in (self.folder / shard).glob(_ENTRY):
            with suppress(OSError):  # another run may have removed it
                status = path.stat()
                yield status.st_mtime, status.st_size, path
