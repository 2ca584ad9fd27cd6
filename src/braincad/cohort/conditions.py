"""Keeping some of a table's rows (--where) and joining labels (--merge)."""

import operator
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from braincad.cohort.cohort import Finding
from braincad.cohort.columns import name_key, numbers
from braincad.cohort.numerals import to_number
from braincad.cohort.table import Table
from braincad.errors import InputError, listing

_CONDITION = re.compile(r"(.+?)(==|!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def rows_where(table: Table, conditions: Sequence[str], findings: list[Finding]) -> list[int]:
    """The rows that meet every condition, such as Age>=60, site=CS,DU or sex!=M."""
    rows = list(range(len(table)))
    for condition in conditions:
        heading, meets = _evaluate(table, condition, findings)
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
    match = _CONDITION.fullmatch(condition)
    if not match or match[3].startswith(("<", ">", "=")):
        raise InputError(
            f"--where {condition!r} is not understood. Write a column, one of = != < <= > >=, "
            "and a value, in quotes: 'Age>=60'."
        )
    heading = table.require(match[1], "Name one of them in --where.")
    sign, value = match[2], match[3].strip()
    if sign in _ORDERS:
        bound = to_number(value)
        if bound is None:
            raise InputError(
                f"--where {condition!r} compares with {value!r}, which is no number. Give one "
                "number, and repeat --where for each further condition."
            )
        return heading, [n is not None and _ORDERS[sign](n, bound) for n in numbers(table, heading)]
    cells = table.columns[heading]
    wanted, absent = _named(value, set(cells))
    if absent := list(filter(None, absent)):
        text = f"No row has the {heading} {listing(absent)}, which --where names."
        findings.append(Finding("warning", text))
    return heading, [(cell in wanted) == (sign != "!=") for cell in cells]


def _named(text: str, cells: Collection[str]) -> tuple[set[str], list[str]]:
    """The cells that a list such as 0.5,1 names, and the values in it that name none.

    1 names 1.0, and also 01 unless some cell is 1: the ids 506 and 0506 are two.
    """
    alike = defaultdict(set)
    for cell in cells:
        alike[_meaning(cell)].add(cell)
    whole = text.strip("'\"")  # a cell may itself hold a comma
    is_one = any(name_key(cell) == name_key(whole) for cell in alike[_meaning(whole)])
    values = [whole] if is_one else [value.strip().strip("'\"") for value in text.split(",")]
    named = set()
    for value in values:
        same = alike[_meaning(value)]
        exact = value in same and value.isdigit()
        named |= {cell for cell in same if cell == value or not (exact and cell.isdigit())}
    return named, [value for value in values if not alike[_meaning(value)]]


def _meaning(cell: str) -> float | str:
    """Equal for cells that mean the same, such as 1 and 1.0, or Glioma and glioma."""
    number = to_number(cell)
    return name_key(cell) if number is None or abs(number) >= 2**53 else number


def merge_labels(
    labels: Sequence[str | None], merges: Sequence[str], findings: list[Finding]
) -> list[str | None]:
    """Apply rules such as dementia=0.5,1,2, all at once."""
    known = sorted(filter(None, set(labels)))
    renamed: dict[str, str] = {}
    spelt: dict[str, str] = {}  # new names that differ only by case are one
    for merge in merges:
        name, _, old = map(str.strip, merge.partition("="))
        named, absent = _named(old, known)
        if not name_key(name) or not named:
            raise InputError(
                f"--merge {merge!r} joins no labels. Write NEW=OLD,OLD with some of "
                f"{listing(known, 30)}."
            )
        if absent:
            text = f"No scan has the label {listing(absent)}, which --merge names."
            findings.append(Finding("warning", text))
        name = spelt.setdefault(name_key(name), " ".join(name.split()))
        for label in sorted(named):
            if renamed.setdefault(label, name) != name:
                raise InputError(
                    f"--merge puts {label} in both {renamed[label]} and {name}. Keep one."
                )
    renamed = {label: spelt.get(name_key(label), label) for label in known} | renamed
    return [label and renamed[label] for label in labels]
