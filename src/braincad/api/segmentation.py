"""The command `segment`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import ScansLike, load_scans
from braincad.errors import InputError, ScanError
from braincad.io.scan import Box
from braincad.models.model import Model, load_model
from braincad.qc import pictures as drawing
from braincad.qc.geometry import Geometry, geometry_findings
from braincad.qc.reading import report_bad_scans
from braincad.report.records import (
    Pictures,
)
from braincad.results.segmentation import Segmentation
from braincad.runtime.workers import map_tasks
from braincad.segmentation.metrics import MeasuredMask, measure_mask
from braincad.segmentation.prompts import Prompt, check_method

_MIN_BYTES_FOR_WORKERS = 2**23  # Fewer bytes of scans are segmented before a worker has started.
_WORST_MASKS_SHOWN = 32


def segment(
    scans: ScansLike,
    *,
    box: Box | Sequence[int] | str | None = None,
    point: Sequence[int] | str | None = None,
    model: Model | str | os.PathLike[str] | None = None,
    method: str = "auto",
    contrast: int | None = None,
    pictures: bool = True,
    skip_bad: bool = False,
    jobs: int | None = None,
) -> Segmentation:
    """Segment one lesion in each scan, and score it wherever there is a reference mask.

    Without `box` or `point`, a scan takes its box from the table. Without that, the lesion is
    searched for.

    Parameters
    ----------
    scans : path, array, nibabel image, list of these, DataFrame or Cohort
        Anything that `load_scans` takes.
    box : sequence of int, optional
        A box around the lesion of every scan: x0, y0, x1, y1, and in a volume z0, z1. In a 2D image
        x is the column and y the row, from 0. Upper ends are excluded.
    point : sequence of int, optional
        A point in the lesion of every scan: x, y, and in a volume z.
    model : Model or path, optional
        A model that learned from masks. It takes the place of any prompt and method.
    method : {"auto", "lgdf", "otsu", "fcm"}
        The algorithm.
    contrast : int, optional
        Which of a scan's contrasts to use, counting from 1. By default, the clearest.
    pictures : bool
        Whether to draw the report's pictures. Without them it is quicker.
    skip_bad : bool
        Whether to go on without the scans that cannot be used.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    Segmentation
        The ``masks``, and a ``table`` of their sizes and scores. ``save`` writes them beside a
        report.

    Raises
    ------
    InputError
        If a scan cannot be read, a prompt lies outside its scan, or options contradict each other.
    """
    if model is not None:
        if method != "auto" or any(given is not None for given in (box, point, contrast)):
            raise InputError(
                "A model outlines by itself. Leave out --box, --point, --method and --contrast."
            )
        model = model if isinstance(model, Model) else load_model(model)
        method = model.method
        cohort, masks = model.segment(scans, skip_bad=skip_bad, jobs=jobs)
    else:
        check_method(method)
        if box is not None and point is not None:
            raise InputError("Both a box and a point were given. Give one of them.")
        prompt = None
        if box is not None:
            prompt = Prompt.box(box)
        elif point is not None:
            prompt = Prompt.point(point)
        cohort, masks = _segment_each(load_scans(scans), prompt, method, contrast, skip_bad, jobs)
    gallery = drawing.mask_gallery(cohort.entries, masks, _WORST_MASKS_SHOWN) if pictures else None
    return Segmentation(
        findings=cohort.findings,
        pictures=Pictures(masks=gallery),
        method=method,
        measured_masks=masks,
        sources=[each.digest() if each.in_memory else each for each in cohort["source"]],
    )


def _segment_each(
    cohort: Cohort,
    prompt: Prompt | None,
    method: str,
    contrast: int | None,
    skip_bad: bool,
    jobs: int | None,
) -> tuple[Cohort, list[MeasuredMask]]:
    """Segment without a model, and give the scans for which that worked with their masks."""
    if sum(source.n_bytes for source in cohort["source"]) < _MIN_BYTES_FOR_WORKERS:
        jobs = 1
    work = partial(_segment_one, prompt, method, contrast)
    results = list(map_tasks(work, cohort.entries, jobs=jobs, title="Outlining"))
    causes = [str(result) for result in results if isinstance(result, ScanError)]
    cohort = cohort.with_findings(*report_bad_scans(causes, len(cohort), skip_bad))
    cohort = cohort.take(np.array([not isinstance(result, ScanError) for result in results]))
    masks, geometries = zip(*(each for each in results if isinstance(each, tuple)), strict=True)
    return cohort.with_findings(*geometry_findings(list(cohort["image"]), geometries)), list(masks)


def _segment_one(
    prompt: Prompt | None, method: str, contrast: int | None, entry: Entry
) -> tuple[MeasuredMask, Geometry] | ScanError:
    from braincad.segmentation.lesions import outline_lesion  # Numba is slow to import.

    prompt = prompt or (Prompt.box(entry.box) if entry.box else None)
    try:
        scan = entry.source.read()
        geometry = Geometry.of(entry.source, scan)
        try:
            mask = outline_lesion(geometry.applied_to(scan), prompt, method, contrast=contrast)
        except ScanError as error:
            return ScanError(f"{entry.image}: {error}")
        reference = entry.mask.read(scan) if entry.mask else None
    except ScanError as error:
        return error
    mask, stem = replace(mask, grid=scan.grid), entry.source.stem  # No estimate enters its file.
    return measure_mask(
        mask, scan, reference, image=entry.image, stem=stem, prompt=prompt, contrast=contrast
    ), geometry
