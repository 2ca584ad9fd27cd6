"""Joining a sheet of ids to the scans of a folder, on whole names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.found import Found
from braincad.cohort.table import Table, heading_key
from braincad.errors import InputError, listing
from braincad.io.formats import split_name

Key = tuple[str, ...]


def join_sheet(
    table: Table, heading: str, scans: Sequence[Found], findings: list[Finding]
) -> dict[int, list[Found]]:
    """The scans of each row that has some. Scans that no row names become a finding."""
    ids = _ids(table, heading)
    rows = _rows_by_id(table, heading, ids)
    if not rows:
        raise InputError(f"{table.name}: {heading} is blank in every row. Pick another with --id.")
    matches = _heed_headers(scans, _match(scans, rows.keys()), rows.keys(), heading)
    joined = defaultdict(list)
    for scan, key in zip(scans, matches, strict=True):
        if key:
            joined[rows[key]].append(scan)
    strays = [scan for scan, key in zip(scans, matches, strict=True) if not key]
    _check_zeros(table, heading, {key: rows[key] for key in rows.keys() - set(matches)}, strays)
    if not joined:
        raise InputError(
            f"No {heading} of {table.name} names a scan. The ids are like "
            f"{listing(table.columns[heading], 3)}, and the scans like "
            f"{listing((scan.image for scan in scans), 3)}. Pick the column of ids with --id."
        )
    if strays:
        text = f"Scans left out because no {heading} in the sheet names them: {len(strays):,}."
        findings.append(Finding("warning", text, tuple(scan.image for scan in strays)))
    repeats = {row: rows[key] for row, key in enumerate(ids) if key}
    return {**{row: [] for row, first in repeats.items() if first in joined}, **joined}


def _ids(table: Table, heading: str) -> list[Key]:
    cells = (re.sub(r"^(\d+)\.0$", r"\1", cell) for cell in table.columns[heading])
    return [naming.words(split_name(cell)[0]) for cell in cells]


def _rows_by_id(table: Table, heading: str, ids: Sequence[Key]) -> dict[Key, int]:
    rows: dict[Key, int] = {}
    for row, key in enumerate(ids):
        first = rows.setdefault(key, row) if key else row
        if first != row and any(cells[first] != cells[row] for cells in table.columns.values()):
            raise InputError(
                f"{table.place(row)}: the {heading} {table.columns[heading][row]} is also in row "
                f"{table.numbers[first]}, with other values. Keep one row for each id, or pick a "
                "column that names each scan with --id."
            )
    return rows


def _names(scan: Found, depth: int) -> list[str]:
    """Where a scan's id may stand, outermost first. All scans have as many such places."""
    folders = [*scan.folders, *[""] * (depth - len(scan.folders))]
    stem = split_name(scan.source.files[0].name)[0] if scan.name or scan.contrasts else ""
    return [*folders, scan.patient or "", stem]


def _candidates(name: str, lengths: Collection[int]) -> Iterator[Key]:
    """The runs of so many whole words in a name, longest first.

    A bare number counts only at the start, since later it is likelier a slice or a date.
    """
    words = naming.words(name)
    for length in sorted(lengths, reverse=True):
        for start in range(len(words) - length + 1):
            run = words[start : start + length]
            if start == 0 or not run[0].isdigit() or (start == 1 and naming.person_in(name)):
                yield run


def _match(scans: Sequence[Found], ids: Collection[Key]) -> list[Key | None]:
    """Each scan's id, taken from the same place in all of them.

    A place further in wins only if it tells more ids apart and each stays within one outer id.
    So visits within patients win, and the slice 3/1.png never goes to patient 1.
    """
    depth, lengths = max(len(scan.folders) for scan in scans), set(map(len, ids))
    places = list(zip(*(_names(scan, depth) for scan in scans), strict=True))
    found = {
        name: next((run for run in _candidates(name, lengths) if run in ids), None)
        for name in {name for place in places for name in place}
    }
    options = [[found[name] for name in place] for place in places]
    best: list[Key | None] = [None] * len(scans)
    for option in options:
        pairs = {(inner, outer) for inner, outer in zip(option, best, strict=True) if inner}
        inner_ids = {inner for inner, _ in pairs}
        nested = len({i for i, outer in pairs if outer}) == sum(bool(outer) for _, outer in pairs)
        if nested and len(inner_ids) > len(set(best) - {None}):
            best = option
    # Trees are not always equally deep, and an id that is no bare number is safe in any place.
    taken = set(best)
    for index in (index for index, key in enumerate(best) if not key):
        keys = (option[index] for option in reversed(options))
        best[index] = next((k for k in keys if k and k not in taken and not k[0].isdigit()), None)
    return best


def _heed_headers(
    scans: Sequence[Found], matches: list[Key | None], ids: Collection[Key], heading: str
) -> list[Key | None]:
    """Where a header names another row than the folder does, only the column's name can decide."""
    headers = [naming.words(scan.patient or "") for scan in scans]
    for scan, header, match in zip(scans, headers, matches, strict=True):
        if match and header in ids and match[: len(header)] != header:
            if heading_key(heading) == "patientid":
                return [header if header in ids else None for header in headers]
            raise InputError(
                f"{scan.image} has the patient id {scan.patient} in its header, but its path names "
                f"another {heading} of the sheet. Call the column PatientID to go by the headers, "
                "or list the folders in a column called image."
            )
    return matches


def _check_zeros(
    table: Table, heading: str, unmatched: dict[Key, int], strays: list[Found]
) -> None:
    """Refuse ids that match only without their leading zeros: 506 may or may not be 0506."""

    def bare(key: Key) -> Key:
        return tuple(re.sub(r"(?<!\d)0+(?=\d)", "", word) for word in key)

    rows = {bare(key): row for key, row in unmatched.items()}
    lengths = set(map(len, rows))
    for scan in strays if rows else ():
        for name in _names(scan, 0):
            for run in _candidates(name, lengths):
                if bare(run) in rows and run not in unmatched:
                    row = rows[bare(run)]
                    raise InputError(
                        f"{table.place(row)}: the {heading} is {table.columns[heading][row]}, but "
                        f"the scans have {name}. Spreadsheets drop leading zeros: format the "
                        "column as text, and spell the ids as the scans do."
                    )
