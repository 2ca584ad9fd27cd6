"""A disk cache of arrays, each under a key that holds everything they were computed from."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
import safetensors.numpy

from braincad.errors import InputError

Arrays = dict[str, np.ndarray]

# An entry is named by the hash of its key: two digits name a subfolder, and the rest the file.
_SHARDS = [f"{number:02x}" for number in range(256)]
_ENTRY_PATTERN = "[0-9a-f]" * 62  # No other file is ever removed, wherever the cache was put.
_CHECKSUM_BYTES = 32  # An entry starts with the SHA-256 of its remaining bytes.
_SIZE_SAMPLE = 2000  # This many entries are enough to estimate the size of all.
_SHRINK_TO = 0.8  # Of the limit, so that the next run need not shrink the cache again.

_active_folder: ContextVar[Path | None] = ContextVar("cache_folder", default=None)


def _default_folder() -> Path:
    """Return the folder of the cache in use, or else the one that the environment names."""
    if folder := _active_folder.get():
        return folder
    chosen = os.environ.get("BRAINCAD_CACHE") or platformdirs.user_cache_path("braincad")
    return Path(chosen).absolute()


def size_limit() -> float:
    """Return the cache's size limit in bytes, from BRAINCAD_CACHE_GB."""
    text = os.environ.get("BRAINCAD_CACHE_GB") or "20"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return 1e9 * float(text)
    raise InputError(f"BRAINCAD_CACHE_GB is '{text}'. Set it to a number of gigabytes, such as 20.")


class _Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


@dataclass(frozen=True)
class Cache:
    """A folder of cached arrays.

    Entries carry a checksum, and one that is only partly written counts as absent. So runs can
    share a cache without locks, and may be killed at any time.
    """

    folder: Path = field(default_factory=_default_folder)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make `Cache()` give this cache inside the block.

        A worker runs each task so, because its own environment may name another folder.
        """
        token = _active_folder.set(self.folder)
        try:
            yield
        finally:
            _active_folder.reset(token)

    def get(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `repr(key)`, computing them if absent or damaged."""
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        path = self.folder.joinpath(name[:2], name[2:])
        with suppress(OSError):
            stored = path.read_bytes()
            checksum = hashlib.sha256(memoryview(stored)[_CHECKSUM_BYTES:]).digest()
            if checksum == stored[:_CHECKSUM_BYTES]:
                with suppress(OSError):
                    os.utime(path)  # Marks it as recently used.
                return safetensors.numpy.load(stored[_CHECKSUM_BYTES:])
        arrays = {part: np.ascontiguousarray(array) for part, array in compute().items()}
        content = safetensors.numpy.save(arrays)
        with suppress(OSError):  # A cache that cannot be written costs time, not results.
            self._write(path, hashlib.sha256(content).digest() + content)
        return arrays

    def size(self) -> int:
        """Count the bytes in all entries."""
        return sum(entry.size for shard in _SHARDS for entry in self._entries(shard))

    def bound(self) -> None:
        """Shrink the cache if a quick sample of its entries shows it to be over its limit."""
        sizes: list[int] = []
        shards = 0
        while shards < len(_SHARDS) and len(sizes) < _SIZE_SAMPLE:  # Shards are of like size.
            sizes += [entry.size for entry in self._entries(_SHARDS[shards])]
            shards += 1
        if sum(sizes) * len(_SHARDS) / shards > size_limit():
            self.shrink(_SHRINK_TO * size_limit())

    def shrink(self, size: float) -> None:
        """Remove the least recently used entries, down to `size` bytes."""
        entries = [entry for shard in _SHARDS for entry in self._entries(shard)]
        for entry in sorted(entries, reverse=True):
            size -= entry.size
            if size < 0:
                with suppress(OSError):
                    entry.path.unlink()

    def _write(self, path: Path, content: bytes) -> None:
        try:
            path.write_bytes(content)
        except FileNotFoundError:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(content)

    def _entries(self, shard: str) -> Iterator[_Entry]:
        for path in (self.folder / shard).glob(_ENTRY_PATTERN):
            with suppress(OSError):  # Another run may have removed it.
                status = path.stat()
                yield _Entry(status.st_mtime, status.st_size, path)
