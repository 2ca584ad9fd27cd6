"""What the text of a table's columns means: names, numbers, boxes and covariates."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from braincad.cohort.cohort import Finding
from braincad.cohort.numerals import UNCLEAR, to_number, without_separators
from braincad.cohort.table import Table
from braincad.errors import InputError

BOX_COLUMNS = ("x0", "y0", "x1", "y1", "z0", "z1")

# "NA" and "None" may be somebody's id or a class, so they are blank only among numbers.
_BLANKS = {"", "n/a", "nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_BLANK_NUMBERS = _BLANKS | {"na", "none", "null", "inf", "-inf", *".-?\N{EN DASH}\N{EM DASH}"}
_INVISIBLE = re.compile(r"[\0\u00ad\u200b\u200e\u200f\ufeff]")


@lru_cache(1024)
def name_key(name: str) -> str:
    """What stays of a name without its case, spacing, invisible marks and final full stop."""
    name = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name))
    return " ".join(name.split()).casefold().removesuffix(".")


def names(cells: Sequence[str]) -> list[str | None]:
    """Cells as names, with None for blanks. Of spellings that differ by case, the commonest."""
    counts = Counter(cells)
    keys = {cell: name_key(cell) for cell in counts}
    ranked = sorted(counts, key=lambda cell: (counts[cell], cell.isascii(), -len(cell), cell))
    usual = {keys[cell]: cell for cell in ranked}
    spelt = {
        cell: None if key in _BLANKS else " ".join(usual[key].split()) for cell, key in keys.items()
    }
    return [spelt[cell] for cell in cells]


def categories(cells: Sequence[str]) -> list[str | None]:
    """As `names`, but among numbers each has one spelling: 0,50 is 0.5, and 1.0 is 1."""
    distinct = set(cells)
    numeric = {cell for cell in distinct if to_number(cell) is not None}
    if not numeric or any(
        name_key(cell) not in _BLANK_NUMBERS - {"none"} for cell in distinct - numeric
    ):
        return names(cells)
    usual = {to_number(cell): _plain_number(cell) for cell in sorted(numeric)}
    chosen = {cell: usual[to_number(cell)] for cell in numeric}
    return [chosen.get(cell) for cell in cells]


def _plain_number(cell: str) -> str:
    return cell if cell.isascii() and cell.isdigit() else f"{to_number(cell):.15g}"


def numbers(table: Table, heading: str) -> list[float | None]:
    """A column that must hold numbers or blanks."""
    cells = table.columns[heading]
    values = _values(table, heading)
    if words := _words(values):
        row = next(row for row, cell in enumerate(cells) if cell in words)
        raise InputError(
            f"{table.place(row)}: {heading} is {cells[row]!r}, where a number is needed. Write "
            "it without units or thousands separators, or leave it blank."
        )
    _check_separators(table, heading, values)
    return [values[cell] for cell in cells]


def _values(table: Table, heading: str) -> dict[str, float | None]:
    plain = without_separators(set(table.whole.columns[heading]))
    return {cell: to_number(plain[cell]) for cell in set(table.columns[heading])}


def _words(values: Mapping[str, float | None]) -> set[str]:
    """The cells that are neither numbers nor blank."""
    return {
        cell
        for cell, number in values.items()
        if number is None and name_key(cell) not in _BLANK_NUMBERS
    }


def _check_separators(table: Table, heading: str, values: Mapping[str, float | None]) -> None:
    """Refuse 1,234 or 1.234 where the table does not show that the mark is its decimal one."""
    cells = table.columns[heading]
    for mark in ",.":
        marked = [c for c, n in values.items() if mark in c and n is not None and n == to_number(c)]
        if not marked or not all(map(UNCLEAR.fullmatch, marked)):
            continue
        decimal = table.decimal_marks
        if decimal == {mark} or (mark == "." and "," not in decimal):
            continue
        raise InputError(
            f"{table.place(cells.index(min(marked)))}: {heading} is {min(marked)!r}, which could "
            "be thousands or a decimal. Save the table without thousands separators and with "
            "decimal points, or leave the column out with --covariates."
        )


def covariate(table: Table, heading: str, findings: list[Finding]) -> Sequence[float | str | None]:
    """A column as all numbers if it can be, and else as all text."""
    cells = table.columns[heading]
    counts = Counter(cells)
    values = _values(table, heading)
    if not (words := _words(values)):
        return numbers(table, heading)
    numeric = sum(count for cell, count in counts.items() if values[cell] is not None)
    if numeric > sum(counts[word] for word in words):
        text = (
            f"The column {heading} is mostly numbers, but counts as text because of other "
            "cells. Write plain numbers there, without units or thousands separators."
        )
        findings.append(Finding("warning", text, tuple(sorted(words))))
    return names(cells)


def boxes(table: Table) -> list[tuple[int, ...] | None]:
    """Each row's box, rounded outwards to whole pixels."""
    wanted = BOX_COLUMNS if table.find("z0", "z1") else BOX_COLUMNS[:4]
    if sum(bool(table.find(name)) for name in wanted) < 2:  # a lone x1 is somebody's covariate
        return [None] * len(table)
    remedy = f"A box needs all of {', '.join(wanted)}."
    columns = [numbers(table, table.require(name, remedy)) for name in wanted]
    return [_box(ends, table, row) for row, ends in enumerate(zip(*columns, strict=True))]


def _box(cells: Sequence[float | None], table: Table, row: int) -> tuple[int, ...] | None:
    ends = [cell for cell in cells if cell is not None]
    if not ends:
        return None
    if len(ends) in (4, 6) and None not in cells[:4] and min(ends) >= 0:
        x0, y0, x1, y1, *z = ends
        if x0 < x1 and y0 < y1 and (not z or z[0] < z[1]):
            depth = (math.floor(z[0]), math.ceil(z[1])) if z else ()
            return (math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1), *depth)
    found = ", ".join("blank" if cell is None else f"{cell:g}" for cell in cells)
    raise InputError(
        f"{table.place(row)}: the box is {found}. Give x0, y0, x1, y1 from 0, each upper end "
        "above its lower one, or leave all blank."
    )
