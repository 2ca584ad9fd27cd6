"""Run steps over scans: in parallel, reading each scan at most once, and through the cache."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from braincad.errors import ScanError
from braincad.features.frame import Frame
from braincad.features.view import View
from braincad.imaging.alignment import record
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.workers import map_tasks
from braincad.io.formats import reading
from braincad.io.source import ScanSource

# Raise the first whenever the readers or `View` come to give other pixels.
_VIEW_VERSION = (3, record.VERSION)
_BATCH_BYTES = 2**21  # of files for one task: some dozens of pictures, or one volume
_BATCH_SCANS = 100


@dataclass(frozen=True)
class Case:
    """All that a model may know of a scan. By this type, no label or mask can reach it."""

    source: ScanSource
    box: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Step:
    """`compute(view, **settings)`, with all else that decides its result."""

    name: str
    version: int
    compute: Callable[..., np.ndarray | Arrays] = field(compare=False)
    settings: tuple[tuple[str, Any], ...] = ()
    frame: Frame | None = None
    uses_boxes: bool = False


def run_step(
    step: Step,
    cases: Sequence[Case],
    *,
    ahead: Sequence[Step] = (),
    jobs: int | None,
    title: str | None,
) -> Iterator[Arrays | ScanError]:
    """For each case, what `step` gives (a bare array is named `rows`), or why it cannot.

    The steps `ahead` are only cached, which spares reading the scans again for them.
    """
    work = partial(_run_batch, [step, *ahead])
    for results in map_tasks(work, list(_batches(cases)), jobs=jobs, title=title):
        yield from results


def run_strictly(
    step: Step, cases: Sequence[Case], *, jobs: int | None, title: str | None
) -> Iterator[np.ndarray]:
    """The array that `step` gives for each case. The first scan that fails raises its error."""
    for result in run_step(step, cases, jobs=jobs, title=title):
        if isinstance(result, ScanError):
            raise result
        yield result["rows"]


def view_of(case: Case, frame: Frame | None) -> View:
    """Read a scan. A volume takes its alignment through the cache."""
    scan = case.source.read()
    remember = None if scan.is_picture else _remembering(Cache(), _content(case.source))
    return View(scan, case.box, frame, remember)


def _remembering(cache: Cache, content: list[str]) -> Callable[[Callable[[], Arrays]], Arrays]:
    """One alignment for each scan, whatever the step, box and frame."""
    return partial(cache.get, (content, _VIEW_VERSION, "alignment"))


def _batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    batch: list[Case] = []
    size = 0
    for case in cases:
        batch.append(case)
        size += file_bytes(case.source)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_SCANS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def file_bytes(source: ScanSource) -> int:
    try:
        return sum(file.stat().st_size for file in source.files)
    except OSError:
        return 0  # reading the scan reports it


def _run_batch(steps: Sequence[Step], cases: Sequence[Case]) -> list[Arrays | ScanError]:
    results: list[Arrays | ScanError] = []
    cache = Cache()
    for case in cases:
        try:
            results.append(_run_case(steps, cache, case)[0])
        except ScanError as error:
            results.append(error)
    return results


def _run_case(steps: Sequence[Step], cache: Cache, case: Case) -> list[Arrays]:
    views: dict[object, View] = {}  # shared by steps, since a view keeps the head that it finds

    def compute(step: Step, box: tuple[int, ...] | None) -> Arrays:
        if (box, step.frame) not in views:
            scan = next(iter(views.values())).scan if views else case.source.read()
            views[box, step.frame] = View(scan, box, step.frame, _remembering(cache, content))
        try:
            result = step.compute(views[box, step.frame], **dict(step.settings))
        except ScanError as error:
            raise ScanError(f"{case.source.files[0]}: {error}") from error
        return result if isinstance(result, dict) else {"rows": result}

    content = _content(case.source)
    results = []
    for step in steps:
        box = case.box if step.uses_boxes else None
        key = (content, _VIEW_VERSION, step.name, step.version, step.settings, step.frame, box)
        results.append(cache.get(key, partial(compute, step, box)))
    return results


def _content(source: ScanSource) -> list[str]:
    digests = [source.recipe]
    for path in source.files:
        with reading(path), path.open("rb") as file:
            digest = hashlib.sha256()
            while block := file.read(2**16):  # `file_digest` spends longer on its buffer
                digest.update(block)
        digests.append(digest.hexdigest())
    return digests
