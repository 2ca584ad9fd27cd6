"""Adapters for what any folder may hold: DICOM series, contrasts and class folders."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from braincad.cohort.class_names import sounds_healthy
from braincad.cohort.columns import name_key
from braincad.cohort.layouts import masks, naming, sequences
from braincad.cohort.manifest import Folders, Row
from braincad.errors import Finding
from braincad.io.dicom import Series, find_series
from braincad.io.source import ScanSource

_NNUNET_SPLITS = {"imagestr": "train", "imagests": "test", "imagesva": "test", "imagesval": "test"}
_SITE = re.compile(r"(?i)site|hospital|cent(re|er)|clinic|scanner|institut")
_MAX_NUMBERED_CLASSES = 10  # Among more folders than this, any digit suggests an id.
_MAX_SINGLE_SCAN_CLASSES = 4  # More folders than this with one scan each are patients.
_MAX_SHARE_OF_IDS = 0.8  # If more of the folders' names look like ids, they are no classes.


def dicom_series(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Group DICOM files into series, give each its SEG, and drop other objects."""
    dicom = {row.file: row for row in rows if row.format == "DICOM"}
    grouped = []
    for series in find_series(dicom):
        row = dicom[series.files[0]]
        row.source, row.header_id, row.series = series_source(series), series.patient, series
        if len(series.files) > 1:  # A series is named after its folder.
            folder = row.image.rpartition("/")[0] or row.file.parent.name
            row.image, row.stem = folder + _series_selector(series), ""
        grouped.append(row)
    in_series = {file for row in grouped for file in row.source.files}
    masks.pair_segs(
        [row for file, row in dicom.items() if file not in in_series], grouped, findings
    )
    return grouped + [row for row in rows if row.format != "DICOM"]


def series_source(series: Series) -> ScanSource:
    """Make the source of a DICOM series, with the name by which a table's cell can refer to it."""
    # The description of several echoes cannot say which is which.
    contrast = sequences.contrast_in(series.description or "") if series.n_echoes == 1 else None
    source = ScanSource(series.files, contrast_names=(contrast,) if contrast else ())
    if len(series.files) == 1:
        return source
    return replace(source, spellings=(f"{series.files[0].parent}{_series_selector(series)}",))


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
        if not row.contrast and is_scan_volume(row) and not row.source.contrast_names:
            stem, spelt = naming.split_contrast(row.stem)
            # Other words may say otherwise, as in t2_swi or T1_C+.
            if spelt and (contrast := sequences.contrast_in(row.stem)) in naming.CONTRASTS:
                row.stem, row.contrast = stem, contrast
        if row.contrast:
            cases[row.file.parent, naming.tokens(row.stem)][row.contrast].append(row)
        else:
            scans.append(row)
    for runs in cases.values():
        order = sequences.in_order(runs)
        for run in range(max(map(len, runs.values()))):
            volumes = {name: runs[name][min(run, len(runs[name]) - 1)] for name in order}
            scans.append(replace(volumes[order[0]], contrasts=volumes))
    return scans


def is_scan_volume(row: Row) -> bool:
    """Tell whether a row is a volume file that is not known to be any kind of mask."""
    return row.is_volume_file and not row.is_mask and not row.is_label_map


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
    paths = [() if unlabelled_folder(row.folders) else _without_splits(row.folders) for row in rows]
    paths = naming.without_common_folders(paths)
    for candidate in map(_without_wrappers, _class_levels(paths)):
        if _are_classes(candidate, rows):
            meanings = {
                path: (path[0], tuple(name for name in path if name_key(name) != name_key(path[0])))
                for path in set(candidate) - {()}
            }
            return [meanings.get(path, (None, ())) for path in candidate]
    return [(None, path) for path in paths]


@lru_cache(1024)
def unlabelled_folder(folders: Folders) -> str | None:
    """Return the first folder whose name says that its scans have no class."""
    return next(filter(naming.is_unlabelled_folder, folders), None)


@lru_cache(1024)
def _split_of(folders: Folders) -> str | None:
    """Return "train" or "test" for the first folder with a name such as Training or val_set."""
    for folder in folders:
        name = re.sub(r"[-_ ]?(set|data)$", "", folder.casefold())
        if split := naming.SPLITS.get(name) or _NNUNET_SPLITS.get(name):
            return split
    return None


@lru_cache(1024)
def _without_splits(folders: Folders) -> Folders:
    return tuple(folder for folder in folders if not _split_of((folder,)))


def _class_levels(paths: list[Folders]) -> list[list[Folders]]:
    """Cut the paths at each level where the classes may begin, the likeliest first.

    In axial/glioma the class is the second folder, but T1/ and T2/ alone may be classes.
    """
    tops = {path[0] for path in paths if path}
    if not tops or not (all(map(naming.is_generic, tops)) or _are_sites(paths)):
        return [paths]
    return [*_class_levels(naming.without_common_folders([path[1:] for path in paths])), paths]


def _are_sites(paths: list[Folders]) -> bool:
    """Tell whether the top folders hold the same class folders each, as in Leeds/control."""
    pairs = {path[:2] for path in paths if path}
    if any(len(pair) < 2 for pair in pairs):
        return False
    tops, names = ({pair[level] for pair in pairs} for level in (0, 1))
    if len(pairs) == len(names) or any(map(sounds_healthy, tops)):
        return False
    is_worded = all(re.search(r"[^\W\d]{2}", name) for name in names)
    if not is_worded or any(naming.is_generic(n) or naming.patient_id_in(n) for n in names):
        return False
    return any(map(sounds_healthy, names)) or all(map(_SITE.search, tops))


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
    is_one_study = len(set.union(*patients) - {None}) == 1 and sum(map(bool, paths)) == count
    if is_one_study and all(row.series for row in rows):  # Each folder is a series.
        return False
    one_patient_each = all(len(ids) == 1 and None not in ids for ids in patients)
    return not (one_patient_each and len(set.union(*patients)) == count)
