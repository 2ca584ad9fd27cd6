"""How a table's cell names a scan or mask: reading such cells, and writing them.

a.png                      a file
p1/                        every scan in a folder
p1/?series=1.2.840.1       one of a folder's DICOM series
p1/slice_*.tif             2D images to stack, in the order of their numbers
t1.nii.gz|flair.nii.gz     the contrasts of one scan
a.hdr?orientation=ASL      where a volume's axes point
a.nii.gz?channels=0,2      the volumes of a 4D file that are contrasts, counted from 0
a.tif?contrasts=t1,flair   the name of each contrast
p1/*.png?spacing=1,1,5     the size of a voxel in millimetres, where the files do not tell
a_1.png|a_2.png            the masks of one scan's lesions, which are joined
seg.nii.gz?labels=1,4      the values of a mask that are lesion
a.jpg?polygons=x,y,...;... a mask as polygons, in fractions of that image's width and height
"""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from braincad.cohort.layouts import naming
from braincad.cohort.layouts.catalogue import image_files, read_folder, with_header
from braincad.cohort.layouts.contrast_names import untold_names
from braincad.cohort.layouts.generic import series_source
from braincad.cohort.manifest import (
    MAX_SCANS,
    Row,
    as_mask,
    file_row,
    folder_names,
    memory_row,
    within_folder,
)
from braincad.cohort.tables import Table
from braincad.errors import Finding, InputError, listing
from braincad.io.dicom import Series, find_series
from braincad.io.formats import PICTURES, format_of, is_file, is_folder, split_name
from braincad.io.source import MaskSource, ScanSource
from braincad.io.volumes import check_orientation, check_spacing

_Found = TypeVar("_Found")

_QUERY = re.compile(r"\?(series|orientation|channels|contrasts|spacing|labels|polygons)=([^?|]*)")
_BLANK_MASKS = {"", "na", "n/a", "nan", "none"}
_MAX_MISSING_SHARE = 0.25  # If more scans are missing, the paths are wrong and not the files.


def source_cell(source: ScanSource | MaskSource, folder: Path) -> str:
    """Write the cell that names `source` in a table that lies in `folder`, a resolved path.

    An image in memory has no path, so its name is written.
    """
    if source.in_memory:
        return source.name
    cell = "|".join(_relative(name, folder) for name in source.names)
    if isinstance(source, MaskSource):
        if source.polygons is not None:
            return f"{cell}?polygons={';'.join(map(_numbers, source.polygons))}"
        queries = {"labels": _numbers(source.labels or ())}
    else:
        queries = {
            "orientation": source.orientation or "",
            "channels": _numbers(source.channels),
            "contrasts": ",".join(quote(name, safe="") for name in untold_names(source)),
            "spacing": _numbers(source.spacing),
        }
    return cell + "".join(f"?{name}={value}" for name, value in queries.items() if value)


def _numbers(values: Iterable[float]) -> str:
    return ",".join(str(value).removesuffix(".0") for value in values)


def _relative(name: str, folder: Path) -> str:
    """Make an absolute name relative to `folder`, in a form that survives being read as a cell."""
    path, marker, uid = name.partition("?series=")
    try:
        path = os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return name
    # Cells are trimmed when they are read, and may lose a leading apostrophe.
    if path[0].isspace() or path[0] == "'":
        path = f"./{path}"
    if path[-1].isspace():
        path += "/"
    return path + marker + uid


def parse_mask_labels(text: str) -> tuple[int, ...]:
    """Parse whole numbers separated by commas, such as 1,4."""
    return tuple(sorted(set(_whole_numbers(text, "mask labels"))))


def _whole_numbers(text: str, what: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*[0-9]{1,9}(\s*,\s*[0-9]{1,9})*\s*", text):
        raise InputError(f"The {what} {text!r} are not understood. Write them like 1,4.")
    return tuple(map(int, text.split(",")))


class CellReader:
    """Finds the scans and masks that a table's cells name. Relative paths start at `folder`."""

    def __init__(self, table: Table, folder: Path, findings: list[Finding]) -> None:
        self._table = table
        self._folder = str(folder)
        self._n_scans_in_folders = 0
        # Many rows may name one folder, or files, series or stacks in it.
        self._parent = cache(lambda cell: Path(self._path(cell)))
        self._scans_in = cache(lambda folder: read_folder(folder, findings))
        self._names_in = cache(lambda folder: sorted(file.name for file in image_files(folder)))
        self._series_in = cache(_series_by_uid)

    def scans(self, heading: str) -> list[list[Row]]:
        """Find the scans that each cell of a column names.

        A few missing files are kept, to be listed or skipped with the other unreadable scans.
        """
        found = self._read_column(heading, self._scans, _MAX_MISSING_SHARE)
        return [
            rows or [file_row(Path(self._path(cell)), cell)]
            for cell, rows in zip(self._table.columns[heading], found, strict=True)
        ]

    def masks(self, heading: str) -> list[MaskSource | None]:
        """Find the mask that each cell of a column names. None of them may be missing."""
        return self._read_column(heading, self._mask, 0)

    def _read_column(
        self, heading: str, read: Callable[[str], _Found], max_missing_share: float
    ) -> list[_Found | None]:
        """Apply `read` to each cell, and give None for one whose file is missing."""
        table, missing = self._table, []
        found: list[_Found | None] = []
        for line, cell in enumerate(table.columns[heading]):
            try:
                found.append(read(cell))
            except FileNotFoundError:
                found.append(None)
                missing.append(f"{cell} (row {table.row_numbers[line]})")
            except InputError as error:
                raise InputError(f"{table.place(line)}: {error}") from error
        if len(missing) > max_missing_share * len(table):
            raise InputError(
                f"{table.name}: files not found ({len(missing):,} of {len(table):,}): "
                f"{listing(missing)}. Correct the paths, which are absolute or relative to "
                f"{self._folder}, or delete the rows."
            )
        return found

    def _scans(self, cell: str) -> list[Row]:
        if not cell:
            raise InputError("the image is blank. Fill it in or delete the row.")
        if cell in self._table.images:
            return [memory_row(self._table.images[cell], cell)]
        if file := self._file(cell):  # A real name wins, whatever characters it has.
            return [with_header(file_row(file, cell))]
        plain = _QUERY.sub("", cell)
        is_compound = ("|" in cell or "*" in cell) and not is_folder(self._path(plain))
        if is_compound or "?series=" in cell or self._file(plain):
            parts = [self._single(part.strip()) for part in cell.split("|")]
            source = ScanSource.of_contrasts([part.source for part in parts])
            if len(parts[-1].source.contrast_names) == len(parts):  # Those names are for all.
                source = replace(source, contrast_names=parts[-1].source.contrast_names)
            return [replace(parts[0], image=cell, source=source)]
        orientation, rows = _orientation(cell), self._scans_in(self._directory(plain))
        if not rows:
            raise InputError(f"the folder {plain} holds no scan. Correct the path.")
        self._n_scans_in_folders += len(rows)
        if self._n_scans_in_folders > MAX_SCANS:
            raise InputError(
                f"the folders up to here hold {self._n_scans_in_folders:,} scans together, and the "
                f"limit is {MAX_SCANS:,}. Name each row's own folder."
            )
        alone = len(rows) == 1
        rows = [within_folder(row, plain, orientation=orientation, alone=alone) for row in rows]
        return [_declared(row, cell) for row in rows]

    def _mask(self, cell: str) -> MaskSource | None:
        if cell.casefold() in _BLANK_MASKS:
            return None
        if cell in self._table.images:
            return MaskSource.from_memory(self._table.images[cell], name=cell)
        if file := self._file(cell):
            return as_mask(file_row(file, cell).source)
        parts = [self._single(part.strip()).source for part in cell.split("|")]
        mask, labels = as_mask(ScanSource.of_contrasts(parts)), _query(cell, "labels")
        if (polygons := _query(cell, "polygons")) is not None:
            return MaskSource.of_polygons(mask.files[0], _polygons(polygons))
        return mask if labels is None else replace(mask, labels=parse_mask_labels(labels))

    def _path(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self._folder, cell))  # noqa: PTH118

    def _file(self, cell: str) -> Path | None:
        """Find the file that a cell names, taking backslashes for separators if need be."""
        for spelling in (cell, cell.replace("\\", "/")):
            parent, slash, name = spelling.rstrip("/").rpartition("/")
            folder = self._parent(parent + slash)  # Much faster than parsing each whole path.
            if is_file(f"{folder}/{name}"):
                return folder / name
        return None

    def _directory(self, cell: str) -> Path:
        for spelling in (cell, cell.replace("\\", "/")):
            if is_folder(path := self._path(spelling)):
                return Path(path)
        raise FileNotFoundError(cell)

    def _single(self, cell: str) -> Row:
        """Find the one file, stack or DICOM series that a contrast or a mask must be."""
        plain = _QUERY.sub("", cell)
        if file := self._file(plain):
            row = with_header(file_row(file, plain))
        elif "*" in plain:
            row = self._stack(plain)
        else:
            row = self._series(plain, _query(cell, "series"))
        return _declared(row, cell)

    def _stack(self, cell: str) -> Row:
        """Stack the 2D images that fit a wildcard. Masks fit only a pattern named like a mask."""
        parent, _, pattern = cell.replace("\\", "/").rpartition("/")
        folder = self._directory(parent)
        start, _, end = pattern.partition("*")
        wants_masks = naming.is_mask_name(split_name(pattern)[0])
        every = self._names_in(folder)
        later = (every[index] for index in range(bisect_left(every, start), len(every)))
        names = [
            name
            for name in takewhile(lambda name: name.startswith(start), later)
            if name.endswith(end, len(start))
            and naming.is_mask_name(split_name(name)[0]) == wants_masks
        ]
        if not names:
            raise FileNotFoundError(cell)
        names = [name for name in names if name[len(start) :].removesuffix(end).isdigit()] or names
        if any(split_name(name)[1] not in PICTURES for name in names):
            raise InputError(f"{cell} matches files that are no pictures. Name their folder.")
        files = tuple(folder / name for name in sorted(names, key=naming.natural_key))
        source = ScanSource(files, spellings=(str(folder / pattern),))
        return replace(file_row(files[0], cell), source=source)

    def _series(self, cell: str, uid: str | None) -> Row:
        """Find a folder's series with the given UID, or else its only one."""
        series = self._series_in(self._directory(cell)).get(uid, [])
        series = [each for each in series if not (each.localiser or each.phase)] or series
        if len(series) != 1:
            raise InputError(
                f"{cell} holds {len(series)} DICOM series{f' with the UID {uid}' if uid else ''}, "
                "where one is needed. Name the folder alone, and pick with --series."
            )
        return Row(cell, series_source(series[0]), folder_names(cell), header_id=series[0].patient)


def _query(cell: str, name: str) -> str | None:
    """Return the value of ?name=value in a cell."""
    return dict(_QUERY.findall(cell)).get(name)


def _declared(row: Row, cell: str) -> Row:
    """Give a scan, and the contrasts that it may be made of, what its cell declares about it."""
    source = row.source
    if orientation := _orientation(cell):
        source = replace(source, orientation=orientation)
    if (text := _query(cell, "channels")) is not None:
        source = replace(source, channels=_whole_numbers(text, "channels"))
    if (text := _query(cell, "contrasts")) is not None:
        source = replace(source, contrast_names=tuple(map(unquote, text.split(","))))
    if (text := _query(cell, "spacing")) is not None:
        source = replace(source, spacing=check_spacing(text))
    contrasts = row.contrasts and {
        name: _declared(volume, cell) for name, volume in row.contrasts.items()
    }
    return replace(row, source=source, contrasts=contrasts)


def _polygons(text: str) -> list[list[float]]:
    try:
        return [list(map(float, each.split(","))) for each in text.split(";") if each]
    except ValueError as error:
        raise InputError(
            "the polygons are not understood. Write each like 0.1,0.1,0.5,0.1,0.5,0.6, with "
            "semicolons between them."
        ) from error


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
