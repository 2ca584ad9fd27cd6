"""What a tree of folders says of its scans: class, patient, and half of a split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from braincad.cohort import naming
from braincad.cohort.columns import name_key
from braincad.cohort.found import Found

Folders = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """For each scan, with "" where the folders do not tell."""

    labels: list[str]
    splits: list[str]
    folders: list[Folders]  # those below its class, among which its patient's may be


def read_layout(scans: Sequence[Found]) -> Layout:
    splits = [_split(scan.folders) for scan in scans]
    if len(set(splits)) < 2:
        splits = [""] * len(scans)
    paths = below_common([tuple(f for f in scan.folders if not _split((f,))) for scan in scans])
    if any(scan.label for scan in scans):  # the files say it themselves
        return Layout([scan.label or "" for scan in scans], splits, [()] * len(scans))
    for candidate in map(_unwrapped, _class_levels(paths)):
        if _are_classes(candidate, scans):
            labels = [path[0] if path else "" for path in candidate]
            below = {
                path: tuple(f for f in path if name_key(f) != name_key(path[0]))
                for path in set(candidate)
            }
            return Layout(labels, splits, [below[path] for path in candidate])
    return Layout([""] * len(scans), splits, paths)


def below_common(paths: Sequence[Folders]) -> list[Folders]:
    """Each path without the folders that all begin with. Stray files at the top do not count."""
    levels = zip(*set(paths) - {()}, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [path[shared:] for path in paths]


@lru_cache(1024)
def _split(folders: Folders) -> str:
    for folder in folders:
        name = re.sub(r"[-_ ]?(set|data)$", "", folder.casefold())
        if name in naming.SPLITS:
            return naming.SPLITS[name]
    return ""


def _class_levels(paths: list[Folders]) -> list[list[Folders]]:
    """Where the classes may begin, the likeliest first.

    In axial/glioma the class is the second folder, but T1/ and T2/ alone may be classes.
    """
    tops = {path[0] for path in paths if path}
    if not tops or not all(map(naming.is_generic, tops)):
        return [paths]
    return [*_class_levels(below_common([path[1:] for path in paths])), paths]


def _unwrapped(paths: list[Folders]) -> list[Folders]:
    """Drop a folder that holds the class folders over again, as unpacking twice leaves it."""
    inside = defaultdict(set)
    for path in set(paths) - {()}:
        inside[path[0]].add(path[1] if len(path) > 1 else "")
    wrappers = {
        top
        for top, names in inside.items()
        if len(names) > 1 and top not in names and names <= inside.keys()
        if not any(map(str.isdigit, names))
    }
    return [path[1:] if path and path[0] in wrappers else path for path in paths]


def _are_classes(paths: Sequence[Folders], scans: Sequence[Found]) -> bool:
    """Whether the top folders are classes, and not one for each patient."""
    members = defaultdict(list)
    for path, scan in zip(paths, scans, strict=True):
        if path:
            members[path[0]].append(scan)
    if len(members) < 2:
        return False
    digits = r"\d{3}" if len(members) <= 10 else r"\d"
    like_ids = sum(
        bool(naming.person_in(name, folder=True) or re.search(digits, name)) for name in members
    )
    patients = [{scan.patient for scan in group} for group in members.values()]
    one_patient_each = all(len(who) == 1 and None not in who for who in patients) and len(
        set.union(*patients)
    ) == len(patients)
    one_scan_each = len(members) > 4 and all(len(group) == 1 for group in members.values())
    return not (like_ids > len(members) * 0.8 or one_patient_each or one_scan_each)
