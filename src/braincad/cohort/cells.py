"""How a table's cell names a scan or mask: reading such cells, and writing them.

a.png                      a file
p1/                        every scan in a folder
p1/?series=1.2.840.1       one of a folder's DICOM series
p1/slice_*.tif             2D images to stack, in the order of their numbers
t1.nii.gz|flair.nii.gz     the contrasts of one scan
a.hdr?orientation=ASL      where a volume's axes point
seg.nii.gz?labels=1,4      the values of a mask that are lesion
"""

import os
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from braincad.cohort.layouts import naming
from braincad.cohort.layouts.catalogue import image_files, read_folder, with_header
from braincad.cohort.layouts.generic import series_source
from braincad.cohort.manifest import MAX_SCANS, Row, as_mask, file_row, folder_names, within_folder
from braincad.cohort.memory import memory_row
from braincad.cohort.options import parse_mask_labels
from braincad.cohort.tables import Table
from braincad.errors import Finding, InputError, listing
from braincad.io.dicom import Series, find_series
from braincad.io.formats import PICTURES, format_of, is_file, is_folder, split_name
from braincad.io.source import MaskSource, ScanSource
from braincad.io.volumes import check_orientation

_QUERY = re.compile(r"\?(series|orientation|labels)=([^?|]*)")
_BLANK_MASKS = {"", "na", "n/a", "nan", "none"}
_MAX_MISSING_SHARE = 0.25  # if more scans are missing, the paths are wrong and not the files


def source_cell(source: ScanSource | MaskSource, folder: Path) -> str:
    """Write the cell that names `source` in a table that lies in `folder`, a resolved path.

    An image in memory has no path, so its name is written.
    """
    if source.in_memory:
        return source.name
    cell = "|".join(_relative(name, folder) for name in source.names)
    if isinstance(source, ScanSource) and source.orientation:
        cell += f"?orientation={source.orientation}"
    if isinstance(source, MaskSource) and source.labels:
        cell += f"?labels={','.join(map(str, source.labels))}"
    return cell


def _relative(name: str, folder: Path) -> str:
    """Make an absolute name relative to `folder`, in a form that survives being read as a cell."""
    path, marker, uid = name.partition("?series=")
    try:
        path = os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # it is on another drive
        return name
    # Cells are trimmed when they are read, and may lose a leading apostrophe.
    if path[0].isspace() or path[0] == "'":
        path = f"./{path}"
    if path[-1].isspace():
        path += "/"
    return path + marker + uid


class CellReader:
    """Finds the scans and masks that a table's cells name. Relative paths start at `folder`."""

    def __init__(self, folder: Path, findings: list[Finding]) -> None:
        self._folder = str(folder)
        self._findings = findings
        # Many rows may name one folder, or files, series or stacks in it.
        self._parent = cache(lambda cell: Path(self._path(cell)))
        self._scans_in = cache(self._read_folder)
        self._names_in = cache(_FileNames)
        self._series_in = cache(_series_by_uid)

    def scans(self, table: Table, heading: str) -> tuple[list[Row], list[int]]:
        """Find the scans that a column names, and the line of the table that names each.

        A few missing files are kept, to be listed or skipped with the other unreadable scans.
        """
        cells, images = table.columns[heading], table.images.get(heading, {})
        if "" in cells:
            raise InputError(
                f"{table.place(cells.index(''))}: the image is blank. Fill it in or delete the row."
            )
        rows: list[Row] = []
        lines, missing, count = [], [], 0
        for line, cell in enumerate(cells):
            try:
                found = [memory_row(images[cell], cell)] if cell in images else self._scans(cell)
            except FileNotFoundError:
                missing.append(line)
                found = [file_row(Path(self._path(cell)), cell)]
            except InputError as error:
                raise InputError(f"{table.place(line)}: {error}") from error
            count += len(found)
            if count <= MAX_SCANS:
                rows += found
                lines += [line] * len(found)
        if len(missing) > _MAX_MISSING_SHARE * len(cells):
            raise self._not_found(table, heading, missing)
        if count > MAX_SCANS:
            raise InputError(
                f"The folders in {table.name} hold {count:,} scans together, and the limit is "
                f"{MAX_SCANS:,}. Name each row's own folder."
            )
        return rows, lines

    def masks(self, table: Table, heading: str) -> list[MaskSource | None]:
        """Find the mask that each cell of a column names. None of them may be missing."""
        masks, missing, images = [], [], table.images.get(heading, {})
        for line, cell in enumerate(table.columns[heading]):
            try:
                masks.append(self._mask(cell, images))
            except FileNotFoundError:
                missing.append(line)
            except InputError as error:
                raise InputError(f"{table.place(line)}: {error}") from error
        if missing:
            raise self._not_found(table, heading, missing)
        return masks

    def _not_found(self, table: Table, heading: str, lines: Sequence[int]) -> InputError:
        cells = (f"{table.columns[heading][n]} (row {table.row_numbers[n]})" for n in lines)
        return InputError(
            f"{table.name}: files not found ({len(lines):,} of {len(table):,}): "
            f"{listing(cells)}. Correct the paths, which are absolute or relative to "
            f"{self._folder}, or delete the rows."
        )

    def _scans(self, cell: str) -> list[Row]:
        """Find the scans of one cell, or raise FileNotFoundError."""
        if file := self._file(cell):  # a real name wins, whatever characters it has
            return [with_header(file_row(file, cell))]
        plain = _QUERY.sub("", cell)
        is_compound = ("|" in cell or "*" in cell) and not is_folder(self._path(plain))
        if is_compound or "?series=" in cell or self._file(plain):
            parts = [self._single(part.strip()) for part in cell.split("|")]
            source = ScanSource.of_contrasts([part.source for part in parts])
            return [parts[0]._replace(image=cell, source=source)]
        return self._scans_in(plain, _orientation(cell))

    def _mask(self, cell: str, images: Mapping[str, object]) -> MaskSource | None:
        """Find the mask of one cell, among files or `images`, or raise FileNotFoundError."""
        if cell.casefold() in _BLANK_MASKS:
            return None
        if cell in images:
            return MaskSource.from_memory(images[cell], name=cell)
        if file := self._file(cell):
            return as_mask(file_row(file, cell).source)
        mask, labels = as_mask(self._single(cell).source), _query(cell, "labels")
        return mask if labels is None else replace(mask, labels=parse_mask_labels(labels))

    def _path(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self._folder, cell))  # noqa: PTH118

    def _file(self, cell: str) -> Path | None:
        """Find the file that a cell names, taking backslashes for separators if need be."""
        for spelling in (cell, cell.replace("\\", "/")):
            parent, slash, name = spelling.rstrip("/").rpartition("/")
            folder = self._parent(parent + slash)  # much faster than parsing each whole path
            if is_file(f"{folder}/{name}"):
                return folder / name
        return None

    def _directory(self, cell: str) -> Path:
        for spelling in (cell, cell.replace("\\", "/")):
            if is_folder(path := self._path(spelling)):
                return Path(path)
        raise FileNotFoundError(cell)

    def _read_folder(self, cell: str, orientation: str | None) -> list[Row]:
        rows = read_folder(self._directory(cell), self._findings).rows
        if not rows:
            raise InputError(f"the folder {cell} holds no scan. Correct the path.")
        alone = len(rows) == 1
        return [within_folder(row, cell, orientation=orientation, alone=alone) for row in rows]

    def _single(self, cell: str) -> Row:
        """Find the one file, stack or DICOM series that a contrast or a mask must be."""
        plain = _QUERY.sub("", cell)
        if file := self._file(plain):
            row = with_header(file_row(file, plain))
        elif "*" in plain:
            row = self._stack(plain)
        else:
            row = self._series(plain, _query(cell, "series"))
        return row._replace(source=replace(row.source, orientation=_orientation(cell)))

    def _stack(self, cell: str) -> Row:
        """Stack the 2D images that fit a wildcard. Masks fit only a pattern named like a mask."""
        parent, _, pattern = cell.replace("\\", "/").rpartition("/")
        folder = self._directory(parent)
        start, _, end = pattern.partition("*")
        wants_masks = naming.is_mask_name(split_name(pattern)[0])
        names = [
            name
            for name in self._names_in(folder).matching(start, end)
            if naming.is_mask_name(split_name(name)[0]) == wants_masks
        ]
        if not names:
            raise FileNotFoundError(cell)
        names = [name for name in names if name[len(start) :].removesuffix(end).isdigit()] or names
        if any(split_name(name)[1] not in PICTURES for name in names):
            raise InputError(f"{cell} matches files that are no pictures. Name their folder.")
        files = tuple(folder / name for name in names)
        source = ScanSource(files, spellings=(str(folder / pattern),))
        return file_row(files[0], cell)._replace(source=source)

    def _series(self, cell: str, uid: str | None) -> Row:
        """Find a folder's series with the given UID, or else its only one."""
        series = self._series_in(self._directory(cell)).get(uid, [])
        series = [each for each in series if not each.localiser] or series
        if len(series) != 1:
            raise InputError(
                f"{cell} holds {len(series)} DICOM series{f' with the UID {uid}' if uid else ''}, "
                "where one is needed. Name the folder alone, and pick with --series."
            )
        source = series_source(series[0])
        return Row(cell, source, folder_names(cell), "", source.format, header_id=series[0].patient)


def _query(cell: str, name: str) -> str | None:
    """Return the value of ?name=value in a cell."""
    return dict(_QUERY.findall(cell)).get(name)


def _orientation(cell: str) -> str | None:
    code = _query(cell, "orientation")
    return None if code is None else check_orientation(code)


def _series_by_uid(folder: Path) -> dict[str | None, list[Series]]:
    """Group a folder's DICOM series by UID, and list all of them under None."""
    every = find_series(file for file in image_files(folder) if format_of(file) == "DICOM")
    by_uid = defaultdict[str | None, list[Series]](list, {None: every})
    for series in every:
        by_uid[series.uid].append(series)
    return by_uid


class _FileNames:
    """The names of a folder's image files, sorted from each end so that wildcards match quickly."""

    def __init__(self, folder: Path) -> None:
        self._forwards = sorted(file.name for file in image_files(folder))
        self._backwards = sorted(name[::-1] for name in self._forwards)

    def matching(self, start: str, end: str) -> list[str]:
        """List the names that fit `start*end`, in the order of their numbers."""
        starts = _with_prefix(self._forwards, start)
        ends = _with_prefix(self._backwards, end[::-1])
        if len(starts) <= len(ends):
            names = [self._forwards[index] for index in starts]
        else:
            names = [self._backwards[index][::-1] for index in ends]
        fit = (name for name in names if name.startswith(start) and name.endswith(end, len(start)))
        return sorted(fit, key=naming.natural_key)


def _with_prefix(names: list[str], prefix: str) -> range:
    """Return the positions of the sorted `names` that start with `prefix`."""
    return range(bisect_left(names, prefix), bisect_left(names, prefix + chr(sys.maxunicode)))
