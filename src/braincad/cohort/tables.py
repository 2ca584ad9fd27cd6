"""The table reader: a text file, a workbook or a data frame becomes columns of trimmed text."""

import csv
import io
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from braincad.errors import InputError, listing

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
# Excel saves tab-separated and Unicode text as .txt, but such a file is a table only if named.
NAMED_TABLE_SUFFIXES = (*TABLE_SUFFIXES, ".txt")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
FRAME_NAME = "the data frame"

# These limits keep a wrong file from filling the memory. Each lies well above real use.
_MAX_ROWS = 1_000_000
_MAX_CELLS = 100_000_000
_MAX_BYTES = 2**30  # A workbook is measured once it is unpacked.
_MAX_SPARSE_CELLS = 4_000_000  # A sheet that spans more must not be nearly empty.
_MIN_FILLED_SHARE = 0.01

_MAX_HEADER_ROW = 100  # Titles and notes may stand above the header.
_DELIMITERS = ",;\t|"
# The apostrophe that keeps text from running as a formula. Signed numbers never get one.
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@\t\r])(?![-+](\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\Z)")


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table, as text. A blank cell is the empty string."""

    name: str
    columns: Mapping[str, Sequence[str]]
    row_numbers: Sequence[object]  # A spreadsheet's row numbers, or a data frame's index.
    folder: Path = Path()  # Where its relative paths start.
    images: Mapping[str, object] = field(default_factory=dict)  # In memory, by their cells' text.
    original: "Table | None" = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def whole(self) -> "Table":
        """The table with all its rows, including any that `take` left out."""
        return self if self.original is None else self.original

    @cached_property
    def _headings(self) -> dict[str, str]:
        return {heading_key(heading): heading for heading in self.columns}

    def find(self, *names: str) -> str | None:
        """Return the heading of the first of `names` that the table has, in any case or spacing."""
        return next(filter(None, (self._headings.get(heading_key(name)) for name in names)), None)

    def require(self, name: str, remedy: str) -> str:
        """Return the heading for `name`, or raise an InputError that ends with `remedy`."""
        if heading := self.find(name):
            return heading
        raise InputError(
            f"{self.name} has no column {name!r}. Its columns are {listing(self.columns, 30)}. "
            f"{remedy}"
        )

    def cells(self, heading: str | None) -> Sequence[str]:
        """Return a column's cells, or a column of blanks for None."""
        return self.columns[heading] if heading else [""] * len(self)

    def place(self, row: int) -> str:
        """Name a row for a message."""
        return f"{self.name}, row {self.row_numbers[row]}"

    def take(self, rows: Sequence[int]) -> "Table":
        """Keep the rows at the positions `rows`, which may repeat."""
        if list(rows) == list(range(len(self))):
            return self
        columns = {heading: [cells[row] for row in rows] for heading, cells in self.columns.items()}
        row_numbers = [self.row_numbers[row] for row in rows]
        return replace(self, columns=columns, row_numbers=row_numbers, original=self.whole)


def heading_key(heading: str) -> str:
    """Drop a heading's case, spaces and underscores, so that its spellings compare equal."""
    return re.sub(r"[\s_]+", "", heading).casefold()


def read_table(
    data: Path | pd.DataFrame, keys: Sequence[str], *, remedy: str, sheet: str | None = None
) -> Table:
    """Read the table whose header holds one of `keys`, skipping titles and empty rows.

    `remedy` ends the message if there is no such header. `sheet` picks among a workbook's sheets.
    A data frame is read as its CSV file in the working directory would be.
    """
    wanted = {heading_key(key) for key in keys}
    if isinstance(data, pd.DataFrame):
        name, folder = FRAME_NAME, Path.cwd()
        rows: Sequence[Sequence[str]] = list(zip(*_frame_columns(data), strict=True))
        numbers: Sequence[object] = [None, *frame_row_numbers(data)]
    else:
        name, folder = str(data), data.parent.resolve()
        rows = _file_rows(data, wanted, sheet)
        numbers = range(1, len(rows) + 1)
    width, start = _find_header(rows, wanted)
    if not width:
        widest = max(rows[:_MAX_HEADER_ROW], key=_width, default=[])
        found = listing(filter(None, map(str.strip, widest)), 30)
        if not found:
            raise InputError(f"{name} is empty. Add a header, and a row for each scan.")
        raise InputError(f"{name} has no column {keys[0]!r}. Its columns are {found}. {remedy}")

    header, headings = rows[start], _trimmed(rows[start])
    counts = Counter(heading_key(heading) for heading in headings if heading)
    if twice := [heading for heading in headings if heading and counts[heading_key(heading)] > 1]:
        raise InputError(f"{name} has columns of the same name: {listing(twice)}. Rename one.")
    body, row_numbers = [], []
    for number, row in zip(numbers[start:], rows[start:], strict=True):
        if row == header or not "".join(row).strip():
            continue
        if len(row) > len(header) and _width(row) > len(header):
            raise InputError(
                f"{name}, row {number}, has {len(row)} cells under {len(header)} headings. Put "
                "quotation marks around any cell that holds the separator, such as a decimal comma."
            )
        body.append(row)
        row_numbers.append(number)
    if not body:
        raise InputError(f"{name} has a header but no rows. Add a row for each scan.")
    _check_size(name, len(body), width * len(body))
    transposed = islice(zip_longest(headings, *body, fillvalue=""), width)
    columns = {heading: _trimmed(cells) for heading, *cells in transposed if heading}
    return Table(name, columns, row_numbers, folder)


def _trimmed(cells: Iterable[str]) -> list[str]:
    return [(_FORMULA_GUARD.sub("", cell) if "'" in cell else cell).strip() for cell in cells]


def _width(row: Sequence[str]) -> int:
    """Count a row's cells up to its last filled one."""
    return max((place for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def _find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Return the width and position of the widest early row with a `wanted` heading, or zeros."""
    candidates = (
        (_width(row), index)
        for index, row in enumerate(rows[:_MAX_HEADER_ROW])
        if any(heading_key(cell) in wanted for cell in row)
    )
    return max(candidates, key=lambda candidate: candidate[0], default=(0, 0))


def _check_size(name: str | Path, n_rows: int, n_cells: int) -> None:
    if n_rows > _MAX_ROWS + _MAX_HEADER_ROW:
        raise InputError(f"{name} has {n_rows:,} rows, and the limit is {_MAX_ROWS:,}. Split it.")
    if n_cells > _MAX_CELLS:
        raise InputError(
            f"{name} has {n_cells:,} cells, and the limit is {_MAX_CELLS:,}. Delete the columns "
            "that you do not need."
        )


def frame_row_numbers(frame: pd.DataFrame) -> list[object]:
    """List what messages call a data frame's rows: its index, or positions if that repeats."""
    return list(frame.index if frame.index.is_unique else range(len(frame)))


def _frame_columns(frame: pd.DataFrame) -> Iterator[list[str]]:
    """Yield each column as text, its heading first. A named index, such as patient, is a column."""
    keys = {heading_key(heading_text(heading)) for heading in frame.columns}
    index = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and heading_key(heading_text(name)) not in keys
    ]
    for heading, values in [*index, *frame.items()]:
        is_date = values.dtype.kind == "M"  # pandas writes dates without a time if none has one.
        cells = values.astype(str).where(values.notna()) if is_date else values
        yield [heading_text(heading), *map(cell_text, cells.array)]


def heading_text(heading: object) -> str:
    """Write a data frame's heading as text. Levels of a MultiIndex are joined by underscores."""
    return "_".join(
        filter(None, map(cell_text, heading if isinstance(heading, tuple) else [heading]))
    )


def cell_text(value: object) -> str:
    """Write a data frame's cell as text. A missing one is blank, and 1.0 is 1."""
    if isinstance(value, str):
        return str.__str__(value)  # A member of a str Enum would give its name.
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else str(value)


def _file_rows(path: Path, wanted: Collection[str], sheet: str | None) -> Sequence[Sequence[str]]:
    try:
        if path.suffix.lower() not in WORKBOOK_SUFFIXES:
            refuse_other_file(path)
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a table. Split it.")
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _workbook_rows(path, wanted, sheet)
        return _text_rows(path, wanted)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def refuse_other_file(path: Path) -> None:
    """Say what a file is, if it is of a kind that is given in place of a table by mistake."""
    with path.open("rb") as file:
        start = file.read(64)
    if path.suffix.lower() == ".braincad" or b'{"__metadata__":{"braincad"' in start:
        raise InputError(
            f"{path} is a model, where scans are needed. Give a table or a folder of scans. To "
            f"apply the model: braincad predict {path} SCANS --out DIR"
        )
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder or table in it.")


def decoded_text(path: Path) -> str:
    """Read a text file in any of the encodings in which Excel saves a table."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    readings = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=math.inf)
    # Nearly any bytes are valid Windows-1252, so it counts only if no other reading does.
    found = min(readings, key=lambda each: each.encoding == "cp1252", default=None)
    if found is None or (found.encoding == "cp1252" and "\0" in str(found)):
        raise InputError(
            f"{path} is not a table of text in UTF-8, UTF-16 or Windows-1252. If it is a workbook, "
            "end its name with .xlsx; if it is another kind of table, save it as 'CSV UTF-8'."
        )
    return str(found)


def _text_rows(path: Path, wanted: Collection[str]) -> list[Sequence[str]]:
    """Read a text file with the delimiter that gives the widest header."""
    text = decoded_text(path).replace("\r\n", "\n").replace("\r", "\n")

    def header_width(delimiter: str) -> tuple[int, int]:
        # Without a header, the widest row gives the most useful list of columns for the error.
        head = list(islice(_parse(text[: 2**16], delimiter, strict=False), _MAX_HEADER_ROW))
        width = _find_header(head, wanted)[0]
        return width, 0 if width else max(map(_width, head), default=0)

    delimiter = max(_DELIMITERS, key=header_width)
    _check_size(path, text.count("\n"), text.count(delimiter))
    rows: list[Sequence[str]] = []
    try:
        # The garbage collector stops tracking a tuple of strings, but never a list.
        rows.extend(map(tuple, _parse(text, delimiter, strict=True)))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {len(rows) + 1}, has a stray or unclosed quotation mark, or a huge cell "
            f"({error}). Correct it, or save the table again from a spreadsheet."
        ) from error
    return rows


def _parse(text: str, delimiter: str, *, strict: bool) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _workbook_rows(path: Path, wanted: Collection[str], sheet: str | None) -> list[list[str]]:
    """Read the sheet that is named, or else the only one with a `wanted` heading."""
    sheets = _read_sheets(path, sheet)
    if sheet is not None:
        names = [name for name in sheets if name.casefold() == sheet.casefold()]
    else:
        names = [name for name, rows in sheets.items() if _find_header(rows, wanted)[0]]
        names = names or [name for name, rows in sheets.items() if rows]
    if len(names) != 1:
        what = "no such sheet" if sheet is not None else "no single sheet of scans"
        raise InputError(
            f"{path} has {what}. Its sheets are {listing(sheets, 30)}. Pick one with --sheet."
        )
    return sheets[names[0]]


def _read_sheets(path: Path, only: str | None) -> dict[str, list[list[str]]]:
    """Read the rows of every worksheet. Given `only`, the other sheets are left empty."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    merged = path.suffix.lower() != ".ods"  # Calamine reports no merged cells in that format.

    def read_sheet(name: str) -> list[list[str]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=merged)
        rows = [list(map(_sheet_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        # A cell that is merged down a column, such as an id, counts in each row.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merged else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return rows

    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            return {
                name: read_sheet(name) if only is None or name.casefold() == only.casefold() else []
                for name in names
            }
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust code is not an Exception.
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Save it again as XLSX or CSV."
        ) from error


def _sheet_text(cell: object) -> str:
    """Write a cell as a spreadsheet shows it: every number is a float, shown to 15 digits."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(cell)


def _check_archive(path: Path) -> None:
    """Refuse a zipped workbook that would fill the memory once it is opened."""
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_BYTES:
            raise InputError(
                f"{path} unpacks to over 1 GiB, the limit for a table. Save it as CSV."
            )
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                with archive.open(name) as sheet:
                    _check_density(path, sheet)


def _check_density(path: Path, sheet: IO[bytes]) -> None:
    """Refuse a huge XLSX sheet that is nearly empty.

    Calamine allocates the whole rectangle around the filled cells, so that one stray cell can
    cost gigabytes. The cells are counted only if the sheet does not declare a small range.
    """
    filled, width, height, last_column = 0, 0, 0, ""
    for _, element in ElementTree.iterparse(sheet):
        tag = element.tag.rpartition("}")[2]
        if tag == "dimension" and (corner := element.get("ref", "").partition(":")[2]):
            _, column, row = _cell_position(corner)
            if column * row <= _MAX_SPARSE_CELLS:
                return
        elif tag == "c" and len(element):  # A cell that has only a format has no children.
            letters, column, row = _cell_position(element.get("r", "A1"))
            filled, height = filled + 1, max(height, row)
            width, last_column = max((width, last_column), (column, letters))
        elif tag == "row":
            element.clear()
    if width * height > max(_MAX_SPARSE_CELLS, filled / _MIN_FILLED_SHARE):
        raise InputError(
            f"{path} has a sheet that reaches column {last_column} and row {height:,}, but is "
            "nearly all empty. Delete the stray cells, or copy the table to a new workbook."
        )


def _cell_position(reference: str) -> tuple[str, int, int]:
    """Split a reference such as AB7 into its letters, its column (28) and its row (7)."""
    letters = reference.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = 26 * column + ord(letter) - ord("A") + 1
    return letters, column, int(reference[len(letters) :] or 0)
