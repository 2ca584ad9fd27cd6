"""A CSV, TSV or workbook becomes columns of trimmed text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path

from braincad.cohort.limits import MOST_BYTES, MOST_CELLS, MOST_ROWS
from braincad.cohort.numerals import decimal_marks
from braincad.errors import InputError, listing

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (".csv", ".tsv", *WORKBOOKS)

_HEADER_WITHIN = 100  # rows
_DELIMITERS = ",;\t|"
_GUARDED = ("'=", "'+", "'-", "'@", "'\t", "'\r")
_SIGNED_NUMBER = re.compile(r"[+-](\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Table:
    """Columns by heading, and the number that a spreadsheet shows beside each row."""

    name: str
    columns: Mapping[str, Sequence[str]]
    numbers: Sequence[int]
    taken_from: "Table | None" = None

    def __len__(self) -> int:
        return len(self.numbers)

    def find(self, *names: str) -> str | None:
        """The heading of the first of `names` that the table has, however it is cased or spaced."""
        return next(filter(None, map(self._headings.get, map(heading_key, names))), None)

    @cached_property
    def _headings(self) -> dict[str, str]:
        return {heading_key(heading): heading for heading in self.columns}

    @cached_property
    def decimal_marks(self) -> set[str]:
        return decimal_marks(chain.from_iterable(self.whole.columns.values()))

    @property
    def whole(self) -> "Table":
        """With the rows that were left out, which still show how numbers are spelt."""
        return self if self.taken_from is None else self.taken_from

    def require(self, name: str, remedy: str) -> str:
        if heading := self.find(name):
            return heading
        raise InputError(
            f"{self.name} has no column {name!r}. Its columns are {listing(self.columns, 30)}. "
            f"{remedy}"
        )

    def cells(self, heading: str | None) -> Sequence[str]:
        """A column, or blanks if there is none."""
        return self.columns[heading] if heading else [""] * len(self)

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]}"

    def take(self, rows: Sequence[int]) -> "Table":
        if list(rows) == list(range(len(self))):
            return self
        columns = {heading: [cells[row] for row in rows] for heading, cells in self.columns.items()}
        return Table(self.name, columns, [self.numbers[row] for row in rows], self.whole)


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_]+", "", heading).casefold()


def read_table(path: Path, keys: Sequence[str], *, remedy: str, sheet: str | None = None) -> Table:
    """The table whose header holds one of `keys`. Titles above it and empty rows are skipped."""
    wanted = {heading_key(key) for key in keys}
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a table. Split it.")
        if path.suffix.lower() in WORKBOOKS:
            rows = _workbook_rows(path, wanted, sheet)
        else:
            rows = _text_rows(path, wanted)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    width, start = _header(rows, wanted)
    if not width:
        widest = max(rows[:_HEADER_WITHIN], key=_width, default=[])
        found = listing(filter(None, map(str.strip, widest)), 30)
        if not found:
            raise InputError(f"{path} is empty. Add a header, and a row for each scan.")
        raise InputError(f"{path} has no column {keys[0]!r}. Its columns are {found}. {remedy}")
    return _columns(path, rows, start)


def _text_rows(path: Path, wanted: Collection[str]) -> list[list[str]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}, is not UTF-8 text. Save the table as 'CSV UTF-8' or as XLSX."
        ) from error
    _check_length(path, text.count("\n"))

    def header_width(delimiter: str) -> tuple[int, int]:
        head = list(islice(_split(text[: 2**16], delimiter, strict=False), _HEADER_WITHIN))
        width = _header(head, wanted)[0]
        return width, 0 if width else max(map(_width, head), default=0)

    delimiter = max(_DELIMITERS, key=header_width)
    _check_cells(path, text.count(delimiter))
    rows: list[list[str]] = []
    try:
        rows.extend(_split(text, delimiter, strict=True))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {len(rows) + 1}, has a stray or unclosed quotation mark, or a huge cell "
            f"({error}). Correct it, or save the table again from a spreadsheet."
        ) from error
    return rows


def _split(text: str, delimiter: str, *, strict: bool) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _workbook_rows(path: Path, wanted: Collection[str], sheet: str | None) -> list[list[str]]:
    from braincad.cohort.workbook import read_workbook

    sheets = read_workbook(path, sheet)
    if sheet is not None:
        names = [name for name in sheets if name.casefold() == sheet.casefold()]
    else:
        names = [name for name, rows in sheets.items() if _header(rows, wanted)[0]]
        names = names or [name for name, rows in sheets.items() if rows]
    if len(names) != 1:
        what = "no such sheet" if sheet is not None else "no single sheet of scans"
        raise InputError(
            f"{path} has {what}. Its sheets are {listing(sheets, 30)}. Pick one with --sheet."
        )
    _check_length(path, len(sheets[names[0]]))
    return sheets[names[0]]


def _check_length(path: Path, lines: int) -> None:
    if lines > MOST_ROWS + _HEADER_WITHIN:
        raise InputError(f"{path} has {lines:,} rows, and the limit is {MOST_ROWS:,}. Split it.")


def _check_cells(path: Path, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"{path} has {cells:,} cells, and the limit is {MOST_CELLS:,}. Delete the columns "
            "that you do not need."
        )


def _width(row: Sequence[str]) -> int:
    """Up to the last filled cell. Blanks before it count, as above a data frame's index."""
    return max((place for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def _header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """The width and index of the widest early row with a wanted heading; width 0 if none."""
    candidates = (
        (_width(row), index)
        for index, row in enumerate(rows[:_HEADER_WITHIN])
        if any(heading_key(cell) in wanted for cell in row)
    )
    return max(candidates, key=lambda candidate: candidate[0], default=(0, 0))


def _columns(path: Path, rows: list[list[str]], start: int) -> Table:
    header = _tidy(rows[start])
    counts = Counter(heading_key(heading) for heading in header if heading)
    if twice := [heading for heading in header if heading and counts[heading_key(heading)] > 1]:
        raise InputError(f"{path} has columns of the same name: {listing(twice)}. Rename one.")
    body, numbers = [], []
    for number, row in enumerate(islice(rows, start + 1, None), start + 2):
        if row == rows[start] or not "".join(row).strip():
            continue
        if len(row) > len(header) and _width(row) > len(header):
            raise InputError(
                f"{path}, row {number}, has {len(row)} cells under {len(header)} headings. Put "
                "quotation marks around any cell that holds the separator, such as a decimal comma."
            )
        body.append(row)
        numbers.append(number)
    if not body:
        raise InputError(f"{path} has a header but no rows. Add a row for each scan.")
    width = _width(header)
    _check_cells(path, width * len(body))
    columns = islice(zip_longest(header, *body, fillvalue=""), width)
    return Table(str(path), {name: _tidy(cells) for name, *cells in columns if name}, numbers)


def _tidy(cells: Iterable[str]) -> list[str]:
    return [(_unguard(cell) if cell.startswith(_GUARDED) else cell).strip() for cell in cells]


def _unguard(cell: str) -> str:
    """Undo the apostrophe that keeps text from running as a formula. Numbers never get one."""
    return cell if _SIGNED_NUMBER.fullmatch(cell, 1) else cell[1:]
