"""The table `outlined.csv`, which both the viewer and the user edit.

Each cell is merged three ways. It is rewritten only if the cohort now gives another value than it
last gave, so that the user's edits hold and corrections to the cohort still arrive. The file is
kept as a grid of text, with its own separator, titles and notes.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from braincad.cohort.columns import to_number
from braincad.cohort.tables import decoded_text, heading_key
from braincad.errors import Finding, InputError
from braincad.runtime.output import write_file, writing_to

Cells = Mapping[str, str]

_SEPARATORS = ",;\t"
_DECIMAL = re.compile(r"-?\d+([.,])\d+(?:[eE][-+]?\d+)?")
_NEVER_NUMBERS = ("image", "mask", "patient")
_key = lru_cache(1024)(heading_key)


class Change(NamedTuple):
    """A scan's row as the cohort last gave it, which is empty if it never did, and as it is now."""

    old: Cells
    new: Cells


class OutlinedTable:
    """The table as it is on disk now, or an empty one. An unreadable one raises an InputError."""

    def __init__(self, path: Path) -> None:
        self.path, self._separator, self._encoding = path, ",", "utf-8"
        self._grid: list[list[str]] = [["image"]]
        self._renamed: dict[str, int] = {}  # The columns that the user gave other headings.
        self._is_new = not (path.exists() and path.stat().st_size)
        if not self._is_new:
            self._read()
        self._header = next(filter(_is_header, self._grid))
        self._original = self._text()

    @property
    def masks(self) -> dict[str, str]:
        """The cell `mask` of each row, by its cell `image`."""
        return {image: _as_path(self._cell(row, "mask")) for image, row in self._rows().items()}

    def merge(self, changes: Sequence[Change]) -> Iterator[Finding]:
        """Apply `changes`, and name the cells on which the cohort and the user disagree."""
        if self._is_new:
            changes = [Change({}, new) for _, new in changes]
        self._find_renamed(changes)
        added, mark = self._add_columns(changes), self._decimal_mark()
        kept, replaced = [], []
        for row, (old, new) in self._rows_for(changes):
            row += [""] * (len(self._header) - len(row))
            for heading, value in new.items():
                if (column := self._column(heading)) is None:
                    continue
                cell, last = row[column].strip(), None if heading in added else old.get(heading)
                if cell and not (_same(cell, value) or _same(cell, last)):  # The user's own.
                    if value and last is None and heading not in ("image", "mask"):
                        kept.append(f"{new['image']}: {heading} is {cell}, not {value}")
                    if value == last or (last is None and heading != "mask"):
                        continue
                    if heading not in ("image", "mask"):
                        replaced.append(f"{new['image']}: {heading} was {cell}, and is {value}")
                elif not cell and value == last:  # The user cleared it.
                    continue
                is_decimal = heading not in _NEVER_NUMBERS and _DECIMAL.fullmatch(value)
                row[column] = value.replace(".", mark) if is_decimal else value
        if kept:
            text = f"{self.path.name} disagrees with --scans, and keeps its own cells."
            yield Finding("warning", text, tuple(kept))
        if replaced:
            text = f"Changes in --scans replace cells that were edited in {self.path.name}."
            yield Finding("warning", text, tuple(replaced))

    def write(self) -> None:
        """Write the table, if it has changed."""
        if (text := self._text()) != self._original:
            with writing_to(self.path):
                write_file(self.path, text.encode(self._encoding))

    def _read(self) -> None:
        try:
            text, start = decoded_text(self.path), self.path.read_bytes()[:3]
            grids = {
                separator: list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
                for separator in _SEPARATORS
            }
        except (OSError, csv.Error) as error:
            raise InputError(f"{self.path} cannot be read: {error}. Correct it.") from error
        found = [separator for separator, grid in grids.items() if any(map(_is_header, grid))]
        if not found:
            raise InputError(
                f"{self.path} has no column 'image'. Restore that heading, or delete the file to "
                "have it made anew."
            )
        self._separator, self._grid = found[0], grids[found[0]]
        # A spreadsheet saved it, and needs the mark to take it for UTF-8.
        if start == codecs.BOM_UTF8 or self._separator != ",":
            self._encoding = "utf-8-sig"

    def _text(self) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator, lineterminator="\n").writerows(self._grid)
        return text.getvalue()

    def _column(self, heading: str) -> int | None:
        keys, key = list(map(_key, self._header)), _key(heading)
        return keys.index(key) if key in keys else self._renamed.get(heading)

    def _cell(self, row: Sequence[str], heading: str) -> str:
        column = self._column(heading)
        return row[column].strip() if column is not None and column < len(row) else ""

    def _rows(self) -> dict[str, list[str]]:
        """The rows below the header, by their image."""
        body = self._grid[self._grid.index(self._header) + 1 :]
        return {_as_path(image): row for row in body if (image := self._cell(row, "image"))}

    def _rows_for(self, changes: Sequence[Change]) -> Iterator[tuple[list[str], Change]]:
        """Find or add each scan's row. A deleted row returns only with a new mask."""
        rows = self._rows()
        # Old names are looked up first, since another scan may now bear one.
        found = [rows.pop(old.get("image", ""), None) for old, _ in changes]
        for row, (old, new) in zip(found, changes, strict=True):
            if row := row or rows.pop(new["image"], None):
                yield row, Change(old, new)
            elif Path(new["mask"]).name != Path(old.get("mask", "")).name:
                self._grid.append([])
                yield self._grid[-1], Change({}, new)

    def _find_renamed(self, changes: Sequence[Change]) -> None:
        """Recognise a column under a new heading by the values that it still has in most rows."""
        rows = self._rows()
        pairs = [(old, rows[old["image"]]) for old, _ in changes if old.get("image") in rows]
        headings = dict.fromkeys(heading for old, _ in pairs for heading in old)
        unknown = set(range(len(self._header))).difference(map(self._column, headings))
        for heading in [each for each in headings if self._column(each) is None]:
            filled = [(old[heading], row) for old, row in pairs if old.get(heading)]
            for column in sorted(unknown.difference(self._renamed.values())):
                equal = [_same(row[column], old) for old, row in filled if column < len(row)]
                if sum(equal) > len(filled) / 2:
                    self._renamed.setdefault(heading, column)

    def _add_columns(self, changes: Sequence[Change]) -> list[str]:
        """Add and list the missing columns. A deleted one returns only with a changed value."""
        headings = dict.fromkeys(heading for _, new in changes for heading in new)
        added = []
        for heading in (each for each in headings if self._column(each) is None):
            pairs = [(old[heading], new.get(heading)) for old, new in changes if heading in old]
            if heading == "mask" or not pairs or any(old != new for old, new in pairs):
                added.append(heading)
        if added:  # Notes in a column without a heading stay as they are.
            self._header += [""] * (max(map(len, self._grid)) - len(self._header)) + added
        return added

    def _decimal_mark(self) -> str:
        """Find the table's decimal mark. Where semicolons separate, it is usually a comma."""
        matches = (_DECIMAL.fullmatch(cell.strip()) for row in self._grid for cell in row)
        marks = {match[1] for match in matches if match}
        return marks.pop() if len(marks) == 1 else "," if self._separator == ";" else "."


def _is_header(row: Sequence[str]) -> bool:
    return "image" in map(heading_key, row)


def _as_path(cell: str) -> str:
    return cell.replace("\\", "/")


def _same(cell: str, value: str | None) -> bool:
    """Tell whether a cell is `value`, perhaps as a spreadsheet rewrites 0.50 or the id 007."""
    if value is None:
        return False
    return cell == value or (to_number(cell) is not None and to_number(cell) == to_number(value))
