"""The command `segment`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import ScansLike, load_scans, outline_cells
from braincad.errors import Finding, InputError, ScanError
from braincad.io.scan import Box, Mask
from braincad.models.model import Model, load_model
from braincad.models.recording import record_run
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc import pictures as drawing
from braincad.qc.geometry import Geometry, geometry_findings
from braincad.qc.reading import report_bad_scans
from braincad.report.records import Pictures
from braincad.results.segmentation import Segmentation
from braincad.runtime.workers import map_tasks
from braincad.segmentation import several
from braincad.segmentation.brain import locate_brain
from braincad.segmentation.location import describe_lesion
from braincad.segmentation.metrics import MeasuredMask, measure_mask
from braincad.segmentation.prompts import Prompt, check_method

Numbers = Sequence[int] | str  # Of one box or point, perhaps as text with commas.

_MIN_BYTES_FOR_WORKERS = 2**23  # Fewer bytes of scans are segmented before a worker has started.
_WORST_MASKS_SHOWN = 32


def segment(
    scans: ScansLike,
    *,
    box: Box | Numbers | Sequence[Box | Numbers] | None = None,
    point: Numbers | Sequence[Numbers] | None = None,
    model: Model | str | os.PathLike[str] | None = None,
    method: str = "auto",
    contrast: int | None = None,
    pictures: bool = True,
    skip_bad: bool = False,
    jobs: int | None = None,
) -> Segmentation:
    """Segment the lesions of each scan, and score them wherever there is a reference mask.

    Without `box` or `point`, a scan takes its box from the table, which may give it a row for each
    lesion. Without that, the brain is searched for one lesion.

    Parameters
    ----------
    scans : path, array, nibabel image, list of these, DataFrame or Cohort
        Anything that `load_scans` takes.
    box : sequence of int, or a list of these, optional
        A box around the lesion of every scan: x0, y0, x1, y1, and in a volume z0, z1. In a 2D image
        x is the column and y the row, from 0. Upper ends are excluded. Several boxes mark several
        lesions, which get the labels 1, 2 and so on in one mask.
    point : sequence of int, or a list of these, optional
        A point in the lesion of every scan: x, y, and in a volume z. Or one for each lesion.
    model : Model, path or str, optional
        A model that learned from masks, such as ``"tumours"``. It takes the place of any prompt and
        method.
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
        The ``masks``, a ``table`` of their sizes and scores, and a table of ``lesions``. ``save``
        writes them beside a report.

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
        scans = model.load_scans(scans)
        run = record_run(segment, locals())
        method = model.method
        cohort, masks = model.segment(scans, skip_bad=skip_bad, jobs=jobs)
    else:
        check_method(method)
        if box is not None and point is not None:
            raise InputError("Both a box and a point were given. Give one of them.")
        prompts: tuple[Prompt, ...] = ()
        if box is not None:
            prompts = Prompt.several("box", box)
        elif point is not None:
            prompts = Prompt.several("point", point)
        scans = load_scans(scans)
        run = record_run(segment, locals())
        cohort, masks = _segment_each(scans, prompts, method, contrast, skip_bad, jobs)
    gallery = drawing.mask_gallery(cohort.entries, masks, _WORST_MASKS_SHOWN) if pictures else None
    return Segmentation(
        findings=cohort.findings,
        pictures=Pictures(masks=gallery),
        run=run,
        method=method,
        measured_masks=masks,
        sources=[each.digest() if each.in_memory else each for each in cohort["source"]],
        cells=outline_cells(cohort),
    )


class _Segmented(NamedTuple):
    """What was found for one row of the cohort."""

    measured: MeasuredMask
    geometry: Geometry
    repeats_lesion: bool  # Whether one of its prompts marks a lesion that an earlier one marked.


def _segment_each(
    cohort: Cohort,
    prompts: Sequence[Prompt],
    method: str,
    contrast: int | None,
    skip_bad: bool,
    jobs: int | None,
) -> tuple[Cohort, list[MeasuredMask]]:
    """Segment without a model, and give the rows for which that worked with their masks."""
    rows_by_scan = defaultdict(list)
    for row, source in enumerate(cohort["source"]):
        rows_by_scan[source].append(row)
    if sum(source.n_bytes for source in rows_by_scan) < _MIN_BYTES_FOR_WORKERS:
        jobs = 1
    groups = [[cohort.entries[row] for row in rows] for rows in rows_by_scan.values()]
    work = partial(_segment_scan, prompts, method, contrast)
    done = chain.from_iterable(map_tasks(work, groups, jobs=jobs, title="Outlining"))
    by_row = dict(zip(chain.from_iterable(rows_by_scan.values()), done, strict=True))
    results = [by_row[row] for row in range(len(cohort))]

    causes = [str(result) for result in results if isinstance(result, ScanError)]
    cohort = cohort.with_findings(*report_bad_scans(causes, len(cohort), skip_bad))
    cohort = cohort.take(np.array([not isinstance(result, ScanError) for result in results]))
    good = [result for result in results if not isinstance(result, ScanError)]
    geometries = {each.measured.image: each.geometry for each in good}
    cohort = cohort.with_findings(*geometry_findings(list(geometries), list(geometries.values())))
    if repeats := dict.fromkeys(each.measured.image for each in good if each.repeats_lesion):
        text = "scan(s) have prompts that mark the same lesion, which is counted once."
        cohort = cohort.with_findings(Finding("note", f"{len(repeats)} {text}", tuple(repeats)))
    return cohort, [each.measured for each in good]


def _segment_scan(
    given: Sequence[Prompt], method: str, contrast: int | None, entries: Sequence[Entry]
) -> list[_Segmented | ScanError]:
    """Segment all the rows of one scan. Each gets a mask, and their lesions are numbered as one."""
    from braincad.segmentation.lesions import segment_lesion  # Numba is slow to import.

    source = entries[0].source
    try:
        prepared = Preprocessor().read(source)
        scan, geometry = prepared.scan, Geometry.of(source, prepared.scan)
    except ScanError as error:
        return [error] * len(entries)
    outline = partial(segment_lesion, geometry.applied_to(scan), method=method, contrast=contrast)
    row_prompts = [
        given or (Prompt.several("box", each.box.parts or each.box) if each.box else ())
        for each in entries
    ]
    known: dict[int, Mask] = {}

    def segment_row(entry: Entry, prompts: Sequence[Prompt]) -> _Segmented | ScanError:
        try:
            masks = [outline(each) for each in prompts] or [outline(brain=locate_brain(prepared))]
        except ScanError as error:
            return ScanError(f"{entry.image}: {error}")
        try:
            reference = entry.mask.read(scan) if entry.mask else None
        except ScanError as error:
            return error
        if reference and prompts and len(entries) > 1:
            reference = several.own_reference(reference, prompts, chain(*row_prompts))
        mask = replace(several.joined(masks), grid=scan.grid)  # No estimate enters its file.
        new = several.new_lesions(mask, known)
        known.update(new)
        measured = measure_mask(
            mask,
            scan,
            reference,
            image=entry.image,
            stem=source.stem,
            prompts=prompts,
            contrast=contrast,
        )
        lesions = tuple(describe_lesion(number, part, prepared) for number, part in new.items())
        measured = replace(measured, lesions=lesions).with_seg(source, method)
        return _Segmented(measured, geometry, len(new) < sum(each.count > 0 for each in masks))

    return list(map(segment_row, entries, row_prompts))
