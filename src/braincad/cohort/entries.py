"""Rows of a table become entries of a cohort, and back."""

from collections.abc import Sequence
from pathlib import Path

from braincad.cohort import columns
from braincad.cohort.cells import CellReader, spell
from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.naming import SPLITS
from braincad.cohort.rosters import Roster
from braincad.cohort.table import Table, heading_key
from braincad.errors import InputError
from braincad.io.scan import Box
from braincad.io.source import MaskSource

SERIES_COLUMN = "series_pattern"

_ROLES = ("image", "label", "patient", "patient_source", "fold", "split", "mask", SERIES_COLUMN)
_RESERVED = {heading_key(name) for name in (*_ROLES, *columns.BOX_COLUMNS)}
_PREFIX = "covariate:"  # before a covariate whose name has another meaning


def make_entries(
    roster: Roster, covariates: Sequence[str] | None, findings: list[Finding]
) -> tuple[list[Entry], dict[str, Sequence[float | str | None]]]:
    """One entry for each scan, with what the other columns of its row say."""
    table, reader = roster.table.take(roster.rows), CellReader(roster.folder, findings)
    folds = columns.categories(table.cells(table.find("fold")))
    splits = [cell.casefold() for cell in table.cells(table.find("split"))]
    is_split = set(splits) <= {"", *SPLITS}
    masks, boxes, estimated = _masks(table, reader), columns.boxes(table), _estimated(table)
    roles = [name for name in _ROLES if name != "label" and (is_split or name != "split")]
    if sum(bool(table.find(name)) for name in columns.BOX_COLUMNS) > 1:
        roles += columns.BOX_COLUMNS
    headings = _covariate_headings(table, {*roster.used, *map(table.find, roles)}, covariates)
    named = {heading.removeprefix(_PREFIX).strip() or heading: heading for heading in headings}
    if hidden := set(headings) - set(named.values()):
        raise InputError(f"{table.name} has two covariates called {min(hidden)}. Rename one.")
    values = {name: columns.covariate(table, heading, findings) for name, heading in named.items()}
    entries = [
        Entry(
            scan.image,
            scan.source,
            roster.labels[row],
            roster.patients[row],
            estimated[row] and roster.patients[row] is not None,
            folds[row],
            SPLITS.get(splits[row]) if is_split else None,
            masks[row] or scan.mask,
            Box.of(boxes[row]) if boxes[row] else None,
        )
        for row, scan in enumerate(roster.scans)
    ]
    return entries, values


def _covariate_headings(
    table: Table, roles: set[str | None], wanted: Sequence[str] | None
) -> list[str]:
    if wanted is None:
        return [heading for heading in table.columns if heading not in roles]
    remedy = "Name some of them in --covariates."
    return [table.find(_PREFIX + name) or table.require(name, remedy) for name in wanted]


def _estimated(table: Table) -> list[bool]:
    cells = [cell.casefold() for cell in table.cells(table.find("patient_source"))]
    if unknown := set(cells) - {"", "given", "estimated"}:
        raise InputError(
            f"{table.place(cells.index(min(unknown)))}: patient_source is {min(unknown)!r}. "
            "Write given or estimated."
        )
    return [cell == "estimated" for cell in cells]


def _masks(table: Table, reader: CellReader) -> list[MaskSource | None]:
    if not (heading := table.find("mask")):
        return [None] * len(table)
    cells = table.columns[heading]
    masks = reader.read_column(table, cells, reader.mask, blank=("", "na", "n/a", "nan", "none"))
    for row in range(1, len(table)):
        if masks[row] and table.numbers[row] == table.numbers[row - 1]:
            raise InputError(
                f"{table.place(row)} names several scans and one mask, {cells[row]}. Give each "
                "scan a row of its own."
            )
    return masks


def cohort_rows(cohort: Cohort, folder: Path) -> list[dict[str, str]]:
    """The rows of a table that, lying in `folder`, loads as `cohort`. All have the same columns."""
    folder = folder.resolve()
    rows = [_row(entry, folder, cohort.schema.series) for entry in cohort.entries]
    for name, values in cohort.covariates.items():
        for row, value in zip(rows, values, strict=True):
            row[_PREFIX + name if heading_key(name) in _RESERVED else name] = _text(value)
    filled = {name for row in rows for name, cell in row.items() if cell}
    unused = {"fold", "split", "mask", SERIES_COLUMN, *columns.BOX_COLUMNS} - filled
    return [{name: cell for name, cell in row.items() if name not in unused} for row in rows]


def _row(entry: Entry, folder: Path, series: str | None) -> dict[str, str]:
    box = [*map(str, entry.box.numbers if entry.box else ()), *[""] * 6]
    return {
        "image": spell(entry.source, folder),
        "label": entry.label or "",
        "patient": entry.patient or "",
        "patient_source": "estimated" if entry.estimated else "given" if entry.patient else "",
        "fold": entry.fold or "",
        "split": entry.split or "",
        "mask": spell(entry.mask, folder) if entry.mask else "",
        **dict(zip(columns.BOX_COLUMNS, box, strict=False)),
        SERIES_COLUMN: series or "",
    }


def _text(value: float | str | None) -> str:
    if value is None or value != value:
        return ""
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
