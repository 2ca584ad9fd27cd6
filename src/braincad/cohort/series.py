"""Series selection: which of a patient's DICOM series, and which contrasts, make up the scans."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from braincad.cohort.layouts import naming
from braincad.cohort.manifest import Manifest, Row
from braincad.errors import Finding, InputError, listing
from braincad.io.dicom import Series
from braincad.io.source import ScanSource

Position = tuple[int, int]  # of a manifest among the inputs, and of a row within it


class _Candidate(NamedTuple):
    """A DICOM series that may or may not be kept."""

    position: Position
    image: str
    series: Series
    patient: str  # as messages name them
    case: Hashable  # equal for series that are alternatives to one another
    origin: Hashable  # the folder or file that the user named, if there were several; else None

    @property
    def description(self) -> str:
        return self.series.description or "unnamed"


def select_series(
    manifests: Sequence[Manifest], pattern: str | None, findings: list[Finding]
) -> tuple[list[Manifest], str | None]:
    """Keep the DICOM series and contrasts that `pattern` names, or else the commonest.

    Without a pattern, nothing is selected unless some case has a choice. Also returns a pattern
    that makes the same selection among other scans, or None if none was made.
    """
    candidates, volumes = [], {}
    for number, manifest in enumerate(manifests):
        for index, row in enumerate(manifest.rows):
            if row.contrasts:
                volumes[number, index] = row, _case(manifests, number, index)
            elif row.series and row.series.description is not None:  # None if it is damaged
                case, origin = _case(manifests, number, index), _origin(manifests, number, row)
                patient = row.patient or row.image
                candidates.append(
                    _Candidate((number, index), row.image, row.series, patient, case, origin)
                )
    dropped, series_pattern = _select_dicom(candidates, pattern, findings)
    changes, contrast_pattern = _select_contrasts(volumes, pattern, findings)
    changes |= dict.fromkeys(dropped)
    selected = list(manifests)
    for number in {number for number, _ in changes}:
        manifest = manifests[number]
        rows = [changes.get((number, index), row) for index, row in enumerate(manifest.rows)]
        kept = [index for index, row in enumerate(rows) if row]
        selected[number] = manifest.take(kept).with_rows(filter(None, rows))
    return selected, series_pattern or contrast_pattern


def _origin(manifests: Sequence[Manifest], number: int, row: Row) -> Hashable:
    """Identify which of several folders or files that the user named a scan came from."""
    kind = manifests[number].kind
    if kind == "files":  # the files of a series stand for their folder
        return row.file.parent if len(row.source.files) > 1 else row.image
    return number if kind == "folder" and len(manifests) > 1 else None


def _case(manifests: Sequence[Manifest], number: int, index: int) -> Hashable:
    """Identify a set of alternatives: the scans of a table's line, or of a patient in a folder."""
    manifest = manifests[number]
    if manifest.kind == "table":
        return number, manifest.table.row_numbers[index]
    row = manifest.rows[index]
    return _origin(manifests, number, row), number, row.patient or row.image


def _select_dicom(
    candidates: Sequence[_Candidate], pattern: str | None, findings: list[Finding]
) -> tuple[list[Position], str | None]:
    """Return the positions of the series to drop, and the pattern that the others match."""
    if localisers := [each.image for each in candidates if each.series.localiser]:
        text = f"Localisers left out: {len(localisers):,}."
        findings.append(Finding("note", text, tuple(localisers)))
    kept = usable = [each for each in candidates if not each.series.localiser]
    if usable and pattern:
        kept, pattern = _keep_matching(usable, pattern, findings)
    elif _with_alternatives(usable, lambda each: each.case):
        # A user who names a folder that holds one series wants that series.
        mixed = _with_alternatives(usable, lambda each: each.origin)
        rivals = [each for each in usable if each.origin is None or each.origin in mixed]
        kept, pattern = _keep_matching(rivals, None, findings)
        kept += [each for each in usable if each.origin is not None and each.origin not in mixed]
    elif len(_patients_by_description(usable)) > 1:
        findings.append(Finding("note", "The DICOM series differ by name.", _overview(usable)))
    positions = {each.position for each in kept}
    dropped = [each for each in candidates if each.position not in positions]
    _report_dropped(dropped, kept, findings)
    return [each.position for each in dropped], pattern if usable else None


def _with_alternatives(
    candidates: Iterable[_Candidate], group: Callable[[_Candidate], Hashable]
) -> set[Hashable]:
    """Return the groups that hold series of more than one description."""
    descriptions = defaultdict(set)
    for each in candidates:
        descriptions[group(each)].add(each.description.casefold())
    return {key for key, names in descriptions.items() if len(names) > 1}


def _patients_by_description(candidates: Iterable[_Candidate]) -> dict[str, set[str]]:
    patients = defaultdict(set)
    for each in candidates:
        patients[each.description].add(each.patient)
    return patients


def _overview(candidates: Sequence[_Candidate]) -> tuple[str, ...]:
    """Say how many patients have each series, starting with the commonest."""
    patients = _patients_by_description(candidates)
    total = len({each.patient for each in candidates})
    lines = []
    for description, ids in sorted(patients.items(), key=lambda item: (-len(item[1]), item[0])):
        examples = f" ({listing(sorted(ids), 5)})" if len(ids) < total else ""
        lines.append(f"{description}: {len(ids):,} of {total:,} patients{examples}")
    return tuple(lines)


def _report_dropped(
    dropped: Sequence[_Candidate], kept: Sequence[_Candidate], findings: list[Finding]
) -> None:
    """List the patients, and the lines or folders, that are left without any series."""
    patients, cases = {each.patient for each in kept}, {each.case for each in kept}
    if lost := sorted({each.patient for each in dropped} - patients):
        text = f"Patients left out for lack of the series: {len(lost):,}."
        findings.append(Finding("warning", text, tuple(lost)))
    if lost := [e.image for e in dropped if e.patient in patients and e.case not in cases]:
        text = f"Scans left out because their row or folder lacks the series: {len(lost):,}."
        findings.append(Finding("warning", text, tuple(lost)))


def _keep_matching(
    candidates: Sequence[_Candidate], asked: str | None, findings: list[Finding]
) -> tuple[list[_Candidate], str]:
    """Keep the series that were `asked` for or else the commonest, and return their pattern."""
    pattern = asked or _commonest_series(candidates)
    positions = _matching(candidates, pattern)
    if not positions:
        raise InputError(
            f"No DICOM series matches {pattern!r}. There are "
            f"{listing(_overview(candidates), 30, '; ')}. Pick one with --series."
        )
    kept = [each for each in candidates if each.position in positions]
    descriptions = sorted({each.description for each in kept})
    text = f"The DICOM series used: {listing(descriptions)}."
    if not asked:
        text += " There are several, and no other is commoner; --series picks another."
    certain = asked and len(descriptions) == 1
    findings.append(Finding("note" if certain else "warning", text, _overview(candidates)))
    others = {each.description.casefold() for each in candidates if each.position not in positions}
    return kept, _quoted_where_needed(pattern, others)


def _commonest_series(candidates: Sequence[_Candidate]) -> str:
    """Name the structural series that most patients have. Ties go to a T1, then to more slices."""
    patients = _patients_by_description(candidates)
    slices: Counter[str] = Counter()
    for each in candidates:
        if not each.series.repeats:
            slices[each.description] += len(each.series.files)

    def rank(description: str) -> tuple[bool, int, bool, int]:
        is_t1 = naming.split_contrast(description)[1] == "t1"
        return slices[description] > 0, len(patients[description]), is_t1, slices[description]

    best = max(sorted(patients), key=rank)
    return f'"{best}"' if "|" in best else best


def _matching(candidates: Sequence[_Candidate], pattern: str) -> set[Position]:
    """Match each alternative as a whole description or number, or failing that as a part."""
    positions = set()
    for wanted in _alternatives(pattern):
        exact = wanted.strip('"')
        found = [e for e in candidates if exact in (e.description.casefold(), e.series.number)]
        if not found and exact == wanted:
            glob = wanted.replace("[", "[[]")
            glob = glob if "*" in wanted else f"*{glob}*"
            found = [each for each in candidates if fnmatchcase(each.description.casefold(), glob)]
        positions |= {each.position for each in found}
    return positions


def _alternatives(pattern: str) -> list[str]:
    """Split a pattern at its bars, unless it is one quoted description."""
    pattern = pattern.strip().casefold()
    if pattern.count('"') == 2 and pattern[0] == pattern[-1] == '"':
        return [pattern]
    return [each.strip() for each in pattern.split("|") if each.strip()]


def _quoted_where_needed(pattern: str, others: Collection[str]) -> str:
    """Quote each alternative that is part of another description.

    Otherwise "T1 post" would be selected later, for a patient who has no "T1".
    """
    alternatives = _alternatives(pattern)
    quoted = [
        f'"{each}"' if any(each in description for description in others) else each
        for each in alternatives
    ]
    return pattern if quoted == alternatives else "|".join(quoted)


def _select_contrasts(
    scans: dict[Position, tuple[Row, Hashable]], pattern: str | None, findings: list[Finding]
) -> tuple[dict[Position, Row | None], str | None]:
    """Rebuild each scan, given with its case, from the wanted contrasts. None means to drop it."""
    available = [list(row.contrasts or ()) for row, _ in scans.values()]
    wanted = _wanted_contrasts(available, pattern, findings)
    if not wanted:
        return {}, None
    changes: dict[Position, Row | None] = dict.fromkeys(scans)
    lacking, seen = [], set()
    for position, (row, case) in scans.items():
        if not row.contrasts or not row.contrasts.keys() >= set(wanted):
            lacking.append(row.image)
            continue
        volumes = [row.contrasts[name] for name in wanted]
        image = "|".join(volume.image for volume in volumes)
        if (case, image) not in seen:  # runs that differ only in an unwanted contrast are one scan
            seen.add((case, image))
            source = ScanSource.of_contrasts([volume.source for volume in volumes])
            changes[position] = row._replace(image=image, source=source)
    if lacking:
        text = f"Scans left out for lack of one of {', '.join(wanted)}: {len(lacking):,}."
        findings.append(Finding("warning", text, tuple(lacking)))
    return changes, "|".join(wanted)


def _wanted_contrasts(
    available: Sequence[Collection[str]], pattern: str | None, findings: list[Finding]
) -> list[str]:
    """List the contrasts that `pattern` names, or else the commonest and all that come with it.

    The list is empty if there is nothing to select, because each scan has a single contrast.
    """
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
        commonest = max(sorted(counts, key=naming.contrast_rank), key=counts.__getitem__)
        having = [set(contrasts) for contrasts in available if commonest in contrasts]
        wanted = list(set.intersection(*having))
    wanted.sort(key=naming.contrast_rank)
    text = f"Each scan is made of the contrasts {', '.join(wanted)}; --series picks others."
    findings.append(Finding("note", text, overview))
    return wanted
