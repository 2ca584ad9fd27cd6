"""Adapters for what any folder may hold: DICOM series, volumes of several contrasts, and masks."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Manifest, Row, as_mask
from braincad.errors import Finding
from braincad.io.dicom import Series, find_series
from braincad.io.formats import VOLUMES, split_name
from braincad.io.source import ScanSource

_VOLUME_FORMATS = frozenset(VOLUMES.values())


def dicom_series(manifest: Manifest, findings: list[Finding]) -> Manifest:
    """Group DICOM files into series, and drop those that hold no image."""
    dicom, others = {}, []
    for row in manifest.rows:
        if row.format == "DICOM":
            dicom[row.file] = row
        else:
            others.append(row)
    rows = [_series_row(series, dicom[series.files[0]]) for series in find_series(dicom)]
    return manifest.with_rows(rows + others)


def _series_row(series: Series, first: Row) -> Row:
    """Make the row of a series from that of its `first` file. It is named after its folder."""
    row = first._replace(source=series_source(series), header_id=series.patient, series=series)
    if len(series.files) == 1:
        return row
    folder = first.image.rpartition("/")[0] or first.file.parent.name
    return row._replace(image=folder + _series_selector(series), stem="")


def series_source(series: Series) -> ScanSource:
    """Make the source of a DICOM series, with the name by which a table's cell can refer to it."""
    if len(series.files) == 1:
        return ScanSource(series.files)
    spelling = f"{series.files[0].parent}{_series_selector(series)}"
    return ScanSource(series.files, spellings=(spelling,))


def _series_selector(series: Series) -> str:
    """Return ?series=UID if the series' folder holds anything else, and otherwise nothing."""
    with os.scandir(series.files[0].parent) as entries:  # there may be too many to list each time
        alone = next(islice(entries, len(series.files), None), None) is None
    return "" if alone else f"?series={series.uid}"


def contrast_volumes(manifest: Manifest, findings: list[Finding]) -> Manifest:
    """Group the volumes in a folder whose names differ only by contrast into one scan.

    If a contrast was acquired several times, each run is a scan, and shares the other contrasts.
    """
    cases: dict[object, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    rows = []
    for row in manifest.rows:
        stem, contrast = row.stem, row.contrast
        if not contrast and is_scan_volume(row):
            stem, contrast = naming.split_contrast(stem)
        if contrast:
            cases[row.file.parent, naming.tokens(stem)][contrast].append(row._replace(stem=stem))
        else:
            rows.append(row)
    for runs in cases.values():
        order = sorted(runs, key=naming.contrast_rank)
        for run in range(max(map(len, runs.values()))):
            volumes = {name: runs[name][min(run, len(runs[name]) - 1)] for name in order}
            rows.append(volumes[order[0]]._replace(contrasts=volumes))
    return manifest.with_rows(rows)


def is_scan_volume(row: Row) -> bool:
    """Tell whether a row is a volume file that is not named like any kind of mask."""
    is_volume = row.format in _VOLUME_FORMATS
    return is_volume and not _is_head_mask(row) and not _is_lesion_mask(row)


def _is_head_mask(row: Row) -> bool:
    return row.format in _VOLUME_FORMATS and naming.is_head_mask(row.stem)


def _is_lesion_mask(row: Row) -> bool:
    if row.contrast or row.contrasts:  # its name was judged before it was shortened
        return False
    named = naming.is_mask_name(row.stem) or any(map(naming.is_mask_folder, row.folders))
    return named and row.format not in ("DICOM", "MATLAB")


def mask_files(manifest: Manifest, findings: list[Finding]) -> Manifest:
    """Give each file that is named like a mask to the one scan that it fits, and list the rest.

    Masks of the brain or head are dropped.
    """
    scans, masks = [], []
    for row in manifest.rows:
        if not row.contrasts and _is_head_mask(row):
            continue
        if _is_lesion_mask(row):
            masks.append(row)
        else:
            scans.append(row)
    if not masks:
        return manifest.with_rows(scans)
    masks_by_key = defaultdict(list)
    for index, mask in enumerate(masks):
        for key in _pairing_keys(mask, is_mask=True):
            masks_by_key[key].append(index)
    scan_keys = [list(_pairing_keys(scan, is_mask=False)) for scan in scans]
    scan_counts = Counter(key for keys in scan_keys for key in keys)
    used = set()
    for position, keys in enumerate(scan_keys):
        # A key pairs a scan with a mask only if no other scan or mask has it.
        fits = [
            masks_by_key[key][0] for key in keys if scan_counts[key] == len(masks_by_key[key]) == 1
        ]
        if fits and fits[0] not in used:
            scans[position] = scans[position]._replace(mask=as_mask(masks[fits[0]].source))
            used.add(fits[0])
    if unused := [mask.image for index, mask in enumerate(masks) if index not in used]:
        text = (
            f"Files named like masks that fit no one scan are not used: {len(unused):,}. "
            "Name each SCAN_mask, or pair them in a table."
        )
        findings.append(Finding("warning", text, tuple(unused)))
    return manifest.with_rows(scans)


def _pairing_keys(row: Row, *, is_mask: bool) -> Iterator[tuple[object, ...]]:
    """Yield the keys that a scan and its mask may share, from the most reliable to the least."""
    place = tuple(
        folder.casefold()
        for folder in row.folders
        if not (naming.is_mask_folder(folder) or naming.is_image_word(folder))
    )
    stem = naming.without_mask_word(row.stem) if is_mask else row.stem
    # The same name in the same place: a.png and a_mask.png, or images/a.png and masks/a.png.
    yield "name", place, naming.tokens(split_name(row.file.name)[0] if row.contrasts else stem)
    # The same name but for a contrast or a word such as image: a_flair.nii and a_seg.nii.
    case = naming.tokens(naming.split_contrast(stem)[0])
    case = tuple(token for token in case if not naming.is_image_word(token))
    yield "case", place, case
    if row.format == "DICOM":  # p1/ and p1_mask.nii
        yield "case", place[:-1], naming.tokens(" ".join(place[-1:]))
    elif not is_mask and row.format in _VOLUME_FORMATS:  # p1_mprage.nii and p1_seg.nii
        yield from (("case", place, case[:length]) for length in range(1, len(case)))
    # The same name, with the mask in a folder of masks anywhere.
    if not is_mask or any(map(naming.is_mask_folder, row.folders)):
        yield "anywhere", case
    # The only scan and mask of a folder. A mask with a number of its own belongs to a missing scan.
    numbered = {token for token in case if token[-1].isdigit()}
    if not is_mask or numbered <= set(naming.tokens(" ".join(place))):
        yield "folder", place
