"""One pass over scans: read each at most once, and take all that is wanted of it.

The pass runs in parallel. Every result is cached under the content of its scan, so a scan whose
results are all cached is not even decoded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from braincad.errors import ScanError
from braincad.features.extractor import Extractor
from braincad.features.table import FeatureTable, TableBuilder
from braincad.io.scan import Box
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.workers import map_tasks

# One task takes some dozens of 2D images, or one volume.
_BATCH_BYTES = 2**21
_BATCH_SCANS = 100

BoxedSource = tuple[ScanSource, Box | None]


@dataclass(frozen=True)
class Measurement:
    """Named arrays that describe a scan as a whole, whatever its box and its cohort's frame.

    Raise `version` whenever `function` comes to give other numbers, since it keys the cache.
    """

    name: str
    version: int | tuple[int, ...]
    function: Callable[[PreprocessedScan], Arrays]


class ScanOutputs(NamedTuple):
    """What the pass gives for one scan."""

    digest: str  # The hash of the scan's content.
    measured: Arrays  # The arrays of all the measurements.
    rows: list[np.ndarray]  # The features of each extractor.


def process_scans(
    scans: Sequence[BoxedSource],
    preprocessor: Preprocessor,
    *,
    measurements: Sequence[Measurement] = (),
    extractors: Sequence[Extractor] = (),
    jobs: int | None,
    title: str | None = None,
) -> Iterator[ScanOutputs | ScanError]:
    """Yield the outputs of each scan in turn, or the reason why it cannot be used."""
    work = partial(_process_batch, preprocessor, measurements, extractors)
    for results in map_tasks(work, list(_batches(scans)), jobs=jobs, title=title):
        yield from results


def extract_table(
    scans: Sequence[BoxedSource],
    preprocessor: Preprocessor,
    extractor: Extractor,
    *,
    jobs: int | None,
) -> FeatureTable:
    """Extract one table of features. The first scan that cannot be used raises its error."""
    builder = TableBuilder()
    for result in process_scans(
        scans, preprocessor, extractors=[extractor], jobs=jobs, title="Extracting features"
    ):
        if isinstance(result, ScanError):
            raise result
        builder.add(result.rows[0])
    return builder.finish()


def _batches(scans: Sequence[BoxedSource]) -> Iterator[list[BoxedSource]]:
    batch: list[BoxedSource] = []
    n_bytes = 0
    for source, box in scans:
        batch.append((source, box))
        n_bytes += source.n_bytes
        if n_bytes >= _BATCH_BYTES or len(batch) == _BATCH_SCANS:
            yield batch
            batch, n_bytes = [], 0
    if batch:
        yield batch


def _process_batch(
    preprocessor: Preprocessor,
    measurements: Sequence[Measurement],
    extractors: Sequence[Extractor],
    scans: Sequence[BoxedSource],
) -> list[ScanOutputs | ScanError]:
    results: list[ScanOutputs | ScanError] = []
    store = Cache()
    for source, box in scans:
        try:
            results.append(_process(source, box, preprocessor, measurements, extractors, store))
        except ScanError as error:
            results.append(error)
    return results


def _process(
    source: ScanSource,
    box: Box | None,
    preprocessor: Preprocessor,
    measurements: Sequence[Measurement],
    extractors: Sequence[Extractor],
    store: Cache,
) -> ScanOutputs:
    digest = source.digest()
    read = cache(partial(preprocessor.read, source, box, digest=digest))

    def compute(step: Measurement | Extractor) -> Arrays:
        scan = read()
        try:
            return step.function(scan) if isinstance(step, Measurement) else {"rows": step(scan)}
        except ScanError as error:
            raise ScanError(f"{source.name}: {error}") from error

    unframed = replace(preprocessor, frame=None)
    measured: Arrays = {}
    for each in measurements:
        measured |= store.get((digest, unframed, each.name, each.version), partial(compute, each))

    rows = []
    for extractor in extractors:
        if extractor.version is None:
            rows.append(compute(extractor)["rows"])
            continue
        # A lesion is segmented on the scan's own grid, so the box matters and the frame does not.
        context = (unframed, box) if extractor.uses_boxes else preprocessor
        key = (digest, context, extractor.name, extractor.version, extractor.settings)
        rows.append(store.get(key, partial(compute, extractor))["rows"])
    return ScanOutputs(digest, measured, rows)
