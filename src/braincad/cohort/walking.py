"""Listing the files below a folder that hold scans or masks."""

import os
from collections.abc import Iterator
from pathlib import Path

from braincad.cohort import naming
from braincad.cohort.limits import MOST_LEVELS, MOST_SCANS
from braincad.errors import InputError
from braincad.runtime.output import OutputFolder
from braincad.io.formats import format_of, split_name

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "dicomdir", "cvind.mat"}
_BIDS_ASIDES = {"derivatives", "sourcedata", "code", "stimuli"}
_BIDS_OTHER_DATA = {"func", "dwi", "fmap", "perf", "pet", "meg", "eeg", "ieeg", "beh"}
_MOST_VISITS = 100  # to a folder, on average: links between folders can make countless paths


def scan_files(folder: Path) -> list[Path]:
    """The files directly in `folder` that hold scans or masks, in the order of their names."""
    return _scans_among(folder, _listing(folder)[0], OutputFolder(folder).results())


def walk(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Each such file below `root`, with the folders on the way to it. Links are followed."""
    count, results = 0, set[Path]()
    for folder, folders, names in _folders(root):
        count += len(names)
        if count > MOST_SCANS:
            raise InputError(f"{root} holds over {MOST_SCANS:,} files. Name a smaller folder.")
        results |= OutputFolder(folder).results()
        yield from ((path, folders) for path in _scans_among(folder, names, results))


def _folders(root: Path) -> Iterator[tuple[Path, tuple[str, ...], list[str]]]:
    """Each folder, the way to it from `root`, and the names of its files."""
    pending: list[tuple[Path, tuple[str, ...], tuple[str, ...]]] = [(root, (), ())]
    visits, seen = 0, set()
    while pending:
        folder, folders, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:  # a link back to a folder above
            continue
        seen.add(real)
        visits += 1
        if len(folders) > MOST_LEVELS or visits > _MOST_VISITS * len(seen):
            raise InputError(
                f"{root} has folders over {MOST_LEVELS} deep, or links that lead to the same "
                f"folders over and over, as at {folder}. Remove those, or name another folder."
            )
        names, subfolders = _listing(folder)
        yield folder, folders, names
        wanted = _without_asides(subfolders, folder.name)
        pending += [(folder / name, (*folders, name), (*above, real)) for name in wanted[::-1]]


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders, without hidden ones and clutter."""
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.casefold() in _CLUTTER:
                    continue
                if _is_file(entry):
                    files.append(entry.name)
                elif entry.is_dir():
                    subfolders.append(entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    return sorted(files, key=naming.natural_key), sorted(subfolders, key=naming.natural_key)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is listed as missing. A pipe, which would hang, does not."""
    return (entry.is_symlink() and not os.path.exists(entry)) or entry.is_file()  # noqa: PTH110


def _without_asides(subfolders: list[str], parent: str) -> list[str]:
    """In BIDS, only each subject's anat folders hold structural scans."""
    if any(name.startswith("sub-") for name in subfolders):
        return [name for name in subfolders if name not in _BIDS_ASIDES]
    if parent.startswith(("sub-", "ses-")):
        return [name for name in subfolders if name not in _BIDS_OTHER_DATA]
    return subfolders


def _scans_among(folder: Path, names: list[str], results: set[Path]) -> list[Path]:
    paths = [folder / name for name in names if split_name(name)[1] or format_of(folder / name)]
    return [path for path in paths if path not in results] if results else paths
