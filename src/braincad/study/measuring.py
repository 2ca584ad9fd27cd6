"""Measure outlines that are already drawn, and score them against their references."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.results.outlines import Outline, mask_names, outline_rows
from braincad.runtime.output import Content, csv_text
from braincad.runtime.workers import map_batches
from braincad.scans.scan import Mask, Scan


def measure_drawn(
    entries: Sequence[Entry], packed: Sequence[np.ndarray], *, jobs: int | None
) -> tuple[Outline, ...]:
    """For a model's `Output.outlines`, of which there may be none."""
    tasks = list(zip(entries, packed, strict=True)) if packed else []
    return tuple(
        map_batches(_measure_packed, tasks, size=32, jobs=jobs, title="Measuring outlines")
    )


def unpack_mask(packed: np.ndarray, scan: Scan) -> Mask:
    voxels = np.unpackbits(packed, count=scan.voxels[0].size)
    return Mask(voxels.reshape(scan.shape).view(bool), scan.affine)


def outline_files(outlines: Sequence[Outline], method: str) -> Iterator[tuple[str, Content]]:
    if outlines:
        yield "outlines.csv", csv_text(outline_rows(outlines, method))
    for name, outline in zip(mask_names(outlines), outlines, strict=True):
        yield name, outline.file[1]


def _measure_packed(task: tuple[Entry, np.ndarray]) -> Outline:
    from braincad.study.segment import _measured

    entry, packed = task
    scan = entry.source.read()
    return _measured(entry, None, scan, unpack_mask(packed, scan), None)
