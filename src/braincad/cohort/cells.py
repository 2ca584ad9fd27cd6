"""How a table's cell names a scan or mask, in both directions.

a.png                      a file
p1/                        every scan in a folder
p1/?series=1.2.840.1       one of a folder's DICOM series
p1/slice_*.tif             pictures to stack, in the order of their numbers
t1.nii.gz|flair.nii.gz     contrasts of one scan
a.hdr?orientation=ASL      where a volume's axes point
seg.nii.gz?labels=1,4      the values of a mask that are lesion
"""

import os
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.folders import (
    find_in_folder,
    folder_names,
    named_file,
    series_source,
    with_header,
)
from braincad.cohort.found import Found
from braincad.cohort.pairing import as_mask
from braincad.cohort.table import Table
from braincad.cohort.walking import scan_files
from braincad.errors import InputError, listing
from braincad.io.formats import PICTURES, format_of, is_file, is_folder, split_name
from braincad.io.grids import check_orientation
from braincad.io.series import Series, find_series
from braincad.io.source import MaskSource, ScanSource

Named = TypeVar("Named")

_OPTION = re.compile(r"\?(series|orientation|labels)=([^?|]*)")


def spell(source: ScanSource | MaskSource, folder: Path) -> str:
    """The cell that names `source` in a table that lies in `folder`, a resolved path."""
    cell = "|".join(_relative(name, folder) for name in source.spellings or source.files[:1])
    if isinstance(source, ScanSource) and source.orientation:
        cell += f"?orientation={source.orientation}"
    if isinstance(source, MaskSource) and source.labels:
        cell += f"?labels={','.join(map(str, source.labels))}"
    return cell


def _relative(name: str | Path, folder: Path) -> str:
    path, mark, series = str(name).partition("?series=")
    try:
        path = os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another drive
        return str(name)
    # Cells are trimmed when they are read, and lose an apostrophe that guards a formula.
    path = f"./{path}" if path[0].isspace() or path[0] == "'" else path
    return f"{path}{'/' if path[-1].isspace() else ''}{mark}{series}"


def mask_values(labels: Sequence[int] | str) -> tuple[int, ...]:
    """Whole numbers, from text such as 1,4 or from a sequence of them."""
    text = labels if isinstance(labels, str) else ",".join(map(str, labels))
    if not re.fullmatch(r"\s*[0-9]{1,9}(\s*,\s*[0-9]{1,9})*\s*", text):
        raise InputError(f"The mask labels {text!r} are not understood. Write them like 1,4.")
    return tuple(sorted({int(value) for value in text.split(",")}))


class _Names:
    """The names of a folder's scans, sorted from each end so that wildcards are quick to match."""

    def __init__(self, folder: Path) -> None:
        self._forwards = sorted(file.name for file in scan_files(folder))
        self._backwards = sorted(name[::-1] for name in self._forwards)

    def fitting(self, start: str, end: str) -> list[str]:
        """Those that fit `start*end`, in the order of their numbers."""
        starts, ends = _starting(self._forwards, start), _starting(self._backwards, end[::-1])
        if len(starts) <= len(ends):
            names = [self._forwards[index] for index in starts]
        else:
            names = [self._backwards[index][::-1] for index in ends]
        fit = (name for name in names if name.startswith(start) and name.endswith(end, len(start)))
        return sorted(fit, key=naming.natural_key)


def _starting(names: list[str], start: str) -> range:
    return range(bisect_left(names, start), bisect_left(names, start + chr(sys.maxunicode)))


class CellReader:
    """Finds what the cells of one table name."""

    def __init__(self, folder: Path, findings: list[Finding]) -> None:
        self._folder = str(folder)
        self._findings = findings
        # Many rows may name one folder, or files, series or stacks in it.
        self._parent = cache(lambda cell: Path(self._path(cell)))
        self._scans_in = cache(self._folder_scans)
        self._names_in = cache(_Names)
        self._series_in = cache(self._find_series)

    def read_column(
        self,
        table: Table,
        cells: Sequence[str],
        read: Callable[[str], Named],
        *,
        blank: Collection[str] = (),
        absent: Callable[[str], Named] | None = None,
    ) -> list[Named | None]:
        """What each cell names. All that are missing are told in one error.

        While they are few, `absent` may stand in for them; more mean that the paths are wrong.
        """
        named: list[Named | None] = []
        missing = []
        for row, cell in enumerate(cells):
            try:
                named.append(None if cell.casefold() in blank else read(cell))
            except FileNotFoundError:
                missing.append(f"{cell} (row {table.numbers[row]})")
                named.append(absent(cell) if absent else None)
            except InputError as error:
                raise InputError(f"{table.place(row)}: {error}") from error
        if missing and (not absent or 4 * len(missing) > len(cells)):
            raise InputError(
                f"{table.name}: files not found ({len(missing):,} of {len(cells):,}): "
                f"{listing(missing)}. Correct the paths, which are absolute or relative to "
                f"{self._folder}, or delete the rows."
            )
        return named

    def scans(self, cell: str) -> list[Found]:
        if file := self._file(cell):
            return [with_header(named_file(file, cell))]
        plain = _OPTION.sub("", cell)
        several = ("|" in cell or "*" in cell) and not is_folder(self._path(plain))
        if several or "?series=" in cell or self._file(plain):
            parts = [self._contrast(part.strip()) for part in cell.split("|")]
            source = ScanSource.of_contrasts([part.source for part in parts])
            return [replace(parts[0], image=cell, source=source)]
        return self._scans_in(plain, _orientation(cell))

    def absent_scan(self, cell: str) -> list[Found]:
        """Reading it fails, so it is listed, or skipped, with the other unusable scans."""
        return [named_file(Path(self._path(cell)), cell)]

    def mask(self, cell: str) -> MaskSource:
        if file := self._file(cell):
            return as_mask(named_file(file, cell).source)
        labels = dict(_OPTION.findall(cell)).get("labels")
        mask = as_mask(self._contrast(cell).source)
        return mask if labels is None else replace(mask, labels=mask_values(labels))

    def _path(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self._folder, cell))  # noqa: PTH118

    def _file(self, cell: str) -> Path | None:
        for spelling in (cell, cell.replace("\\", "/")):
            parent, slash, name = spelling.rstrip("/").rpartition("/")
            folder = self._parent(parent + slash)  # far quicker than parsing every path whole
            if is_file(os.path.join(folder, name)):  # noqa: PTH118
                return folder / name
        return None

    def _folder_scans(self, cell: str, orientation: str | None) -> list[Found]:
        scans = find_in_folder(self._directory(cell), self._findings)
        if not scans:
            raise InputError(f"the folder {cell} holds no scan. Correct the path.")
        alone = len(scans) == 1
        return [within_folder(scan, cell, orientation=orientation, alone=alone) for scan in scans]

    def _directory(self, cell: str) -> Path:
        for spelling in (cell, cell.replace("\\", "/")):
            if is_folder(path := self._path(spelling)):
                return Path(path)
        raise FileNotFoundError(cell)

    def _contrast(self, cell: str) -> Found:
        """The one file, stack or series that `cell` must name."""
        plain = _OPTION.sub("", cell)
        if file := self._file(plain):
            scan = with_header(named_file(file, plain))
        elif "*" in plain:
            scan = self._stack(plain)
        else:
            scan = self._series(plain, dict(_OPTION.findall(cell)).get("series"))
        return replace(scan, source=replace(scan.source, orientation=_orientation(cell)))

    def _stack(self, cell: str) -> Found:
        parent, _, pattern = cell.replace("\\", "/").rpartition("/")
        folder = self._directory(parent)
        before, _, after = pattern.partition("*")
        wants_masks = naming.masked_name(split_name(pattern)[0]) is not None
        files = [
            folder / name
            for name in self._names_in(folder).fitting(before, after)
            if wants_masks == (naming.masked_name(split_name(name)[0]) is not None)
        ]
        if not files:
            raise FileNotFoundError(cell)
        files = [f for f in files if f.name[len(before) :].removesuffix(after).isdigit()] or files
        if any(split_name(file.name)[1] not in PICTURES for file in files):
            raise InputError(f"{cell} matches files that are no pictures. Name their folder.")
        source = ScanSource(tuple(files), spellings=(str(folder / pattern),))
        return replace(named_file(files[0], cell), source=source)

    def _series(self, cell: str, uid: str | None) -> Found:
        folder = self._directory(cell)
        series = self._series_in(folder).get(uid, [])
        series = [each for each in series if not each.localiser] or series
        if len(series) != 1:
            raise InputError(
                f"{cell} holds {len(series)} DICOM series{f' with the UID {uid}' if uid else ''}, "
                "where one is needed. Name the folder alone, and pick with --series."
            )
        source = series_source(series[0])
        return Found(cell, source, folder_names(cell), "", patient=series[0].patient)

    def _find_series(self, folder: Path) -> dict[str | None, list[Series]]:
        """A folder's series by their UID, and all of them under None."""
        every = find_series(file for file in scan_files(folder) if format_of(file) == "DICOM")
        by_uid = defaultdict[str | None, list[Series]](list, {None: every})
        for series in every:
            by_uid[series.uid].append(series)
        return by_uid


def _orientation(cell: str) -> str | None:
    code = dict(_OPTION.findall(cell)).get("orientation")
    return None if code is None else check_orientation(code)


def within_folder(
    scan: Found, folder: str, *, orientation: str | None = None, alone: bool = False
) -> Found:
    """A scan found in `folder`, named from where that is. One `alone` there takes its name."""
    if not scan.folders and not scan.name and scan.series:  # the folder's own series
        image = folder + "".join(scan.image.partition("?series=")[1:])
    else:
        image = folder if alone and not scan.contrasts else f"{folder.rstrip('/')}/{scan.image}"
    contrasts = scan.contrasts and {
        name: within_folder(file, folder, orientation=orientation)
        for name, file in scan.contrasts.items()
    }
    return replace(
        scan,
        image=image,
        folders=(*folder_names(folder), *scan.folders),
        source=replace(scan.source, orientation=orientation),
        contrasts=contrasts,
    )
