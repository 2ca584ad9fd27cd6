"""Choosing among each patient's DICOM series, and among each session's contrasts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from braincad.cohort import naming
from braincad.cohort.cohort import Finding
from braincad.cohort.found import Found
from braincad.errors import InputError, listing
from braincad.io.series import Series
from braincad.io.source import ScanSource


@dataclass(frozen=True)
class Choice:
    scans: list[Found | None]  # one for each scan offered; None where it is not wanted
    pattern: str | None  # makes the same choice among other scans


class Offer(NamedTuple):
    """A scan that may or may not be wanted."""

    scan: Found
    owner: str  # its patient, as messages name them
    case: Hashable  # equal for scans that may stand in for one another
    origin: Hashable  # equal for those of one folder or file, if several were named; else None


def choose(offers: Sequence[Offer], pattern: str | None, findings: list[Finding]) -> Choice:
    """Keep what `pattern` names. Without one, choose only if some case offers a choice."""
    series = _choose_series(offers, pattern, findings)
    contrasts = _choose_contrasts(series.scans, [each.case for each in offers], pattern, findings)
    return Choice(contrasts.scans, series.pattern or contrasts.pattern)


def _title(series: Series) -> str:
    return series.description or "unnamed"


def _choose_series(offers: Sequence[Offer], pattern: str | None, findings: list[Finding]) -> Choice:
    offered = {
        index: series
        for index, offer in enumerate(offers)
        if (series := offer.scan.series) and series.description is not None
    }
    usable = {index: series for index, series in offered.items() if not series.localiser}
    if dropped := [offers[index].scan.image for index in offered if index not in usable]:
        findings.append(Finding("note", f"Localisers left out: {len(dropped):,}.", tuple(dropped)))
    kept = set(usable)
    if usable and (pattern or _sole(usable, lambda index: offers[index].case) != kept):
        # Whoever names the folder of one series wants that series.
        alone = set() if pattern else _sole(usable, lambda index: offers[index].origin)
        rivals = {i: s for i, s in usable.items() if i not in alone or offers[i].origin is None}
        kept, pattern = _pick(rivals, _patients(rivals, offers), pattern, findings)
        kept |= usable.keys() - rivals.keys()
    elif len(patients := _patients(usable, offers)) > 1:
        findings.append(Finding("note", "The DICOM series differ by name.", _overview(patients)))
    left = offered.keys() - kept
    _report_lacking([offers[i] for i in sorted(left)], [offers[i] for i in kept], findings)
    chosen = [None if index in left else offer.scan for index, offer in enumerate(offers)]
    return Choice(chosen, pattern if usable else None)


def _patients(usable: dict[int, Series], offers: Sequence[Offer]) -> dict[str, set[str]]:
    """Who has each series."""
    patients = defaultdict(set)
    for index, series in usable.items():
        patients[_title(series)].add(offers[index].owner)
    return patients


def _sole(usable: dict[int, Series], group: Callable[[int], Hashable]) -> set[int]:
    """The series whose group has none of another name."""
    titles = defaultdict(set)
    for index, series in usable.items():
        titles[group(index)].add(_title(series).casefold())
    return {index for index in usable if len(titles[group(index)]) == 1}


def _report_lacking(left: list[Offer], kept: list[Offer], findings: list[Finding]) -> None:
    owners, cases = {offer.owner for offer in kept}, {offer.case for offer in kept}
    if patients := sorted({offer.owner for offer in left} - owners):
        text = f"Patients left out for lack of the series: {len(patients):,}."
        findings.append(Finding("warning", text, tuple(patients)))
    if scans := [o.scan.image for o in left if o.owner in owners and o.case not in cases]:
        text = f"Scans left out because their row or folder lacks the series: {len(scans):,}."
        findings.append(Finding("warning", text, tuple(scans)))


def _pick(
    usable: dict[int, Series],
    patients: dict[str, set[str]],
    asked: str | None,
    findings: list[Finding],
) -> tuple[set[int], str]:
    pattern = asked or _usual_series(usable, patients)
    kept = _matching(usable, pattern)
    if not kept:
        raise InputError(
            f"No DICOM series matches {pattern!r}. There are "
            f"{listing(_overview(patients), 30, '; ')}. Pick one with --series."
        )
    titles = sorted({_title(usable[index]) for index in kept})
    text = f"The DICOM series used: {listing(titles)}."
    if not asked:
        text += " There are several, and no other is commoner; --series picks another."
    sure = asked and len(titles) == 1
    findings.append(Finding("note" if sure else "warning", text, _overview(patients)))
    return kept, _remembered(pattern, usable, kept)


def _overview(patients: dict[str, set[str]]) -> tuple[str, ...]:
    """Patients by series, the commonest first."""
    everyone = set[str]().union(*patients.values())
    return tuple(
        f"{title}: {len(who):,} of {len(everyone):,} patients"
        + (f" ({listing(sorted(who), 5)})" if len(who) < len(everyone) else "")
        for title, who in sorted(patients.items(), key=lambda item: (-len(item[1]), item[0]))
    )


def _usual_series(usable: dict[int, Series], patients: dict[str, set[str]]) -> str:
    """The structural series that most patients have; of equals, a T1, then the finest."""
    slices: Counter[str] = Counter()
    for series in usable.values():
        slices[_title(series)] += 0 if series.repeats else len(series.files)

    def merit(title: str) -> tuple[bool, int, bool, int]:
        is_t1 = naming.split_contrast(title)[1] == "t1"
        return slices[title] > 0, len(patients[title]), is_t1, slices[title]

    title = max(sorted(patients), key=merit)
    return f'"{title}"' if "|" in title else title


def _matching(usable: dict[int, Series], pattern: str) -> set[int]:
    """Each alternative is a whole description or number if any series has it, else a part."""
    kept: set[int] = set()
    titles = {index: _title(series).casefold() for index, series in usable.items()}
    for wanted in _alternatives(pattern):
        exact = wanted.strip('"')
        whole = {i for i, title in titles.items() if exact in (title, usable[i].number)}
        if not whole and exact == wanted:
            glob = wanted.replace("[", "[[]")
            glob = glob if "*" in wanted else f"*{glob}*"
            whole = {index for index, title in titles.items() if fnmatchcase(title, glob)}
        kept |= whole
    return kept


def _alternatives(pattern: str) -> list[str]:
    pattern = pattern.strip().casefold()
    if pattern.count('"') == 2 and pattern[0] == pattern[-1] == '"':
        return [pattern]
    return [each.strip() for each in pattern.split("|") if each.strip()]


def _remembered(pattern: str, usable: dict[int, Series], kept: set[int]) -> str:
    """Quote a description that is part of another, lest "T1 post" stand in for a missing "T1"."""
    others = [_title(series).casefold() for index, series in usable.items() if index not in kept]
    exact = [
        f'"{each}"' if any(each in title for title in others) else each
        for each in _alternatives(pattern)
    ]
    return pattern if exact == _alternatives(pattern) else "|".join(exact)


def _choose_contrasts(
    scans: Sequence[Found | None],
    cases: Sequence[object],
    pattern: str | None,
    findings: list[Finding],
) -> Choice:
    offers = [scan.contrasts.keys() for scan in scans if scan and scan.contrasts]
    wanted = _wanted_contrasts(offers, pattern, findings)
    if not wanted:
        return Choice(list(scans), None)
    chosen, lacking, seen = list(scans), [], set()
    for index, scan in enumerate(scans):
        if not (scan and scan.contrasts):
            continue
        chosen[index] = None
        if not scan.contrasts.keys() >= set(wanted):
            lacking.append(scan.image)
            continue
        joined = _with_contrasts(scan, [scan.contrasts[name] for name in wanted])
        if (cases[index], joined.image) not in seen:  # else only an unwanted contrast was rerun
            seen.add((cases[index], joined.image))
            chosen[index] = joined
    if lacking:
        text = f"Scans left out for lack of one of {', '.join(wanted)}: {len(lacking):,}."
        findings.append(Finding("warning", text, tuple(lacking)))
    return Choice(chosen, "|".join(wanted))


def _wanted_contrasts(
    offers: Sequence[Collection[str]], pattern: str | None, findings: list[Finding]
) -> list[str]:
    """Those that `pattern` names, or else those that most scans share; none without a choice."""
    counts = Counter(contrast for offer in offers for contrast in offer)
    overview = tuple(f"{name}: {n:,} of {len(offers):,} scans" for name, n in counts.most_common())
    named = {naming.split_contrast(each)[1] for each in _alternatives(pattern or "")}
    wanted = [name for name in named if name]
    if not counts.keys() & wanted:
        if all(len(offer) == 1 for offer in offers):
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
        having = [set(offer) for offer in offers if commonest in offer]
        wanted = list(set.intersection(*having))
    wanted.sort(key=naming.contrast_rank)
    text = f"Each scan is made of the contrasts {', '.join(wanted)}; --series picks others."
    findings.append(Finding("note", text, overview))
    return wanted


def _with_contrasts(scan: Found, files: Sequence[Found]) -> Found:
    source = ScanSource.of_contrasts([file.source for file in files])
    return replace(scan, image="|".join(file.image for file in files), source=source)
