"""The adapter for CLASS/scan and CLASS/PATIENT/scan, with or without Training/ and Testing/."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from braincad.cohort.columns import name_key
from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Folders, Manifest, Row

_MAX_NUMBERED_CLASSES = 10  # among more folders than this, any digit suggests an id
_MAX_SINGLE_SCAN_CLASSES = 4  # more folders than this with one scan each are patients
_MAX_SHARE_OF_IDS = 0.8  # of the folders' names, if they are to be classes


def class_folders(manifest: Manifest) -> Manifest:
    """Give each scan the label, split and possible patient folders that its path shows.

    This is the fallback for scans without a table. Labels from another adapter are kept.
    """
    rows = manifest.rows
    splits = [_split_of(row.folders) for row in rows]
    if len(set(splits)) < 2:
        splits = [None] * len(rows)
    if any(row.label for row in rows):
        meanings: Sequence[tuple[str | None, Folders]] = [(row.label, ()) for row in rows]
    else:
        meanings = _labels_and_subfolders(rows)
    return manifest.with_rows(
        row._replace(label=label, split=split, patient_folders=subfolders)
        for row, split, (label, subfolders) in zip(rows, splits, meanings, strict=True)
    )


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
