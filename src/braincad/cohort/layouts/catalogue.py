"""The list of layout adapters, and the search for the files that they are given.

A folder, or a list of files, first becomes a row for each image file. Each adapter in `LAYOUTS` is
given those rows, the folder (None for files named one by one) and the findings. It rewrites the
rows that it recognises and passes on the others, so that layouts combine: BIDS subjects may lie in
class folders. To add a layout, write such a function and list it.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from braincad.cohort.layouts import (
    annotations,
    bids,
    generic,
    masks,
    naming,
    nnunet,
    non_scans,
    published,
)
from braincad.cohort.manifest import MAX_SCANS, Folders, Row, file_row
from braincad.cohort.tables import TABLE_SUFFIXES, read_table
from braincad.errors import Finding, InputError
from braincad.io.dicom import find_series
from braincad.io.formats import format_of, split_name
from braincad.runtime.output import OutputFolder

Layout = Callable[[list[Row], Path | None, list[Finding]], list[Row]]

# Published layouts come first, so that the generic ones see only what those leave or prepare.
LAYOUTS: tuple[Layout, ...] = (
    published.tcga_lgg,
    published.figshare,
    published.oasis,
    bids.read,
    nnunet.read,
    generic.dicom_series,
    masks.by_name,
    non_scans.set_aside,
    generic.contrast_volumes,
    masks.pair,
    annotations.read,
)

_STANDARD_SHEETS = ("scans.csv", bids.SHEET)  # In order of preference.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "dicomdir"}
_MAX_DEPTH = 100
_MAX_MEAN_VISITS = 100  # Links between folders can make countless paths to each of them.


def read_folder(root: Path, findings: list[Finding]) -> list[Row]:
    """List the scans below `root`, named relative to it and in the order of those names."""
    rows = []
    for path, folders in _walk(root, findings):
        row = file_row(path, "/".join((*folders, path.name)), folders)
        row.is_found = True
        if len(row.source.files) == 1 or row.file == path:  # A data file comes with its header.
            rows.append(row)
    for layout in LAYOUTS:
        rows = layout(rows, root, findings)
    return sorted(rows, key=lambda row: tuple(map(naming.natural_key, row.image.split("/"))))


def read_files(files: list[Row], findings: list[Finding]) -> list[Row]:
    """List the scans that files make up when they are named one by one, in any order."""
    distinct: dict[Path, Row] = {}
    for row in files:  # Both halves of an Analyze pair lead to the same header.
        distinct.setdefault(row.file, row)
    rows = list(distinct.values()) if len(files) > 1 else []
    for layout in LAYOUTS:
        rows = layout(rows, None, findings)
    # A lone file is a scan, whatever its name. Masks alone are too.
    return rows or [with_header(file_row(row.file, row.image)) for row in files]


def with_header(row: Row) -> Row:
    """Add what a single file says about its scan, if its format or layout tells anything."""
    if row.format == "MATLAB":
        published.add_figshare_fields(row)
    elif row.format == "DICOM" and (series := find_series(row.source.files)):
        row.header_id, row.kind = series[0].patient, series[0].description
        row.source = generic.series_source(series[0])
    elif row.is_volume_file:
        nnunet.declare_axis(row)
    return row


def find_sheet(root: Path, *, any_name: bool, label: str | None = None) -> Path | None:
    """Find the table that describes a folder.

    It has a standard name. With `any_name`, it may be the only one, or the only one with `label`.
    A table among braincad's results tells of an earlier state of the folder, so it does not count.
    """
    results = OutputFolder(root).results()
    sheets = {
        path.name: path
        for path in root.iterdir()
        if path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith((".", "~$"))
        if path not in results
    }
    for name in _STANDARD_SHEETS:
        if name in sheets:
            return sheets[name]
    if (raw := root / "rawdata" / bids.SHEET).is_file():
        return raw
    fits = list(sheets.values()) if any_name else []
    if label and len(fits) > 1:
        fits = [path for path in fits if _has_column(path, label)]
    return fits[0] if len(fits) == 1 else None


def _has_column(sheet: Path, heading: str) -> bool:
    try:
        return bool(read_table(sheet, [heading], remedy=""))
    except InputError:
        return False


def image_files(folder: Path) -> list[Path]:
    """List the files directly in `folder` that hold scans or masks, in the order of their names."""
    return _images_among(folder, _list_folder(folder)[0], OutputFolder(folder).results())


def _walk(root: Path, findings: list[Finding]) -> Iterator[tuple[Path, Folders]]:
    """Yield each image file below `root`, with the folders on the way. Links are followed."""
    pending: list[tuple[Path, Folders, tuple[str, ...]]] = [(root, (), ())]
    n_visits, n_files, seen, results = 0, 0, set[str](), set[Path]()
    skipped: list[str] = []
    while pending:
        folder, folders, ancestors = pending.pop()
        real = os.path.realpath(folder)
        if real in ancestors:  # A link back to a folder above.
            continue
        seen.add(real)
        n_visits += 1
        if len(folders) > _MAX_DEPTH or n_visits > _MAX_MEAN_VISITS * len(seen):
            raise InputError(
                f"{root} has folders over {_MAX_DEPTH} deep, or links that lead to the same "
                f"folders over and over, as at {folder}. Remove those, or name another folder."
            )
        names, subfolders = _list_folder(folder)
        n_files += len(names)
        if n_files > MAX_SCANS:
            raise InputError(f"{root} holds over {MAX_SCANS:,} files. Name a smaller folder.")
        results |= OutputFolder(folder).results()
        for path in _images_among(folder, names, results):
            yield path, folders
        unwanted = bids.skipped_subfolders(folder.name, subfolders)
        skipped += ("/".join((*folders, name)) for name in sorted(unwanted))
        for name in reversed(subfolders):
            if name not in unwanted:
                pending.append((folder / name, (*folders, name), (*ancestors, real)))
    if skipped:
        text = f"BIDS folders that hold no raw structural scans left out: {len(skipped):,}."
        findings.append(Finding("note", text, tuple(skipped)))


def _list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of a folder's files and subfolders, without hidden ones or clutter."""
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.casefold() in _CLUTTER:
                    continue
                # A broken link counts, to be reported as missing, but not a pipe, which would hang.
                if (entry.is_symlink() and not os.path.exists(entry)) or entry.is_file():  # noqa: PTH110
                    files.append(entry.name)
                elif entry.is_dir():
                    subfolders.append(entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    return sorted(files, key=naming.natural_key), sorted(subfolders, key=naming.natural_key)


def _images_among(folder: Path, names: Iterable[str], results: set[Path]) -> list[Path]:
    """Keep the files in an image format, other than the `results` that braincad itself wrote."""
    paths = [folder / name for name in names if split_name(name)[1] or format_of(folder / name)]
    return [path for path in paths if path not in results] if results else paths
