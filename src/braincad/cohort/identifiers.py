"""Whose scan it is: joining a sheet's ids to the names of scans, and working out patients."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache

from braincad.cohort.columns import name_key, read_names, to_number
from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Folders, Row
from braincad.cohort.tables import Table, heading_key
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import PICTURES, split_name

Id = tuple[str, ...]  # An id's runs of letters and digits, in lower case.
Key = tuple[Id, Id]  # An id and a visit, which may be empty.
NumberFinder = Callable[[str], re.Match[str] | None]

_WORD = re.compile(r"[0-9]+|[^\W\d_]+")
_DIGITS = re.compile(r"[0-9]+")
_SLICE_NUMBER = re.compile(r"(?i)(?:^|slice[-_ ]?)[0-9]+$")
_VISIT_HEADING = re.compile(r"(?i)visit|session|time.?point|wave")
_FOLDER_VISIT = re.compile(r"(?i)(?<=[a-z0-9])[-_ ](?:ses|session|visit)[-_ ]?\d+$")


def key_headings(table: Table, names: str) -> tuple[str, str | None]:
    """Find the column of ids that ``--id`` names, and any column of visits after a comma."""
    remedy = "Name the column of ids with --id, or those of ids and visits with --id A,B."
    first, _, second = (names, "", "") if table.find(names) else names.partition(",")
    return table.require(first, remedy), table.require(second, remedy) if second else None


def join_sheet(
    table: Table,
    heading: str,
    scans: Sequence[Row],
    findings: list[Finding],
    *,
    visit: str | None = None,
    kept: Collection[int] | None = None,
) -> dict[int, list[Row]]:
    """Map each `kept` line whose id names some scans to those scans, and set their `line`.

    The column `visit` tells apart the lines of one id. A line that repeats an earlier one maps to
    no scans. Scans that no line names, kept or not, become a finding.
    """
    ids = [naming.tokens(split_name(_as_typed(cell))[0]) for cell in table.columns[heading]]
    if not (known := set(ids) - {()}):
        raise InputError(f"{table.name}: {heading} is blank in every row. Pick another with --id.")
    matches = _reconcile_headers(scans, _match(scans, known, findings), known, heading)
    strays = [scan for scan, match in zip(scans, matches, strict=True) if not match]
    unmatched = known - set(matches)
    _check_leading_zeros(
        table, heading, {i: n for n, i in enumerate(ids) if i in unmatched}, strays
    )

    visit = visit or _visit_column(table, ids, scans, matches, findings)
    keys, scan_keys = _with_visits(ids, table.cells(visit), scans, matches)
    kept = range(len(table)) if kept is None else kept
    with_scans = set(scan_keys)
    usable = [line for line in kept if keys[line] in with_scans]
    first_lines = _first_lines(table, heading, {line: keys[line] for line in usable})
    joined: dict[int, list[Row]] = {line: [] for line in usable}
    for scan, key in zip(scans, scan_keys, strict=True):
        if key in first_lines:
            scan.line = first_lines[key]
            joined[scan.line].append(scan)
    _warn_of_visits(table, heading, keys, joined, findings)

    named = f"{heading} and {visit}" if visit else heading
    if not any(scan_keys):
        cells = map(" ".join, zip(table.columns[heading], table.cells(visit), strict=True))
        raise InputError(
            f"No {named} of {table.name} names a scan. The ids are like "
            f"{listing(map(str.strip, cells), 3)}, and the scans like "
            f"{listing((scan.image for scan in scans), 3)}. Pick the column of ids with --id."
        )
    if left_out := [scan.image for scan, key in zip(scans, scan_keys, strict=True) if not key]:
        text = f"Scans left out because no {named} in the sheet names them: {len(left_out):,}."
        findings.append(Finding("warning", text, tuple(left_out)))
    return joined


def _as_typed(cell: str) -> str:
    """Drop the .0 with which pandas saves a whole number if its column has a blank."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdigit() else cell


def _first_lines(table: Table, heading: str, keys: Mapping[int, Key]) -> dict[Key, int]:
    """Find the first line of each key, and refuse a key whose lines differ."""
    lines: dict[Key, int] = {}
    for line, key in keys.items():
        if (first := lines.setdefault(key, line)) == line:
            continue
        if differing := [
            name for name, cells in table.columns.items() if cells[first] != cells[line]
        ]:
            raise InputError(
                f"{table.place(line)}: the {heading} {table.columns[heading][line]} is also in row "
                f"{table.row_numbers[first]}, with another {listing(differing, 5)}. Keep one row "
                "for each id, in the sheet or with --where. If the rows are visits that the scans' "
                f"paths name, give their column too: --id '{heading},COLUMN'."
            )
    return lines


def _warn_of_visits(
    table: Table,
    heading: str,
    keys: Sequence[Key],
    joined: Mapping[int, Sequence[Row]],
    findings: list[Finding],
) -> None:
    """Report ids that lost some of their lines, though their scans may be of several visits."""
    lost = {key for line, key in enumerate(keys) if line not in joined}
    doubtful = tuple(
        table.columns[heading][line]
        for line, scans in joined.items()
        if keys[line] in lost and len(set(map(_acquisition, scans))) > 1
    )
    if doubtful:
        text = (
            "These ids have several rows and several scans, and all their scans take the one row "
            f"that is kept. If the rows are visits, give their column: --id '{heading},COLUMN'."
        )
        findings.append(Finding("warning", text, doubtful))


def _acquisition(scan: Row) -> object:
    """Return what is equal for the slices of one acquisition: their folder."""
    return scan.folders if scan.format in PICTURES.values() else scan.image


def _visit_column(
    table: Table,
    ids: Sequence[Id],
    scans: Sequence[Row],
    matches: Sequence[Id | None],
    findings: list[Finding],
) -> str | None:
    """Find a column that tells apart the lines of each id, by words that most scans' paths hold.

    Bare numbers count only under a heading such as visit, since they may be any code.
    """
    counts = Counter(filter(None, ids))
    repeated = [line for line, each in enumerate(ids) if counts[each] > 1]
    concerned = [index for index, each in enumerate(matches) if each and counts[each] > 1]
    for heading, cells in table.columns.items() if concerned else ():
        is_distinct = len({(ids[line], cells[line]) for line in repeated}) == len(repeated)
        are_words = all(to_number(cells[line]) is None for line in repeated)
        if is_distinct and (are_words or _VISIT_HEADING.search(heading)):
            _, scan_keys = _with_visits(ids, cells, scans, matches)
            if sum(scan_keys[index] is not None for index in concerned) > len(concerned) / 2:
                text = (
                    f"The column {heading} tells apart the rows of one id; --id A,B picks another."
                )
                findings.append(Finding("note", text))
                return heading
    return None


def _with_visits(
    ids: Sequence[Id], visits: Sequence[str], scans: Sequence[Row], matches: Sequence[Id | None]
) -> tuple[list[Key], list[Key | None]]:
    """Give the key of each line and of each scan. A line with a blank visit takes any scan."""
    keys = [(each, _words(_as_typed(visit))) for each, visit in zip(ids, visits, strict=True)]
    if not any(visits):
        return keys, [(match, ()) if match else None for match in matches]
    visits_of = defaultdict(set)
    for each, visit in keys:
        visits_of[each].add(visit)
    scan_keys: list[Key | None] = []
    for scan, match in zip(scans, matches, strict=True):
        found = _visit_in_path(scan, match, visits_of[match]) if match else None
        scan_keys.append((match, found) if match and found is not None else None)
    return keys, scan_keys


def _visit_in_path(scan: Row, patient: Id, visits: Collection[Id]) -> Id | None:
    """Find the first of `visits` that a scan's path names after the patient's id, or else before.

    A bare number counts only if it is the first number there.
    """
    *folders, _, stem = _names(scan)
    own = _words(" ".join(patient))
    before: Id = ()
    after: Id | None = None
    if scan.format in PICTURES.values():  # In p1/2.png and p1_slice2.png, the 2 is no visit.
        stem = _SLICE_NUMBER.sub("", stem)
    for name in (*folders, stem):
        words = _words(naming.split_contrast(name)[0])
        start = next((n for n in range(len(words)) if words[n : n + len(own)] == own), None)
        if after is None and start is None:
            before += words
        elif after is None and start is not None:
            before, after = before + words[:start], words[start + len(own) :]
        elif after is not None:
            # Names repeat the id, but in 1/1/a.png and 1/visit1/a.png the second 1 is the visit.
            repeats_id = start == 0 and len(words) > 1
            after += words[len(own) :] if repeats_id else words
    words = (after or ()) + before
    first_number = next((n for n, word in enumerate(words) if word.isdigit()), None)
    for start in range(len(words)):
        for visit in sorted(filter(None, visits), key=len, reverse=True):
            is_bare = len(visit) == 1 and visit[0].isdigit()
            if words[start : start + len(visit)] == visit and (
                start == first_number or not is_bare
            ):
                return visit
    return () if () in visits else None


def _words(name: str) -> Id:
    """Split a name between letters and digits too, and drop leading zeros: ses-M012 is ses m 12."""
    return tuple(word.lstrip("0") or "0" for word in _WORD.findall(name.casefold()))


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


def _match(scans: Sequence[Row], ids: Collection[Id], findings: list[Finding]) -> list[Id | None]:
    """Find each scan's id, at the same level of the path in all of them.

    An id that is a bare number is also looked for within names, if too few names are the id itself.
    """
    depth, lengths = max(len(scan.folders) for scan in scans), set(map(len, ids))
    names_by_level = list(zip(*(_names(scan, depth) for scan in scans), strict=True))
    id_in = {
        name: next((run for run in _candidates(name, lengths) if run in ids), None)
        for name in set[str]().union(*names_by_level)
    }
    # Spreadsheets drop leading zeros. One that has kept some has dropped none.
    numbers = {each[0] for each in ids if len(each) == 1 and each[0].isdigit()}
    if any(number != _words(number)[0] for number in numbers):
        numbers = set()
    best, numbered = _best_level(scans, names_by_level, id_in, numbers, _leading_number)
    for number_in in (_first_number, _longest_number) if numbers else ():
        is_exact = bool(set(best) - {None, *numbered.values()})
        if not is_exact and best.count(None) >= len(best) / 2:
            other = _best_level(scans, names_by_level, id_in, numbers, number_in)
            best, numbered = min((best, numbered), other, key=lambda found: found[0].count(None))
    if numbered:
        text = "These ids are numbers, and are joined to the only names that hold them."
        pairs = tuple(f"{each[0]}: {name}" for name, each in numbered.items())
        findings.append(Finding("note", text, pairs))

    # Trees are not always equally deep, and an id that is not a bare number is safe at any level.
    taken = set(best)
    for index in range(len(scans)):
        if not best[index]:
            found = filter(None, (id_in[names[index]] for names in reversed(names_by_level)))
            safe = (each for each in found if each not in taken and not each[0].isdigit())
            best[index] = next(safe, None)
    return best


def _best_level(
    scans: Sequence[Row],
    names_by_level: Sequence[Sequence[str]],
    id_in: Mapping[str, Id | None],
    numbers: Collection[str],
    number_in: NumberFinder,
) -> tuple[list[Id | None], dict[str, Id]]:
    """Give each scan's id at the level that holds the ids, and the names there joined by number.

    A deeper level wins only if it tells more ids apart and each stays within one outer id. So
    visits within patients win, and the slice 3/1.png never goes to patient 1.
    """
    best: list[Id | None] = [None] * len(scans)
    best_numbered: dict[str, Id] = {}
    for depth, names in enumerate(names_by_level):
        numbered = {}
        if free := set(numbers) - {each[0] for name in set(names) if (each := id_in[name])}:
            unmatched = [(s, name) for s, name in zip(scans, names, strict=True) if not id_in[name]]
            # Below a folder that has an id, any other number is more likely a slice.
            finder = _number_of_patient if any(best) else number_in
            numbered = _by_number(unmatched, depth, free, finder)
        level = [id_in[name] or numbered.get(name) for name in names]
        pairs = {(inner, outer) for inner, outer in zip(level, best, strict=True) if inner}
        nested = [inner for inner, outer in pairs if outer]
        tells_more = len({inner for inner, _ in pairs}) > len(set(best) - {None})
        if tells_more and len(set(nested)) == len(nested):
            best, best_numbered = level, numbered
    return best, best_numbered


def _by_number(
    named: Sequence[tuple[Row, str]], depth: int, numbers: Collection[str], number_in: NumberFinder
) -> dict[str, Id]:
    """Map the names of scans at one depth, such as IXI012, to the `numbers` in them, such as 12.

    A number joins none if it fits several people, such as P012 and C012, or al/1 and bo/1.
    """
    found = {name: match for _, name in named if (match := number_in(name))}
    # Numbers that are all alike, or all single digits, count studies, discs or grades.
    digits = {match[0] for match in found.values()}
    is_few = all(len(each) == 1 for each in digits) or len(digits) == 1
    if is_few and number_in not in (_leading_number, _number_of_patient):
        return {}
    people = defaultdict(set)
    for scan, name in named if found else ():
        if match := found.get(name) or _first_number(name):
            folder = "" if naming.patient_id_in(name) else _patient_folder(scan.folders[:depth])
            people[_words(match[0])].add((folder, match.string[: match.end()].casefold()))
    ids = {name: _words(match[0]) for name, match in found.items()}
    return {name: n for name, n in ids.items() if n[0] in numbers and len(people[n]) == 1}


def _number_of_patient(name: str) -> re.Match[str] | None:
    """Find the number that ends a patient's id of a known form, such as IXI012 or sub-0050003."""
    return re.search(r"[0-9]+$", naming.patient_id_in(name, folder=True) or "")


def _leading_number(name: str) -> re.Match[str] | None:
    """Find the number of a patient's id, or else a bare number that starts a name."""
    return _number_of_patient(name) or re.match(r"[0-9]+(?![^\W_])", name)


def _first_number(name: str) -> re.Match[str] | None:
    """Find the number of a patient's id, or else the first that is not a contrast's."""
    return _number_of_patient(name) or _DIGITS.search(naming.split_contrast(name)[0])


def _longest_number(name: str) -> re.Match[str] | None:
    """Find the number of a patient's id, or else the longest, as in UM_1_0050272."""
    longest = max(_DIGITS.finditer(name), key=lambda match: len(match[0]), default=None)
    return _number_of_patient(name) or longest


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
                f"{scan.image} has one {heading} of the sheet in its header, but its path names "
                "another. Call the column PatientID to go by the headers, or list the folders in a "
                "column called image."
            )
    return matches


def _check_leading_zeros(
    table: Table, heading: str, unmatched: dict[Id, int], strays: list[Row]
) -> None:
    """Refuse ids that differ from names only by leading zeros, and could not be joined to them."""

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
            findings.append(Finding("note", "All headers have one patient id, so it is ignored."))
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
