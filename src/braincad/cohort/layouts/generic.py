"""Adapters for what any folder may hold: DICOM series, contrasts, masks and class folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from braincad.cohort.columns import name_key
from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Folders, Row, as_mask
from braincad.errors import Finding
from braincad.io.dicom import Series, find_series
from braincad.io.formats import VOLUMES, split_name
from braincad.io.source import ScanSource

_VOLUME_FORMATS = frozenset(VOLUMES.values())
_MAX_NUMBERED_CLASSES = 10  # Among more folders than this, any digit suggests an id.
_MAX_SINGLE_SCAN_CLASSES = 4  # More folders than this with one scan each are patients.
_MAX_SHARE_OF_IDS = 0.8  # If more of the folders' names look like ids, they are no classes.


def dicom_series(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Group DICOM files into series, and drop those that hold no image."""
    dicom = {row.file: row for row in rows if row.format == "DICOM"}
    grouped = []
    for series in find_series(dicom):
        row = dicom[series.files[0]]
        row.source, row.header_id, row.series = series_source(series), series.patient, series
        if len(series.files) > 1:  # A series is named after its folder.
            folder = row.image.rpartition("/")[0] or row.file.parent.name
            row.image, row.stem = folder + _series_selector(series), ""
        grouped.append(row)
    return grouped + [row for row in rows if row.format != "DICOM"]


def series_source(series: Series) -> ScanSource:
    """Make the source of a DICOM series, with the name by which a table's cell can refer to it."""
    if len(series.files) == 1:
        return ScanSource(series.files)
    spelling = f"{series.files[0].parent}{_series_selector(series)}"
    return ScanSource(series.files, spellings=(spelling,))


def _series_selector(series: Series) -> str:
    """Return ?series=UID if the series' folder holds anything else, and otherwise nothing."""
    with os.scandir(series.files[0].parent) as entries:  # There may be too many to list each time.
        alone = next(islice(entries, len(series.files), None), None) is None
    return "" if alone else f"?series={series.uid}"


def contrast_volumes(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Group the volumes in a folder whose names differ only by contrast into one scan.

    If a contrast was acquired several times, each run is a scan, and shares the other contrasts.
    """
    cases: dict[object, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    scans = []
    for row in rows:
        if not row.contrast and is_scan_volume(row):
            row.stem, row.contrast = naming.split_contrast(row.stem)
        if row.contrast:
            cases[row.file.parent, naming.tokens(row.stem)][row.contrast].append(row)
        else:
            scans.append(row)
    for runs in cases.values():
        order = sorted(runs, key=naming.CONTRASTS.index)
        for run in range(max(map(len, runs.values()))):
            volumes = {name: runs[name][min(run, len(runs[name]) - 1)] for name in order}
            scans.append(replace(volumes[order[0]], contrasts=volumes))
    return scans


def is_scan_volume(row: Row) -> bool:
    """Tell whether a row is a volume file that is not named like any kind of mask."""
    is_volume = row.format in _VOLUME_FORMATS
    return is_volume and not _is_head_mask(row) and not _is_lesion_mask(row)


def _is_head_mask(row: Row) -> bool:
    return row.format in _VOLUME_FORMATS and bool(naming.HEAD_MASK.search(row.stem))


def _is_lesion_mask(row: Row) -> bool:
    if row.contrast:  # Its name was judged before it was shortened.
        return False
    named = naming.is_mask_name(row.stem) or any(map(naming.is_mask_folder, row.folders))
    return named and row.format not in ("DICOM", "MATLAB")


def mask_files(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Give each file that is named like a mask to the one scan that it fits, and list the rest.

    Masks of the brain or head are dropped.
    """
    scans, masks = [], []
    for row in rows:
        if not row.contrasts and _is_head_mask(row):
            continue
        if _is_lesion_mask(row):
            masks.append(row)
        else:
            scans.append(row)
    if not masks:
        return scans
    masks_by_key = defaultdict(list)
    for mask in masks:
        for key in _pairing_keys(mask, is_mask=True):
            masks_by_key[key].append(mask)
    scan_keys = [list(_pairing_keys(scan, is_mask=False)) for scan in scans]
    scan_counts = Counter(key for keys in scan_keys for key in keys)
    used = set()
    for scan, keys in zip(scans, scan_keys, strict=True):
        # A key pairs a scan with a mask only if no other scan or mask has it.
        fits = [
            masks_by_key[key][0] for key in keys if scan_counts[key] == len(masks_by_key[key]) == 1
        ]
        if fits and fits[0] not in used:
            scan.mask = as_mask(fits[0].source)
            used.add(fits[0])
    if unused := [mask.image for mask in masks if mask not in used]:
        text = (
            f"Files named like masks that fit no one scan are not used: {len(unused):,}. "
            "Name each SCAN_mask, or pair them in a table."
        )
        findings.append(Finding("warning", text, tuple(unused)))
    return scans


def _pairing_keys(row: Row, *, is_mask: bool) -> Iterator[tuple[object, ...]]:
    """Yield the keys that a scan and its mask may share, from the most reliable to the least."""
    place = tuple(
        folder.casefold()
        for folder in row.folders
        if not (naming.is_mask_folder(folder) or naming.is_image_word(folder))
    )
    stem = naming.MASK_WORD.sub("", row.stem) if is_mask else row.stem
    # The same name in the same place: a.png and a_mask.png, or images/a.png and masks/a.png.
    yield "name", place, naming.tokens(split_name(row.file.name)[0] if row.contrasts else stem)
    # The same name but for a contrast or a word such as image: a_flair.nii and a_seg.nii.
    case = naming.tokens(naming.split_contrast(stem)[0])
    case = tuple(token for token in case if not naming.is_image_word(token))
    yield "case", place, case
    if row.format == "DICOM":  # This pairs p1/ with p1_mask.nii.
        yield "case", place[:-1], naming.tokens(" ".join(place[-1:]))
    elif not is_mask and row.format in _VOLUME_FORMATS:  # This pairs p1_mprage with p1_seg.
        yield from (("case", place, case[:length]) for length in range(1, len(case)))
    # The same name, with the mask in a folder of masks anywhere.
    if not is_mask or any(map(naming.is_mask_folder, row.folders)):
        yield "anywhere", case
    # The only scan and mask of a folder. A mask with a number of its own belongs to a missing scan.
    numbered = {token for token in case if token[-1].isdigit()}
    if not is_mask or numbered <= set(naming.tokens(" ".join(place))):
        yield "folder", place


def class_folders(rows: Sequence[Row]) -> list[Row]:
    """Return copies of `rows` with the label, split and patient folders that their paths show.

    This is the fallback for scans without a table, so it is not in the list of adapters. Labels
    from an adapter are kept.
    """
    splits = [_split_of(row.folders) for row in rows]
    if len(set(splits)) < 2:
        splits = [None] * len(rows)
    if any(row.label for row in rows):
        meanings: Sequence[tuple[str | None, Folders]] = [(row.label, ()) for row in rows]
    else:
        meanings = _labels_and_subfolders(rows)
    return [
        replace(row, label=label, split=split, patient_folders=subfolders)
        for row, split, (label, subfolders) in zip(rows, splits, meanings, strict=True)
    ]


def _labels_and_subfolders(rows: Sequence[Row]) -> list[tuple[str | None, Folders]]:
    """Find each scan's class folder, if there are classes, and the folders below it."""
    paths = naming.without_common_folders([_without_splits(row.folders) for row in rows])
    for candidate in map(_without_wrappers, _class_levels(paths)):
        if _are_classes(candidate, rows):
            meanings = {
                path: (path[0], tuple(name for name in path if name_key(name) != name_key(path[0])))
                for path in set(candidate) - {()}
            }
            return [meanings.get(path, (None, ())) for path in candidate]
    return [(None, path) for path in paths]


@lru_cache(1024)
def _split_of(folders: Folders) -> str | None:
    """Return "train" or "test" for the first folder with a name such as Training or val_set."""
    for folder in folders:
        name = re.sub(r"[-_ ]?(set|data)$", "", folder.casefold())
        if name in naming.SPLITS:
            return naming.SPLITS[name]
    return None


@lru_cache(1024)
def _without_splits(folders: Folders) -> Folders:
    return tuple(folder for folder in folders if not _split_of((folder,)))


def _class_levels(paths: list[Folders]) -> list[list[Folders]]:
    """Cut the paths at each level where the classes may begin, the likeliest first.

    In axial/glioma the class is the second folder, but T1/ and T2/ alone may be classes.
    """
    tops = {path[0] for path in paths if path}
    if not tops or not all(map(naming.is_generic, tops)):
        return [paths]
    return [*_class_levels(naming.without_common_folders([path[1:] for path in paths])), paths]


def _without_wrappers(paths: list[Folders]) -> list[Folders]:
    """Drop a folder that holds the class folders over again, as unpacking twice leaves it."""
    children = defaultdict(set)
    for path in set(paths) - {()}:
        children[path[0]].add(path[1] if len(path) > 1 else "")
    wrappers = {
        top
        for top, names in children.items()
        if len(names) > 1 and top not in names and names <= children.keys()
        if not any(map(str.isdigit, names))
    }
    return [path[1:] if path and path[0] in wrappers else path for path in paths]


def _are_classes(paths: Sequence[Folders], rows: Sequence[Row]) -> bool:
    """Tell whether the top folders are classes, and not one for each patient."""
    header_ids = defaultdict(list)
    for path, row in zip(paths, rows, strict=True):
        if path:
            header_ids[path[0]].append(row.header_id)
    count = len(header_ids)
    if count < 2:
        return False
    digits = r"\d{3}" if count <= _MAX_NUMBERED_CLASSES else r"\d"
    like_ids = [
        name
        for name in header_ids
        if naming.patient_id_in(name, folder=True) or re.search(digits, name)
    ]
    if len(like_ids) > count * _MAX_SHARE_OF_IDS:
        return False
    if count > _MAX_SINGLE_SCAN_CLASSES and all(len(ids) == 1 for ids in header_ids.values()):
        return False
    patients = [set(ids) for ids in header_ids.values()]
    one_patient_each = all(len(ids) == 1 and None not in ids for ids in patients)
    return not (one_patient_each and len(set.union(*patients)) == count)
