"""Whose scan it is: joining a sheet's ids to the names of scans, and working out patients."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from braincad.cohort.columns import name_key, read_names
from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Folders, Row
from braincad.cohort.tables import Table, heading_key
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import split_name

Id = tuple[str, ...]  # An id's runs of letters and digits, in lower case.

_FOLDER_VISIT = re.compile(r"(?i)(?<=[a-z0-9])[-_ ](?:ses|session|visit)[-_ ]?\d+$")


def join_sheet(
    table: Table, heading: str, scans: Sequence[Row], findings: list[Finding]
) -> dict[int, list[Row]]:
    """Map each line of the sheet whose id names some scans to those scans, and set their `line`.

    A line that repeats an earlier one maps to none. Scans that no line names become a finding.
    """
    ids = [naming.tokens(split_name(_as_typed(cell))[0]) for cell in table.columns[heading]]
    lines = _first_lines(table, heading, ids)
    matches = _reconcile_headers(scans, _match(scans, lines), lines, heading)
    joined, strays = defaultdict(list), []
    for scan, match in zip(scans, matches, strict=True):
        if match:
            scan.line = lines[match]
            joined[scan.line].append(scan)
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


def _as_typed(cell: str) -> str:
    """Drop the .0 with which pandas saves a whole number if its column has a blank."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdigit() else cell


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


def read_patients(rows: Sequence[Row], cells: Sequence[str]) -> None:
    """Set each scan's patient from a column. Its ids stay as given, but for case and spacing."""
    patients = read_names(list(map(_as_typed, cells)))
    for row in rows:
        row.patient = patients[row.line]


def infer_patients(
    rows: Sequence[Row], findings: list[Finding], *, sheet_ids: Sequence[str] | None = None
) -> None:
    """Set each scan's patient where no column gives it, or leave it None where nothing tells.

    Scans that share a sheet's id, a header's id or an id in their names are one patient. Failing
    those, one of a scan's `patient_folders` is taken for its patient's. If that is wrong it joins
    too many scans, which inflates no score.
    """
    name_ids = _ids_in_names(rows)
    header_ids = [row.header_id or "" for row in rows]
    folder_ids = [_patient_folder(row.patient_folders) for row in rows]
    if all(header_ids) and len(set(header_ids)) == 1:
        others = zip(sheet_ids or name_ids, name_ids, folder_ids, strict=True)
        if len({sheet or name or folder for sheet, name, folder in others}) > 2:
            text = f"Every header has the patient id {header_ids[0]}, so it is ignored."
            findings.append(Finding("note", text))
            header_ids = [""] * len(rows)
    evidence = list(zip(sheet_ids or header_ids, header_ids, name_ids, folder_ids, strict=True))
    aliases = {}  # Each list of a patient's ids starts with the most reliable.
    for ids in set(evidence):
        *known, folder_id = ids
        people = [naming.without_visit(_as_typed(each)) for each in known if each]
        aliases[ids] = people or [folder_id]
    first_ids = {ids[0] for ids in aliases.values()}
    if guessed := (first_ids & set(folder_ids)) - {"", *name_ids, *header_ids}:
        text = "Each of these folders is taken to hold one patient's scans."
        findings.append(Finding("note", text, tuple(sorted(guessed))))
    patients = _link(aliases.values())
    names = read_names([patients[aliases[ids][0]] for ids in evidence])
    for row, name in zip(rows, names, strict=True):
        row.patient = name


def _ids_in_names(rows: Sequence[Row]) -> list[str]:
    """Find each scan's id in the outermost folder that has one, or else in its file's name.

    A folder that holds all the scans may be the project's. It counts only if they lie directly in
    it and its name starts with an unmistakable id.
    """
    paths = list({row.folders for row in rows})
    folder_ids = {}
    for path, own in zip(paths, naming.without_common_folders(paths), strict=True):
        ids = (naming.patient_id_in(name, folder=True) for name in own)
        folder_ids[path] = next(filter(None, ids), "")
    parent = paths[0][-1] if len(paths) == 1 and paths[0] else ""
    shared = naming.patient_id_in(parent) or ""
    if not parent.startswith(shared):
        shared = ""
    return [folder_ids[row.folders] or naming.patient_id_in(row.stem) or shared for row in rows]


@lru_cache(1024)
def _patient_folder(folders: Folders) -> str:
    """Return the first folder that is not named for a view, format or batch, without its visit."""
    for folder in folders:
        name = naming.without_view(folder)
        if name and not naming.is_generic(folder) and not naming.is_generic(name):
            return _FOLDER_VISIT.sub("", naming.without_visit(name))
    return ""


def _link(aliases: Collection[Sequence[str]]) -> dict[str, str]:
    """Map the first id of each list to the least first id among all lists linked by shared ids."""
    groups = {name: name_key(name) for name in sorted({ids[0] for ids in aliases})}
    links = {(name_key(ids[0]), name_key(other)) for ids in aliases for other in ids[1:]}
    # Most cohorts have one id for each scan, and are spared SciPy's import.
    if len(groups) > 1 and any(first != other for first, other in links):
        from scipy.cluster.hierarchy import DisjointSet

        sets = DisjointSet(name_key(each) for ids in aliases for each in ids)
        for link in links:
            sets.merge(*link)
        groups = {name: sets[key] for name, key in groups.items()}
    least: dict[str, str] = {}
    return {name: least.setdefault(group, name) for name, group in groups.items()}
