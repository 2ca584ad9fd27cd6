"""A workbook's sheets as rows of text, read by calamine."""

import re
import zipfile
from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum

from braincad.cohort.limits import MOST_BYTES
from braincad.errors import InputError

# A cell of an XLSX sheet that has content, and not only a format: its column and row.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d{1,9})[^<>]*+(?<!/)>""")
_SMALL_SHEET = 4_000_000  # cells
_LEAST_FILLED = 0.01


def read_workbook(path: Path, only: str | None) -> dict[str, list[list[str]]]:
    """Every sheet by name. With `only`, the others are not read and have no rows."""
    merges = path.suffix.lower() != ".ods"  # calamine cannot tell them there
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            return {
                name: _rows(book, name, merges)
                if only is None or name.casefold() == only.casefold()
                else []
                for name in sheets
            }
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in calamine's Rust is no Exception
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Save it again as XLSX or CSV."
        ) from error


def _check_archive(path: Path) -> None:
    """Calamine allots the whole rectangle around a sheet's cells: gigabytes for one stray cell."""
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MOST_BYTES:
            raise InputError(
                f"{path} unpacks to over 1 GiB, the limit for a table. Save it as CSV."
            )
        for name in archive.namelist():
            if "worksheets/" in name and (cells := _FILLED_CELL.findall(archive.read(name))):
                _check_spread(path, cells)


def _check_spread(path: Path, cells: list[tuple[bytes, bytes]]) -> None:
    column = max({column for column, _ in cells}, key=lambda name: (len(name), name)).decode()[:9]
    width = sum(26**place * (ord(letter) - 64) for place, letter in enumerate(column[::-1]))
    height = max(int(row) for _, row in cells)
    if width * height > max(_SMALL_SHEET, len(cells) / _LEAST_FILLED):
        raise InputError(
            f"{path} has a sheet that reaches column {column} and row {height:,}, but is nearly "
            "all empty. Delete the stray cells, or copy the table to a new workbook."
        )


def _rows(book: CalamineWorkbook, name: str, merges: bool) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged down a column, such as a patient's id beside their scans, counts in each row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str:
    """Spreadsheets hold every number as a float, and show 15 digits of it."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(cell)
