"""Measure outlines that are already drawn, and score them against their references."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.cohort.cohort import Entry
from braincad.imaging.outlining.prompts import Prompt
from braincad.results.outlines import Outline, PackedMask, mask_names, outline_rows
from braincad.runtime.output import Content, csv_text
from braincad.runtime.workers import map_batches
from braincad.io.scan import Mask, Scan
from braincad.io.writing import encode_mask
from braincad.validation.overlap import measure_overlap


def measure_outline(
    entry: Entry, prompt: Prompt | None, scan: Scan, mask: Mask, contrast: int | None
) -> Outline:
    """The reference is first read here, once the outline is drawn."""
    from braincad.imaging.outlining.regions import standing_out

    axes = 2 if scan.is_picture else 3
    spacing = scan.spacing if scan.in_mm else np.ones(3)
    voxels = int(np.count_nonzero(mask.voxels))
    distinctness = [standing_out(image, mask.voxels) for image in scan.voxels]
    shown = contrast - 1 if contrast else int(np.argmax(distinctness))
    reference = entry.mask.read(scan) if entry.mask else None
    return Outline(
        entry,
        prompt,
        PackedMask.of(mask),
        encode_mask(mask, scan),
        voxels,
        size=voxels * float(spacing[:axes].prod()),
        unit=f"mm{axes}" if scan.in_mm else "pixels" if scan.is_picture else "voxels",
        contrast=shown,
        distinctness=distinctness[shown],
        overlap=measure_overlap(mask.voxels, reference.voxels, spacing) if reference else None,
    )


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
    entry, packed = task
    scan = entry.source.read()
    return measure_outline(entry, None, scan, unpack_mask(packed, scan), None)
