"""Joining a sheet of ids to the scans of a folder, on whole words of their names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Row
from braincad.cohort.tables import Table, heading_key
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import split_name

Id = tuple[str, ...]  # an id's runs of letters and digits, in lower case


def join_sheet(
    table: Table, heading: str, scans: Sequence[Row], findings: list[Finding]
) -> dict[int, list[Row]]:
    """Map each line of the sheet whose id names some scans to those scans.

    A line that repeats an earlier one maps to none. Scans that no line names become a finding.
    """
    ids = [_parse_id(cell) for cell in table.columns[heading]]
    lines = _first_lines(table, heading, ids)
    matches = _reconcile_headers(scans, _match(scans, lines), lines, heading)
    joined, strays = defaultdict(list), []
    for scan, match in zip(scans, matches, strict=True):
        if match:
            joined[lines[match]].append(scan)
        else:
            strays.append(scan)
    unmatched = {each: line for each, line in lines.items() if line not in joined}
    _check_leading_zeros(table, heading, unmatched, strays)
    if not joined:
        raise InputError(
            f"No {heading} of {table.name} names a scan. The ids are like "
            f"{listing(table.columns[heading], 3)}, and the scans like "
            f"{listing((scan.image for scan in scans), 3)}. Pick the column of ids with --id."
        )
    if strays:
        text = f"Scans left out because no {heading} in the sheet names them: {len(strays):,}."
        findings.append(Finding("warning", text, tuple(scan.image for scan in strays)))
    return {
        line: joined.get(line, []) for line, each in enumerate(ids) if lines.get(each) in joined
    }


def _parse_id(cell: str) -> Id:
    """Split an id into tokens, without a file's suffix or the .0 of a whole number."""
    return naming.tokens(split_name(re.sub(r"^(\d+)\.0$", r"\1", cell))[0])


def _first_lines(table: Table, heading: str, ids: Sequence[Id]) -> dict[Id, int]:
    """Find the first line of each id, and refuse an id whose lines differ."""
    lines: dict[Id, int] = {}
    for line, each in enumerate(ids):
        first = lines.setdefault(each, line) if each else line
        if first != line and any(cells[first] != cells[line] for cells in table.columns.values()):
            raise InputError(
                f"{table.place(line)}: the {heading} {table.columns[heading][line]} is also in row "
                f"{table.row_numbers[first]}, with other values. Keep one row for each id, or pick "
                "a column that names each scan with --id."
            )
    if not lines:
        raise InputError(f"{table.name}: {heading} is blank in every row. Pick another with --id.")
    return lines


def _names(scan: Row, depth: int = 0) -> list[str]:
    """List the names that may hold a scan's id: `depth` folders, its header's id and its file's."""
    folders = [*scan.folders, *[""] * (depth - len(scan.folders))]
    stem = split_name(scan.file.name)[0] if scan.stem or scan.contrasts else ""
    return [*folders, scan.header_id or "", stem]


def _candidates(name: str, lengths: Collection[int]) -> Iterator[Id]:
    """Yield the runs of tokens in a name that have one of the ids' `lengths`, the longest first.

    A bare number counts only at the start, since later it is more likely a slice or a date.
    """
    tokens = naming.tokens(name)
    for length in sorted(lengths, reverse=True):
        for start in range(len(tokens) - length + 1):
            run = tokens[start : start + length]
            if start == 0 or not run[0].isdigit() or (start == 1 and naming.patient_id_in(name)):
                yield run


def _match(scans: Sequence[Row], ids: Collection[Id]) -> list[Id | None]:
    """Find each scan's id, at the same level of the path in all of them.

    A deeper level wins only if it tells more ids apart and each stays within one outer id. So
    visits within patients win, and the slice 3/1.png never goes to patient 1.
    """
    depth, lengths = max(len(scan.folders) for scan in scans), set(map(len, ids))
    names_by_level = list(zip(*(_names(scan, depth) for scan in scans), strict=True))
    id_in = {
        name: next((run for run in _candidates(name, lengths) if run in ids), None)
        for name in set[str]().union(*names_by_level)
    }
    levels = [[id_in[name] for name in names] for names in names_by_level]
    best: list[Id | None] = [None] * len(scans)
    for level in levels:
        pairs = {(inner, outer) for inner, outer in zip(level, best, strict=True) if inner}
        nested = [inner for inner, outer in pairs if outer]
        tells_more = len({inner for inner, _ in pairs}) > len(set(best) - {None})
        if tells_more and len(set(nested)) == len(nested):
            best = level
    # Trees are not always equally deep, and an id that is not a bare number is safe at any level.
    taken = set(best)
    for index in range(len(scans)):
        if not best[index]:
            found = filter(None, (level[index] for level in reversed(levels)))
            safe = (each for each in found if each not in taken and not each[0].isdigit())
            best[index] = next(safe, None)
    return best


def _reconcile_headers(
    scans: Sequence[Row], matches: list[Id | None], ids: Collection[Id], heading: str
) -> list[Id | None]:
    """Refuse a scan whose header and path name different lines, unless the column is PatientID."""
    headers = [naming.tokens(scan.header_id or "") for scan in scans]
    for scan, header, match in zip(scans, headers, matches, strict=True):
        if match and header in ids and match[: len(header)] != header:
            if heading_key(heading) == "patientid":
                return [header if header in ids else None for header in headers]
            raise InputError(
                f"{scan.image} has the patient id {scan.header_id} in its header, but its path "
                f"names another {heading} of the sheet. Call the column PatientID to go by the "
                "headers, or list the folders in a column called image."
            )
    return matches


def _check_leading_zeros(
    table: Table, heading: str, unmatched: dict[Id, int], strays: list[Row]
) -> None:
    """Refuse ids that match only without their leading zeros: 506 may or may not be 0506."""

    def without_zeros(tokens: Id) -> Id:
        return tuple(re.sub(r"(?<!\d)0+(?=\d)", "", token) for token in tokens)

    lines = {without_zeros(each): line for each, line in unmatched.items()}
    if not lines:
        return
    lengths = set(map(len, lines))
    for name in (name for scan in strays for name in _names(scan)):
        for run in _candidates(name, lengths):
            line = lines.get(without_zeros(run))
            if line is not None and run not in unmatched:
                raise InputError(
                    f"{table.place(line)}: the {heading} is {table.columns[heading][line]}, but "
                    f"the scans have {name}. Spreadsheets drop leading zeros: format the "
                    "column as text, and spell the ids as the scans do."
                )
