"""Numbers as tables spell them, with either decimal mark and with thousands set off."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

# Each digit has one place in these patterns, or a long run of digits would take quadratic time.
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand times 1.234
_GROUPED = re.compile(r"[-+]?\d{1,3}(?P<mark>[ ,.])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")


def to_number(cell: str) -> float | None:
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if " " in cell and _GROUPED.fullmatch(cell):
        cell = cell.replace(" ", "")
    if NUMBER.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
        return number
    return None


def without_separators(cells: Collection[str]) -> dict[str, str]:
    """Each cell without thousands separators, if one such as 1,234.5 shows which mark they are."""
    marks = {cell: match["mark"] for cell in cells if (match := _GROUPED.fullmatch(cell))}
    shown = {mark for cell, mark in marks.items() if not NUMBER.fullmatch(cell)} - {" "}
    return {
        cell: cell.replace(marks[cell], "") if shown == {marks.get(cell)} else cell
        for cell in cells
    }


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that can only be decimal ones somewhere among `cells`."""
    plain = [cell for cell in set(cells) if NUMBER.fullmatch(cell) and not UNCLEAR.fullmatch(cell)]
    return {mark for mark in ",." if any(mark in cell for cell in plain)}
