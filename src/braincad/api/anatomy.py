"""The command `measure`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.inputs import ReadingOptions
from braincad.cohort.layouts.sequences import contrast_in
from braincad.cohort.loading import ScansLike, load_scans
from braincad.errors import Finding, InputError, ScanError, by_severity
from braincad.io.writing import encode_mask
from braincad.models.recording import record_run
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.resampling import grid, single_threaded_itk
from braincad.preprocessing.standard_head import StandardHead
from braincad.qc.controls import Controls
from braincad.qc.reading import report_bad_scans
from braincad.report.anatomy import draw_anatomy
from braincad.report.records import Pictures
from braincad.results.anatomy import MeasuredHead, Measurements, Shading
from braincad.runtime.cache import Cache
from braincad.runtime.workers import map_tasks
from braincad.segmentation.anatomy import UNKNOWN_SIDES, find_anatomy
from braincad.segmentation.anatomy_atlas import voxels_to_mni
from braincad.segmentation.anatomy_structures import without_sides

_COARSE_VOXEL_MM = 3.0
_GAIN_STRIDE = 2


def measure(
    scans: ScansLike,
    *,
    controls: Sequence[str] | str | None = None,
    adjust: Sequence[str] | str | None = None,
    corrected: bool = False,
    brain_masks: bool = False,
    transforms: bool = False,
    skip_bad: bool = False,
    jobs: int | None = None,
) -> Measurements:
    """Label 38 structures in each T1 head, and measure their volumes.

    A head may be whole or stripped, and of any resolution and orientation. A scan that would give
    wrong numbers, such as another contrast or part of a brain, gets a reason in place of volumes.

    Parameters
    ----------
    scans : path, array, nibabel image, list of these, DataFrame or Cohort
        Anything that `load_scans` takes. Of a patient's several series, T1 is preferred.
    controls : str or list of str, optional
        The conditions that the controls meet, written as for `where`, such as ``"CDR=0"``. Every
        scan then gets z-scores against them.
    adjust : str or list of str, optional
        The columns that z-scores are adjusted for, besides the size of the head. By default they
        are those named like age and sex.
    corrected, brain_masks, transforms : bool
        Whether ``save`` also writes each head without its shading, the mask of its intracranial
        space, and its affine to MNI space. For the first, it reads the scans again.
    skip_bad : bool
        Whether to go on without the scans that cannot be read.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    Measurements
        The DataFrames ``volumes`` and ``z_scores``, and each of the ``heads`` with its ``labels``.
        ``save`` writes them beside a report.

    Raises
    ------
    InputError
        If a scan cannot be read, or `controls` or `adjust` does not fit the table.

    Examples
    --------
    >>> measure("head.nii.gz").volumes["left_hippocampus"]  # doctest: +SKIP
    >>> measure("scans.csv", controls="CDR=0").z_scores  # doctest: +SKIP
    """
    scans = cohort = load_heads(scans)
    run = record_run(measure, locals())
    if controls:
        Controls.select(cohort, controls, adjust)  # A mistake shows before any work is spent.
    elif adjust is not None:
        raise InputError("--adjust is about z-scores. Add --controls, or leave it out.")
    Cache().bound()
    work = partial(_measure_one, corrected)
    import scipy.linalg  # noqa: F401  (`map_tasks` can limit only a BLAS that is loaded.)

    # SimpleITK's limit is global. It is set once here, so that no thread undoes it for another.
    with single_threaded_itk():
        outcomes = list(
            map_tasks(work, cohort.entries, jobs=jobs, title="Measuring", frees_gil=True)
        )
    causes = [str(each) for each in outcomes if isinstance(each, ScanError)]
    findings = [*cohort.findings, *report_bad_scans(causes, len(cohort), skip_bad)]
    heads = [each for each in outcomes if isinstance(each, MeasuredHead)]
    result = Measurements(
        run=run,
        findings=(),
        pictures=Pictures(),
        heads=heads,
        brain_masks=brain_masks,
        transforms=transforms,
    )
    if controls:
        read = cohort.take(np.array([isinstance(each, MeasuredHead) for each in outcomes]))
        z_scores, notes = Controls.select(read, controls, adjust).compare(result.volumes)
        result, findings = replace(result, z_scores=z_scores), findings + notes
    return replace(result, findings=by_severity([*findings, *_doubts(heads)]))


def load_heads(scans: ScansLike, **options: Unpack[ReadingOptions]) -> Cohort:
    """Load scans as `load_scans` does, but take T1 even where another series is commoner."""
    scans = list(scans) if isinstance(scans, Iterator) else scans
    cohort = load_scans(scans, **options)
    chosen = cohort.schema.series
    if chosen and not options.get("series") and "t1" not in map(contrast_in, chosen.split("|")):
        with suppress(InputError):  # There may be no T1 at all.
            return load_scans(scans, defaults={"series": "t1"}, **options)
    return cohort


def _measure_one(corrected: bool, entry: Entry) -> MeasuredHead | ScanError:
    try:
        scan = Preprocessor().read(entry.source)
    except ScanError as error:
        return error
    found = find_anatomy(scan)
    picture = draw_anatomy(scan, found)
    source = entry.source.digest() if entry.source.in_memory else entry.source
    head = MeasuredHead(
        entry.image, entry.source.stem, found.quality, found.grid, picture, source=source
    )
    if found.labels is None:
        return head
    head = replace(head, confidence=found.confidence, stripped=found.stripped)
    if not scan.scan.tells_sides:
        return replace(head, quality=UNKNOWN_SIDES, volumes=without_sides(found.volumes))
    return replace(
        head,
        volumes=found.volumes,
        to_mni=_file_to_mni(scan),
        label_file=encode_mask(found.labels)[1],
        shading=_shading(entry, scan, found.contrast) if corrected else None,
    )


def _file_to_mni(scan: PreprocessedScan) -> np.ndarray:
    """Give the affine to MNI space from the file's coordinates, which --orientation overrules."""
    from nibabel.orientations import inv_ornt_aff

    to_mni, stored = voxels_to_mni(scan), scan.scan.stored_axes
    assert to_mni is not None
    if stored is None:
        return to_mni @ np.linalg.inv(scan.scan.affine)
    return to_mni @ inv_ornt_aff(stored.orientation, scan.scan.shape) @ np.linalg.inv(stored.affine)


def _shading(entry: Entry, scan: PreprocessedScan, contrast: int) -> Shading:
    assert scan.digest
    head = StandardHead.of(scan, contrast)
    gain = head.gain[::_GAIN_STRIDE, ::_GAIN_STRIDE, ::_GAIN_STRIDE] / np.median(head.gain)
    to_gain = np.linalg.inv(head.to_scan @ grid([_GAIN_STRIDE] * 3, [0, 0, 0]))
    background = scan.contrasts[contrast][1].background
    return Shading(entry.source, scan.digest, contrast, background, gain, to_gain)


def _doubts(heads: Sequence[MeasuredHead]) -> Iterator[Finding]:
    """Name the scans that were withheld, and those whose volumes do not compare with the rest."""
    if withheld := tuple(f"{each.image}: {each.quality}" for each in heads if not each.volumes):
        yield Finding("warning", f"{len(withheld)} scan(s) were not measured.", withheld)
    measured = [each for each in heads if each.volumes]
    if coarse := tuple(e.image for e in measured if e.grid.spacing.max() > _COARSE_VOXEL_MM + 0.01):
        text = (
            f"{len(coarse)} scan(s) have voxels more than {_COARSE_VOXEL_MM:g} mm long, so the "
            "volumes of the cortex and of small structures are rough."
        )
        yield Finding("warning", text, coarse)
    if unsure := tuple(each.image for each in measured if each.quality == UNKNOWN_SIDES):
        text = (
            f"{len(unsure)} scan(s) do not tell left from right, and no picture can. They get only "
            "the totals and the unpaired structures. For the rest, and for label maps and "
            "z-scores, say where the file's axes point, as in --orientation LAS."
        )
        yield Finding("warning", text, unsure)
    if stripped := tuple(each.image for each in measured if each.stripped):
        text = (
            f"{len(stripped)} scan(s) are skull-stripped. Their CSF and intracranial volumes lack "
            "any fluid that was stripped, so compare them only with scans stripped the same way."
        )
        yield Finding("note" if len(stripped) == len(measured) else "warning", text, stripped)
