"""Keep each finished fold in the cache, so that a run that was killed resumes."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from braincad.errors import InputError
from braincad.features.extraction import Case
from braincad.methods.catalogue import parse_method
from braincad.methods.method import Method
from braincad.methods.packing import pack, unpack
from braincad.runtime.cache import Arrays, Cache
from braincad.io.source import MaskSource, ScanSource


def method_key(method: Method) -> str | None:
    """None for a method that its name does not spell, such as one with a user's estimator."""
    with suppress(InputError):
        if parse_method(method.name) == method:
            settings = [step.settings for step in method.steps(None)]
            return digest(method.name, settings, method.pretrained, _code())
    return None


def files_key(cases: Sequence[Case], masks: Sequence[MaskSource | None]) -> str:
    """It changes whenever a scan or mask is replaced, touched or read in another way."""
    sources: list[ScanSource | MaskSource] = [
        *(case.source for case in cases),
        *filter(None, masks),
    ]
    return digest(cases, masks, _stamps(file for source in sources for file in source.files))


def digest(*parts: object) -> str:
    whole = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()


def remembered(key: str | None, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, which must be something that a model file could hold."""
    if key is None:
        return compute()

    def packed() -> Arrays:
        text, arrays = pack(compute())
        return arrays | {"json": np.frombuffer(text.encode(), np.uint8)}

    arrays = Cache().get(("fold", key), packed)
    return unpack(arrays["json"].tobytes().decode(), arrays)


@cache
def _code() -> str:
    """It changes with any edit of braincad, and with the libraries that do its sums."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(_stamps(sources), library_versions())


def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("numpy", "scipy", "scikit-learn", "numba")}


def _stamps(files: Iterable[Path]) -> list[tuple[int, int, int]]:
    return [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(Path.stat, files)]
