"""Name a scan's contrasts from the names of its files, so that a model can remember them."""

from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from braincad.cohort.layouts import bids, sequences
from braincad.io.dicom import find_series
from braincad.io.formats import FORMATS, VOLUMES, split_name
from braincad.io.source import ScanSource


def with_contrast_names(source: ScanSource) -> ScanSource:
    """Name the contrasts of a source that has no names yet, if its files tell every one."""
    # DICOM series are named when they are found, since that takes all their headers.
    if source.contrast_names or source.channels or source.format == "DICOM":
        return source
    names = _told_by_files(source)
    return replace(source, contrast_names=names) if names else source


def untold_names(source: ScanSource) -> tuple[str, ...]:
    """Return a source's contrast names, unless its files tell them and a table need not."""
    names = source.contrast_names
    return names if names and names != _told_by_files(source) else ()


def _told_by_files(source: ScanSource) -> tuple[str, ...]:
    if source.image:
        is_file = source.format == "nibabel"
        names = [_file_contrast(Path(source.name.partition(" (")[0])) if is_file else None]
    else:
        starts = accumulate(source.counts[:-1], initial=0)
        names = [_file_contrast(source.files[start]) for start in starts]
    known = tuple(filter(None, names))
    return known if len(set(known)) == len(names) else ()


def _file_contrast(file: Path) -> str | None:
    stem, suffix = split_name(file.name)
    format_name = FORMATS.get(suffix, "DICOM")
    if format_name == "DICOM":
        series = find_series([file])
        return sequences.contrast_in(series[0].description or "") if series else None
    if format_name == "TIFF":  # One file may hold several contrasts.
        return None
    contrast = bids.contrast_in(stem)
    if suffix not in VOLUMES:  # Cameras name their pictures DSC_0001.
        return contrast if sequences.is_structural(contrast) else None
    if "_mpr" in stem and stem.startswith("OAS"):  # OASIS shortens MPRAGE.
        return "t1"
    folder = sequences.spelled_contrast(file.parent.name)
    return contrast or (folder if folder != "pd" else None)  # PD/ is likelier a diagnosis.
