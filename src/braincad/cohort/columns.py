"""What the text in a table's columns means, and which cells `where` and `merge` match."""

import math
import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from braincad.cohort.cohort import CovariateKind
from braincad.cohort.tables import Table, heading_key
from braincad.errors import Finding, InputError, listing
from braincad.io.scan import Box

BOX_COLUMNS = ("x0", "y0", "x1", "y1", "z0", "z1")
# In scans.csv, these list the covariates that were declared to be of each kind.
KIND_COLUMNS: dict[CovariateKind, str] = {
    "categorical": "categorical_covariates",
    "continuous": "continuous_covariates",
}

MAX_NUMBERED_CLASSES = 10  # A label with more distinct numbers than this is an amount.

# "NA" and "None" may be somebody's id or a class, so they are blank only among numbers.
_BLANKS = {"", "n/a", "nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_BLANK_NUMBERS = _BLANKS | {"na", "none", "null", "inf", "-inf", *".-?\N{EN DASH}\N{EM DASH}"}
_INVISIBLE = re.compile(r"[\0\u00ad\u200b\u200e\u200f\ufeff]")

# A digit can match in only one place in these, or a long run of digits would take quadratic time.
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be 1234 or 1.234.
_GROUPED = re.compile(r"[-+]?\d{1,3}(?P<mark>[ ,.])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")

# Surveys and statistics programs write these for "not known".
_MISSING_CODES = {sign * (10**digits - 1) for sign in (-1, 1) for digits in range(1, 8)} - {9}
_MIN_CODE_DISTANCE = 3  # A code is at least this many times as far from 0 as any real value.
_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|mean|average|median|count|sd|std|min|max|summe|gesamt|totaa?le?)\s*:?"
)
_REMARK = re.compile(r"(?i)```|[*#\N{DAGGER}]+ |(notes?|source): ")
_DATE_HEADING = re.compile(r"(?i)date|datum|(?<![a-z])dob(?![a-z])")
_DAY_NUMBERS = range(1_000, 73_000)  # Spreadsheets count days from 1900; these reach 2099.

_CONDITION = re.compile(r"(.+?)(==|!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_INEQUALITIES = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_MAX_EXACT_INTEGER = 2**53  # Longer ids would collide as floats.


@lru_cache(1024)
def name_key(name: str) -> str:
    """Drop a name's case, spacing, invisible marks and final full stop, for comparison."""
    name = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name))
    return " ".join(name.split()).casefold().removesuffix(".")


def read_names(cells: Sequence[str]) -> list[str | None]:
    """Read cells as names, with None for blanks. Each name gets its commonest spelling."""
    counts = Counter(cells)
    keys = {cell: name_key(cell) for cell in counts}
    ranked = sorted(counts, key=lambda cell: (counts[cell], cell.isascii(), -len(cell), cell))
    commonest = {keys[cell]: cell for cell in ranked}
    names = {
        cell: None if key in _BLANKS else _tidied(commonest[key]) for cell, key in keys.items()
    }
    return [names[cell] for cell in cells]


def _tidied(name: str) -> str:
    """Give a name single spaces, and join its accents to their letters, which macOS keeps apart."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def read_labels(
    table: Table, heading: str | None, rules: Sequence[str], findings: list[Finding]
) -> list[str | None]:
    """Read a column of labels under the `rules` of ``--merge``. A missing-value code is blank."""
    labels = read_categories(NumberReader(table).plain_cells(heading))
    if rules and not any(labels):
        raise InputError(f"No scan of {table.name} has a label. Leave out --merge, or add --label.")
    labels = merge_labels(labels, rules, findings)
    codes = missing_codes(heading or "", [label or "" for label in labels], findings)
    return [None if label in codes else label for label in labels]


def missing_codes(heading: str, cells: Sequence[str], findings: list[Finding]) -> set[str]:
    """Find and report the cells, such as -9999, that are all nines and far from other values."""
    counts = Counter(cells)
    if not any(to_number(cell) in _MISSING_CODES for cell in counts if "9" in cell):
        return set()
    numbers = {cell: number for cell in counts if (number := to_number(cell)) is not None}
    others = [number for number in numbers.values() if number not in _MISSING_CODES]
    lowest, farthest = min(others, default=0), max(map(abs, others), default=math.inf)
    codes = {
        cell
        for cell, number in numbers.items()
        if number in _MISSING_CODES
        and (number < 0 <= lowest or abs(number) > _MIN_CODE_DISTANCE * farthest)
        and (number not in (-9, 99) or counts[cell] > 1)  # Once, these may be real.
    }
    if codes:
        text = (
            f"In the column {heading}, {listing(sorted(codes))} is taken as a code for a missing "
            f"value, so {sum(counts[code] for code in codes):,} cell(s) count as blank."
        )
        findings.append(Finding("warning", text))
    return codes


def without_margins(table: Table, keys: Sequence[str], findings: list[Finding]) -> Table:
    """Leave out a row of units under the header, and totals or footnotes under the last scan.

    The first of `keys` that the table has is the column that names its scans.
    """
    names = table.cells(table.find(*keys))
    start = 1 if len(table) > 1 and _is_units_row(table, names[0]) else 0
    end = len(table)
    while end > start + 1 and _is_footer(table, end - 1, names[end - 1]):
        end -= 1
    margins = [*range(start), *range(end, len(table))]
    if not margins:
        return table
    shown = (
        f"row {table.row_numbers[row]}: {listing(filter(None, _cells_of(table, row)), 4)}"
        for row in margins
    )
    text = f"Rows of {table.name} that hold units, totals or notes are skipped."
    findings.append(Finding("note", text, tuple(shown)))
    return replace(table.take(range(start, end)), original=None)


def _cells_of(table: Table, row: int) -> list[str]:
    return [cells[row] for cells in table.columns.values()]


def _is_units_row(table: Table, name: str) -> bool:
    """Tell whether the first row names no scan, and has text but no number where numbers follow."""
    first = _cells_of(table, 0)
    if re.search(r"[\d/\\]|\.\w", name) or any(to_number(cell) is not None for cell in first):
        return False
    n_units = 0
    for unit, *cells in table.columns.values():
        values = {cell: to_number(cell) for cell in set(cells)}
        is_numeric = any(each is not None for each in values.values()) and not _text_cells(values)
        n_units += is_numeric and bool(_text_cells({unit: None}) if name else unit)
    return n_units > (1 if name else 0)


def _is_footer(table: Table, row: int, name: str) -> bool:
    """Tell whether a row holds only totals, or one remark."""
    filled = list(filter(None, _cells_of(table, row)))
    if len(filled) == 1 and (not name or _REMARK.match(name)):
        return True
    words = [cell for cell in filled if not _SUMMARY.fullmatch(name_key(cell))]
    is_summary = not name or name not in words
    return is_summary and not _text_cells({c: to_number(c.replace(",", "")) for c in words})


def read_categories(cells: Sequence[str]) -> list[str | None]:
    """Read cells as names, but in a column of numbers spell each one way: 1.0 is 1, 0,50 is 0.5."""
    distinct = set(cells)
    numeric = {cell for cell in distinct if to_number(cell) is not None}
    blanks = _BLANK_NUMBERS - {"none"}  # "none" beside 1, 2 and 3 is a grade.
    if not numeric or any(name_key(cell) not in blanks for cell in distinct - numeric):
        return read_names(cells)
    spellings = {  # A whole number keeps its leading zeros.
        to_number(cell): cell if cell.isascii() and cell.isdigit() else f"{to_number(cell):.15g}"
        for cell in sorted(numeric)
    }
    categories = {cell: spellings[to_number(cell)] for cell in numeric}
    return [categories.get(cell) for cell in cells]


def to_number(cell: str) -> float | None:
    """Parse a finite number with either decimal mark, or return None."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if " " in cell and _GROUPED.fullmatch(cell):
        cell = cell.replace(" ", "")
    if _NUMBER.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
        return number
    return None


class NumberReader:
    """Reads the columns of one table that hold numbers.

    Whether 1,234 is a decimal is decided from the whole table, including rows that were left out.
    """

    def __init__(self, table: Table) -> None:
        self._table = table

    def numbers(self, heading: str) -> list[float | None]:
        """Read a column that must hold only numbers and blanks."""
        cells, values = self._table.columns[heading], self._parse(heading)
        if text := _text_cells(values):
            row = next(row for row, cell in enumerate(cells) if cell in text)
            raise InputError(
                f"{self._table.place(row)}: {heading} is {cells[row]!r}, where a number is needed. "
                "Write it without units or thousands separators, or leave it blank."
            )
        self._check_unambiguous(heading, values)
        return [values[cell] for cell in cells]

    def plain_cells(self, heading: str | None) -> Sequence[str]:
        """Give a column's cells. If they are amounts, any thousands separators are taken out."""
        cells, values = self._table.cells(heading), self._parse(heading) if heading else {}
        if not heading or _text_cells(values) or len(set(values.values())) <= MAX_NUMBERED_CLASSES:
            return cells
        pairs = zip(cells, self.numbers(heading), strict=True)
        return [cell if number == to_number(cell) else repr(number) for cell, number in pairs]

    def amounts(self, heading: str, findings: list[Finding]) -> list[float | None]:
        """Read a column of numbers in which a code such as -9999 is blank."""
        codes = missing_codes(heading, self._table.whole.columns[heading], findings)
        pairs = zip(self._table.columns[heading], self.numbers(heading), strict=True)
        return [None if cell in codes else number for cell, number in pairs]

    def covariate(
        self, heading: str, findings: list[Finding], kind: CovariateKind | None = None
    ) -> tuple[CovariateKind, Sequence[float | str | None]]:
        """Read a column as `kind`, or else as continuous if every cell is a number or blank."""
        values = self._parse(heading)
        text = _text_cells(values)
        if kind == "continuous" or not (kind or text):
            numbers = self.amounts(heading, findings)
            _note_day_numbers(heading, numbers, findings)
            return "continuous", numbers
        codes = missing_codes(heading, self._table.whole.columns[heading], findings)
        cells = ["" if cell in codes else cell for cell in self._table.columns[heading]]
        if kind:
            return kind, read_categories(cells)
        counts = Counter(cells)
        n_numbers = sum(count for cell, count in counts.items() if values.get(cell) is not None)
        if n_numbers > sum(counts[cell] for cell in text):
            message = (
                f"The column {heading} is mostly numbers, but counts as text because of other "
                "cells. Write plain numbers there, without units or thousands separators."
            )
            findings.append(Finding("warning", message, tuple(sorted(text))))
        return "categorical", read_names(cells)

    def boxes(self) -> list[Box | None]:
        """Read each row's box, rounded outwards to whole pixels."""
        table = self._table
        if not has_boxes(table):
            return [None] * len(table)
        wanted = BOX_COLUMNS if table.find("z0", "z1") else BOX_COLUMNS[:4]
        remedy = f"A box needs all of {', '.join(wanted)}."
        columns = [self.numbers(table.require(name, remedy)) for name in wanted]
        return [_box(ends, table, row) for row, ends in enumerate(zip(*columns, strict=True))]

    def _parse(self, heading: str) -> dict[str, float | None]:
        """Map each distinct cell of a column to its number, or to None."""
        cells = set(self._table.whole.columns[heading])
        marks = {cell: match["mark"] for cell in cells if (match := _GROUPED.fullmatch(cell))}
        # A cell such as 1,234.5 proves which mark sets off thousands.
        proven = {mark for cell, mark in marks.items() if not _NUMBER.fullmatch(cell)} - {" "}
        return {
            cell: to_number(cell.replace(marks[cell], "") if proven == {marks.get(cell)} else cell)
            for cell in set(self._table.columns[heading])
        }

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that, somewhere in the table, can only be decimal marks."""
        cells = set[str]().union(*self._table.whole.columns.values())
        clear = [c for c in cells if _NUMBER.fullmatch(c) and not _AMBIGUOUS.fullmatch(c)]
        return {mark for mark in ",." if any(mark in cell for cell in clear)}

    def _check_unambiguous(self, heading: str, values: Mapping[str, float | None]) -> None:
        """Refuse 1,234 or 1.234 unless the table shows that the mark is its decimal mark."""
        for mark in ",.":
            decimals = [
                cell
                for cell, number in values.items()
                if mark in cell and number is not None and number == to_number(cell)
            ]
            if not decimals or not all(map(_AMBIGUOUS.fullmatch, decimals)):
                continue
            if self._decimal_marks == {mark} or (mark == "." and "," not in self._decimal_marks):
                continue
            cell = min(decimals)
            place = self._table.place(self._table.columns[heading].index(cell))
            raise InputError(
                f"{place}: {heading} is {cell!r}, which could be thousands or a decimal. Save the "
                "table without thousands separators and with decimal points, or leave the column "
                "out with --covariates."
            )


def _note_day_numbers(
    heading: str, numbers: Sequence[float | None], findings: list[Finding]
) -> None:
    """Report a column of dates that a spreadsheet has saved as numbers of days."""
    if not _DATE_HEADING.search(heading):
        return
    days = [int(number) for number in numbers if number is not None]
    if days and all(day in _DAY_NUMBERS for day in days) and max(days) > 10_000:  # Not years.
        text = (
            f"The column {heading} holds numbers such as {days[0]}, as spreadsheets count days. "
            "They stay numbers. To have dates, format the column as dates before saving it."
        )
        findings.append(Finding("note", text))


def declared_kinds(
    table: Table, covariates: Collection[str], options: Mapping[str, Any]
) -> dict[str, CovariateKind]:
    """Find the kinds that `options` declare, or else that the table records in KIND_COLUMNS."""
    names = {heading_key(name): name for name in covariates}
    recorded: dict[str, CovariateKind] = {}
    given: dict[str, CovariateKind] = {}
    for kind, column in KIND_COLUMNS.items():
        cell = next(filter(None, table.cells(table.find(column))), "")
        recorded |= {names[key]: kind for key in map(heading_key, cell.split("|")) if key in names}
        for name in options.get(kind, ()):
            if heading_key(name) not in names:
                raise InputError(
                    f"--{kind} names {name.strip()!r}, which is no covariate of {table.name}. Its "
                    f"covariates are {listing(covariates, 30) or 'none'}."
                )
            if given.setdefault(names[heading_key(name)], kind) != kind:
                raise InputError(f"--categorical and --continuous both name {name}. Keep one.")
    return recorded | given


def _text_cells(values: Mapping[str, float | None]) -> set[str]:
    """Return the cells that are neither numbers nor blank."""
    return {
        cell
        for cell, number in values.items()
        if number is None and name_key(cell) not in _BLANK_NUMBERS
    }


def has_boxes(table: Table) -> bool:
    """Tell whether a table gives boxes. A lone column such as x1 is a covariate."""
    return sum(table.find(name) is not None for name in BOX_COLUMNS) > 1


def _box(cells: Sequence[float | None], table: Table, row: int) -> Box | None:
    """Make the box of one row, or return None if all its cells are blank."""
    ends = [cell for cell in cells if cell is not None]
    if not ends:
        return None
    if len(ends) in (4, 6) and None not in cells[:4] and min(ends) >= 0:
        x0, y0, x1, y1, *z = ends
        if x0 < x1 and y0 < y1 and (not z or z[0] < z[1]):
            depth = (math.floor(z[0]), math.ceil(z[1])) if z else ()
            return Box(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1), *depth)
    found = ", ".join("blank" if cell is None else f"{cell:g}" for cell in cells)
    raise InputError(
        f"{table.place(row)}: the box is {found}. Give x0, y0, x1, y1 from 0, each upper end "
        "above its lower one, or leave all blank."
    )


def rows_where(
    table: Table, conditions: Sequence[str], findings: list[Finding], *, blanks_differ: bool = True
) -> list[int]:
    """List the rows that meet every condition, such as Age>=60, site=CS,DU or sex!=M."""
    rows = list(range(len(table)))
    for condition in conditions:
        heading, meets = _evaluate(table, condition, findings)
        if not blanks_differ and "!=" in condition:  # An unknown value may be the one named.
            meets = [
                met and bool(cell) for met, cell in zip(meets, table.columns[heading], strict=True)
            ]
        kept = [row for row in rows if meets[row]]
        if not kept:
            values = listing(sorted({table.columns[heading][row] or "blank" for row in rows}))
            raise InputError(
                f"No row of {table.name} is left after --where {condition!r}: {heading} is "
                f"{values}. Change the condition."
            )
        text = f"The condition {condition} keeps {len(kept):,} of {len(rows):,} rows."
        findings.append(Finding("note", text))
        rows = kept
    return rows


def _evaluate(table: Table, condition: str, findings: list[Finding]) -> tuple[str, list[bool]]:
    """Return the heading that a condition names, and whether each row meets it."""
    match = _CONDITION.fullmatch(condition)
    if not match or match[3].startswith(("<", ">", "=")):
        raise InputError(
            f"--where {condition!r} is not understood. Write a column, one of = != < <= > >=, "
            "and a value, in quotes: 'Age>=60'."
        )
    heading = table.require(match[1], "Name one of them in --where.")
    sign, value = match[2], match[3].strip()
    if compare := _INEQUALITIES.get(sign):
        bound = to_number(value)
        if bound is None:
            raise InputError(
                f"--where {condition!r} compares with {value!r}, which is no number. Give one "
                "number, and repeat --where for each further condition."
            )
        numbers = NumberReader(table).amounts(heading, findings)
        return heading, [number is not None and compare(number, bound) for number in numbers]
    cells = table.columns[heading]
    matched, absent = _match_values(value, set(cells))
    if absent := list(filter(None, absent)):
        text = f"No row has the {heading} {listing(absent)}, which --where names."
        findings.append(Finding("warning", text))
    return heading, [(cell in matched) == (sign != "!=") for cell in cells]


def merge_labels(
    labels: Sequence[str | None], rules: Sequence[str], findings: list[Finding]
) -> list[str | None]:
    """Rename labels by rules such as dementia=0.5,1,2. No rule sees the result of another."""
    known = sorted(filter(None, set(labels)))
    renamed: dict[str, str] = {}
    new_names: dict[str, str] = {}  # By `name_key`, so that Ill and ill are one class.
    for rule in rules:
        name, _, old = map(str.strip, rule.partition("="))
        matched, absent = _match_values(old, known)
        if not name_key(name) or not matched:
            raise InputError(
                f"--merge {rule!r} joins no labels. Write NEW=OLD,OLD with some of "
                f"{listing(known, 30)}."
            )
        if absent:
            text = f"No scan has the label {listing(absent)}, which --merge names."
            findings.append(Finding("warning", text))
        name = new_names.setdefault(name_key(name), " ".join(name.split()))
        for label in sorted(matched):
            if renamed.setdefault(label, name) != name:
                raise InputError(
                    f"--merge puts {label} in both {renamed[label]} and {name}. Keep one."
                )
    renamed = {label: new_names.get(name_key(label), label) for label in known} | renamed
    return [label and renamed[label] for label in labels]


def _match_values(text: str, cells: Collection[str]) -> tuple[set[str], list[str]]:
    """Return the cells that a list such as 0.5,1 matches, and its values that match none.

    1 matches 1.0. It also matches 01, unless some cell is 1: the ids 506 and 0506 are different.
    """
    by_key = defaultdict(set)
    for cell in cells:
        by_key[_value_key(cell)].add(cell)
    whole = text.strip("'\"")  # A cell may itself hold a comma.
    is_one_value = any(name_key(cell) == name_key(whole) for cell in by_key[_value_key(whole)])
    values = [whole] if is_one_value else [part.strip().strip("'\"") for part in text.split(",")]
    matched = set()
    for value in values:
        equal = by_key[_value_key(value)]
        if value in equal and value.isdigit():
            equal = {cell for cell in equal if cell == value or not cell.isdigit()}
        matched |= equal
    return matched, [value for value in values if not by_key[_value_key(value)]]


def _value_key(cell: str) -> float | str:
    """Return a key that is equal for cells that mean the same, such as 1 and 1.0."""
    number = to_number(cell)
    return name_key(cell) if number is None or abs(number) >= _MAX_EXACT_INTEGER else number
