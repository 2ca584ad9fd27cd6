"""Series selection: which of a patient's DICOM series, and which contrasts, make up the scans."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Row
from braincad.errors import Finding, InputError, listing
from braincad.io.source import ScanSource


def select_series(
    rows: Sequence[Row], pattern: str | None, findings: list[Finding]
) -> tuple[set[Row], str | None]:
    """Select the DICOM series and contrasts that `pattern` names, or else the commonest.

    Without a pattern, nothing is selected unless some case has a choice. Returns the rows to drop,
    and a pattern that makes the same selection among other scans, or None if none was made.
    """
    # A damaged file has no description. It is kept, to be listed as unreadable.
    dicom = [row for row in rows if row.series and row.series.description is not None]
    kept, series_pattern = _select_dicom(dicom, pattern, findings)
    dropped = set(dicom) - set(kept)
    patients, cases = set(map(_patient, kept)), {row.case for row in kept}
    if absent := sorted(set(map(_patient, dropped)) - patients):
        text = f"Patients left out for lack of the series: {len(absent):,}."
        findings.append(Finding("warning", text, tuple(absent)))
    if lost := [row.image for row in dicom if _patient(row) in patients and row.case not in cases]:
        text = f"Scans left out because their row or folder lacks the series: {len(lost):,}."
        findings.append(Finding("warning", text, tuple(lost)))

    volumes = [row for row in rows if row.contrasts]
    if wanted := _wanted_contrasts(volumes, pattern, findings):
        dropped |= set(volumes) - set(_keep_contrasts(volumes, wanted, findings))
    return dropped, series_pattern or "|".join(wanted) or None


def _description(row: Row) -> str:
    return (row.series and row.series.description) or "unnamed"


def _patient(row: Row) -> str:
    return row.patient or row.image


def _select_dicom(
    rows: Sequence[Row], pattern: str | None, findings: list[Finding]
) -> tuple[list[Row], str | None]:
    """Return the series to keep, and the pattern that they match."""
    if localisers := [row.image for row in rows if row.series and row.series.localiser]:
        text = f"Localisers left out: {len(localisers):,}."
        findings.append(Finding("note", text, tuple(localisers)))
    rows = [row for row in rows if row.series and not row.series.localiser]
    if rows and pattern:
        return _keep_matching(rows, pattern, findings)
    by_case, by_origin = defaultdict(set), defaultdict(set)
    for row in rows:
        by_case[row.case].add(_description(row).casefold())
        by_origin[row.origin].add(_description(row).casefold())
    if any(len(descriptions) > 1 for descriptions in by_case.values()):
        # A user who names a folder that holds one series wants that series.
        named = {row for row in rows if row.origin and len(by_origin[row.origin]) == 1}
        kept, pattern = _keep_matching([row for row in rows if row not in named], None, findings)
        return [*kept, *named], pattern
    if len(_patients_by_description(rows)) > 1:
        findings.append(Finding("note", "The DICOM series differ by name.", _overview(rows)))
    return rows, None


def _patients_by_description(rows: Iterable[Row]) -> dict[str, set[str]]:
    patients = defaultdict(set)
    for row in rows:
        patients[_description(row)].add(_patient(row))
    return patients


def _overview(rows: Sequence[Row]) -> tuple[str, ...]:
    """Say how many patients have each series, starting with the commonest."""
    patients = _patients_by_description(rows)
    total = len({_patient(row) for row in rows})
    lines = []
    for description, ids in sorted(patients.items(), key=lambda item: (-len(item[1]), item[0])):
        examples = f" ({listing(sorted(ids), 5)})" if len(ids) < total else ""
        lines.append(f"{description}: {len(ids):,} of {total:,} patients{examples}")
    return tuple(lines)


def _keep_matching(
    rows: Sequence[Row], asked: str | None, findings: list[Finding]
) -> tuple[list[Row], str]:
    """Keep the series that were `asked` for or else the commonest, and return their pattern."""
    pattern = asked or _commonest_series(rows)
    kept = _matching(rows, pattern)
    if not kept:
        raise InputError(
            f"No DICOM series matches {pattern!r}. There are "
            f"{listing(_overview(rows), 30, '; ')}. Pick one with --series."
        )
    descriptions = sorted({_description(row) for row in kept})
    text = f"The DICOM series used: {listing(descriptions)}."
    if not asked:
        text += " There are several, and no other is commoner; --series picks another."
    certain = asked and len(descriptions) == 1
    findings.append(Finding("note" if certain else "warning", text, _overview(rows)))
    others = {_description(row).casefold() for row in rows if row not in kept}
    # Without quotation marks, T1 would later select "T1 post" for a patient who has no "T1".
    alternatives = _alternatives(pattern)
    quoted = [
        f'"{wanted}"' if any(wanted in description for description in others) else wanted
        for wanted in alternatives
    ]
    return list(kept), pattern if quoted == alternatives else "|".join(quoted)


def _commonest_series(rows: Sequence[Row]) -> str:
    """Name the structural series that most patients have. Ties go to a T1, then to more slices."""
    patients = _patients_by_description(rows)
    slices: Counter[str] = Counter()
    for row in rows:
        if row.series and not row.series.repeats:
            slices[_description(row)] += len(row.series.files)

    def rank(description: str) -> tuple[bool, int, bool, int]:
        is_t1 = naming.split_contrast(description)[1] == "t1"
        return slices[description] > 0, len(patients[description]), is_t1, slices[description]

    best = max(sorted(patients), key=rank)
    return f'"{best}"' if "|" in best else best


def _matching(rows: Sequence[Row], pattern: str) -> set[Row]:
    """Match each alternative as a whole description or number, or failing that as a part."""
    matched = set()
    for wanted in _alternatives(pattern):
        exact = wanted.strip('"')
        found = [
            row
            for row in rows
            if row.series and exact in (_description(row).casefold(), row.series.number)
        ]
        if not found and exact == wanted:
            glob = wanted.replace("[", "[[]")
            glob = glob if "*" in wanted else f"*{glob}*"
            found = [row for row in rows if fnmatchcase(_description(row).casefold(), glob)]
        matched.update(found)
    return matched


def _alternatives(pattern: str) -> list[str]:
    """Split a pattern at its bars, unless it is one quoted description."""
    pattern = pattern.strip().casefold()
    if pattern.count('"') == 2 and pattern[0] == pattern[-1] == '"':
        return [pattern]
    return [each.strip() for each in pattern.split("|") if each.strip()]


def _keep_contrasts(rows: Sequence[Row], wanted: list[str], findings: list[Finding]) -> list[Row]:
    """Make each scan of the `wanted` contrasts, and return those that have them all."""
    kept: dict[object, Row] = {}
    lacking = []
    for row in rows:
        if not row.contrasts or not row.contrasts.keys() >= set(wanted):
            lacking.append(row.image)
            continue
        volumes = [row.contrasts[name] for name in wanted]
        row.image = "|".join(volume.image for volume in volumes)
        row.source = ScanSource.of_contrasts([volume.source for volume in volumes])
        # Runs that differ only in an unwanted contrast are one scan.
        kept.setdefault((row.case, row.image), row)
    if lacking:
        text = f"Scans left out for lack of one of {', '.join(wanted)}: {len(lacking):,}."
        findings.append(Finding("warning", text, tuple(lacking)))
    return list(kept.values())


def _wanted_contrasts(
    rows: Sequence[Row], pattern: str | None, findings: list[Finding]
) -> list[str]:
    """List the contrasts that `pattern` names, or else the commonest and all that come with it.

    The list is empty if there is nothing to select, because each scan has a single contrast.
    """
    available = [list(row.contrasts or ()) for row in rows]
    counts = Counter(contrast for contrasts in available for contrast in contrasts)
    total = len(available)
    overview = tuple(f"{name}: {n:,} of {total:,} scans" for name, n in counts.most_common())
    named = {naming.split_contrast(each)[1] for each in _alternatives(pattern or "")}
    wanted = [name for name in named if name]
    if not counts.keys() & wanted:
        if all(len(contrasts) == 1 for contrasts in available):
            if len(counts) > 1:
                text = "The volumes' names show different contrasts. Pick one with --series."
                findings.append(Finding("warning", text, overview))
            return []
        if pattern:
            raise InputError(
                f"No contrast matches {pattern!r}. There are {listing(overview, 30, '; ')}. "
                "Pick some with --series, such as 't1|flair'."
            )
        commonest = max(sorted(counts, key=naming.CONTRASTS.index), key=counts.__getitem__)
        having = [set(contrasts) for contrasts in available if commonest in contrasts]
        wanted = list(set.intersection(*having))
    wanted.sort(key=naming.CONTRASTS.index)
    text = f"Each scan is made of the contrasts {', '.join(wanted)}; --series picks others."
    findings.append(Finding("note", text, overview))
    return wanted
