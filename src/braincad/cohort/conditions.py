"""Keeping some of a table's rows (--where) and joining labels (--merge)."""

import operator
import re
from collections.abc import Sequence

from braincad.cohort.cohort import Finding
from braincad.cohort.columns import numbers, to_number, value_key
from braincad.cohort.table import Table
from braincad.errors import InputError, listing

_CONDITION = re.compile(r"(.+?)(==|!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def rows_where(table: Table, conditions: Sequence[str], findings: list[Finding]) -> list[int]:
    """The rows that meet every condition, such as Age>=60, site=CS,DU or sex!=M."""
    rows = list(range(len(table)))
    for condition in conditions:
        heading, meets = _evaluate(table, condition)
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


def _evaluate(table: Table, condition: str) -> tuple[str, list[bool]]:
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
    wanted = {value_key(each) for each in _values(value)}
    cells = table.columns[heading]
    meets = {cell: (value_key(cell) in wanted) == (sign != "!=") for cell in set(cells)}
    return heading, [meets[cell] for cell in cells]


def _values(text: str) -> list[str]:
    return [value.strip().strip("'\"") for value in text.split(",")]


def merge_labels(
    labels: Sequence[str | None], merges: Sequence[str], findings: list[Finding]
) -> list[str | None]:
    """Apply rules such as dementia=0.5,1,2, all at once."""
    known = {value_key(label): label for label in set(labels) if label is not None}
    renamed: dict[str | None, str] = {}
    for merge in merges:
        name, _, old = map(str.strip, merge.partition("="))
        absent = [value for value in _values(old) if value_key(value) not in known]
        if not name or len(absent) == len(_values(old)):
            raise InputError(
                f"--merge {merge!r} joins no labels. Write NEW=OLD,OLD with some of "
                f"{listing(sorted(known.values()), 30)}."
            )
        if absent:
            text = f"No scan has the label {listing(absent)}, which --merge names."
            findings.append(Finding("warning", text))
        for label in (known[value_key(value)] for value in _values(old) if value not in absent):
            if renamed.setdefault(label, name) != name:
                raise InputError(
                    f"--merge puts {label} in both {renamed[label]} and {name}. Keep one."
                )
    return [renamed.get(label, label) for label in labels]
