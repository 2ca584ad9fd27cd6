"""Series selection: which of a patient's DICOM series, files and contrasts make up the scans.

Every scan that was found is taken apart into its volumes. Some are chosen, by the user's pattern or
by `_choose_by_default`, and those that are contrasts of one another are joined again.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from braincad.cohort.layouts import naming, sequences
from braincad.cohort.manifest import Row, report_left_out
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import split_name
from braincad.io.source import ScanSource

# A diffusion or functional series is the default only if twice as many people have it.
_WEIGHT_OF_NON_STRUCTURAL = 0.5

_finding = partial(Finding, topic="series")


@dataclass(eq=False)
class _Volume:
    """One DICOM series, file or channel that can be selected."""

    row: Row  # The scan as part of which it was found.
    image: str
    source: ScanSource
    contrast: str | None
    kind: str  # What tells it from its patient's other volumes: a description, or words of a name.
    group: Hashable  # Equal for volumes that were found as the contrasts of one scan.

    @property
    def person(self) -> Hashable:
        return self.row.patient or self.row.case

    @property
    def family(self) -> str:
        """What it has in common with the same series from another site."""
        return self.contrast or self.kind.casefold()

    @property
    def visit(self) -> Hashable:
        return self.row.case, sequences.visit_in(self.image)

    @property
    def stem(self) -> str:
        name = self.source.name if self.source.in_memory else self.source.files[0].name
        return split_name(name)[0]


class _Choice(NamedTuple):
    """The chosen volumes, as the scans that they form."""

    scans: list[list[_Volume]]
    pattern: str | None = None  # It makes the same choice among other scans.


def select_series(
    rows: Sequence[Row], pattern: str | None, findings: list[Finding], *, lenient: bool = False
) -> tuple[dict[Row, list[Row]], str | None]:
    """Select the series, files and contrasts that `pattern` names, or else the commonest.

    Without a pattern, nothing is selected unless some case has a choice. A `lenient` pattern, such
    as a model's, leaves alone the files that have no alternative.

    Returns the scans, none or more, that take the place of each row that took part, and a pattern
    that makes the same selection among other scans, or None if none was made.
    """
    unwanted = _leave_out_non_scans(rows, findings)
    strict = bool(pattern) and not lenient
    # A damaged DICOM file has no description. It is kept, to be listed as unreadable.
    offered = [
        row
        for row in rows
        if (strict or not (row.is_fixed or (row.is_picture and not row.contrasts)))
        if row not in unwanted and not (row.series and row.series.description is None)
    ]
    volumes = _volumes_of(offered, split=strict)
    if not pattern:
        choice = _choose_by_default(volumes, findings)
    elif strict:
        choice = _choose_strictly(volumes, pattern, findings)
    else:
        choice = _choose_leniently(volumes, pattern, findings)
    _report_losses(volumes, [volume for scan in choice.scans for volume in scan], findings)
    replaced: dict[Row, list[Row]] = {row: [] for row in (*unwanted, *offered)}
    for scan in choice.scans:
        replaced[scan[0].row].append(_as_row(scan))
    _report_mixtures([new for row in rows for new in replaced.get(row, (row,))], findings)
    return replaced, choice.pattern


def _leave_out_non_scans(rows: Sequence[Row], findings: list[Finding]) -> set[Row]:
    """List and return localisers, phase images, and the 2D images of those who have a volume."""
    localisers = [row for row in rows if row.series and row.series.localiser]
    report_left_out(findings, "Localisers", localisers)
    phases = [row for row in rows if row.series and row.series.phase]
    report_left_out(findings, "Phase images", phases)
    unwanted = {*localisers, *phases}
    in_3d = {
        row.case
        for row in rows
        if row.is_volume_file or (row.series and row.series.n_slices > 1 and row not in unwanted)
    }
    pictures = [row for row in rows if row.is_picture and row.case in in_3d] if in_3d else []
    what = "2D images of patients who have a volume"
    report_left_out(findings, what, pictures, "warning", "pictures beside volumes")
    return unwanted.union(pictures)


def _volumes_of(rows: Sequence[Row], *, split: bool) -> list[_Volume]:
    """Take scans apart. Those that a table or a 4D file holds together come apart if `split`."""
    volumes: dict[Hashable, _Volume] = {}
    for row in rows:
        for volume in _parts(row, split=split):  # Runs share their other contrasts.
            volumes.setdefault((row.case, volume.image, volume.contrast), volume)
    _describe_files([each for each in volumes.values() if not each.kind and not each.row.series])
    for volume in volumes.values():
        volume.kind = volume.kind or volume.contrast or "unnamed"
    return list(volumes.values())


def _parts(row: Row, *, split: bool) -> Iterator[_Volume]:
    source, names = row.source, row.source.contrast_names
    if row.contrasts:
        group = row.case, row.file.parent, naming.tokens(row.stem)
        for name, part in row.contrasts.items():
            yield _Volume(row, part.image, part.source, name, part.kind or "", group)
    elif split and source.channels and len(names) == len(source.channels):
        for channel, name in zip(source.channels, names, strict=True):
            one = replace(source, channels=(channel,), contrast_names=(name,))
            yield _Volume(row, row.image, one, name, name, row)
    elif split and len(source.counts) == len(names) == row.image.count("|") + 1:
        starts = accumulate(source.counts, initial=0)
        for n, (image, start) in enumerate(zip(row.image.split("|"), starts, strict=False)):
            files, spelling = source.files[start : start + source.counts[n]], source.names[n]
            spellings = () if spelling == str(files[0]) else (spelling,)
            one = replace(source, files=files, counts=(), spellings=spellings)
            yield _Volume(row, image, replace(one, contrast_names=(names[n],)), names[n], "", row)
    else:
        kind = (row.series.description if row.series else row.kind) or ""
        contrast = names[0] if len(names) == 1 else None
        yield _Volume(row, row.image, source, contrast, kind, row)


def _grouped(
    volumes: Iterable[_Volume], key: Callable[[_Volume], Hashable]
) -> dict[Hashable, list[_Volume]]:
    groups = defaultdict(list)
    for volume in volumes:
        groups[key(volume)].append(volume)
    return groups


def _describe_files(volumes: Sequence[_Volume]) -> None:
    """Set each file's kind to the words of its path that tell it from its patient's other files.

    A folder of many people may have been taken for one patient's. So a word that is no technical
    term counts only if other patients have it too, and the files' names start with one number.
    """
    words = {volume: sequences.descriptive_words(volume.stem) for volume in volumes}
    cases = _grouped(volumes, lambda volume: volume.row.case).values()
    n_cases = Counter(word for case in cases for word in {w for each in case for w in words[each]})
    for case in cases:
        shared = set.intersection(*(set(words[volume]) for volume in case))
        numbers = {tuple(re.findall(r"(?<![Tt])\d+", volume.stem)[:1]) for volume in case}
        for volume in case:
            folders = naming.tokens(" ".join(volume.row.folders))
            telling = [
                word
                for word in words[volume]
                if sequences.is_technical(word)
                or (word not in shared and n_cases[word] > 1 and len(numbers - {()}) < 2)
            ]
            technical = filter(sequences.is_technical, folders if len(case) > 1 else ())
            volume.kind = "_".join(dict.fromkeys([*technical, *telling]))


def _with_a_choice(volumes: Iterable[_Volume], key: Callable[[_Volume], Hashable]) -> set[_Volume]:
    """Find the volumes that share their `key` with a volume of another kind."""
    groups = _grouped(volumes, key).values()
    mixed = (each for each in groups if len({(v.family, v.kind.casefold()) for v in each}) > 1)
    return {volume for group in mixed for volume in group}


def _is_negotiable(volume: _Volume, with_choice: set[_Volume]) -> bool:
    """Tell whether anything speaks against a volume. A patient's only file, if unnamed, is kept."""
    return bool(volume.row.series or volume.contrast or volume in with_choice)


def _choose_by_default(volumes: Sequence[_Volume], findings: list[Finding]) -> _Choice:
    """Choose the structural series that most people have, and the contrasts that come with it."""
    with_choice = _with_a_choice(volumes, lambda volume: volume.row.case)
    if not with_choice:
        if len({volume.kind for volume in volumes if volume.row.series}) > 1:
            findings.append(
                _finding("note", "The DICOM series differ by name.", _overview(volumes))
            )
        return _Choice([[volume] for volume in volumes])
    # A user who names a folder that holds one series wants that series.
    mixed = _with_a_choice(volumes, lambda volume: volume.row.origin)
    free = [
        volume
        for volume in volumes
        if _is_negotiable(volume, with_choice) and (not volume.row.origin or volume in mixed)
    ]
    families = _grouped(sorted(free, key=lambda volume: volume.family), lambda each: each.family)
    commonest = max(families.values(), key=_family_rank)[0]
    best = _best_of_each_visit(free)
    groups = _grouped(best, lambda volume: volume.group).values()
    offers = [dict.fromkeys(volume.family for volume in group) for group in groups]
    offers = [offer for offer in offers if commonest.family in offer]
    wanted = [name for name in offers[0] if all(name in offer for offer in offers)]
    if sequences.is_structural(commonest.contrast) and commonest.row.layout != "nnU-Net":
        wanted = [each for each in wanted if each == commonest.family or each in naming.CONTRASTS]
    scans = _join([volume for volume in best if volume.family in wanted], wanted)
    _report_choice(scans, free, findings, asked=False)
    kinds = {volume.kind for scan in scans for volume in scan}
    pattern = None if wanted == ["unnamed"] else "|".join(sequences.in_order(wanted))
    if commonest.row.series and len(kinds) == 1:
        pattern = _quoted_if_needed([min(kinds).casefold()], min(kinds), scans, free)
    fixed = set(volumes).difference(free)
    return _Choice(scans + [[volume] for volume in volumes if volume in fixed], pattern)


def _family_rank(volumes: Sequence[_Volume]) -> tuple[object, ...]:
    """Rank a series by its people. Ties go to a T1, a known contrast, and then the larger."""
    contrast = volumes[0].contrast
    usable = [each for each in volumes if not (each.row.series and each.row.series.repeats)]
    weight = 1 if sequences.is_structural(contrast) else _WEIGHT_OF_NON_STRUCTURAL
    order = naming.CONTRASTS.index(contrast) if contrast in naming.CONTRASTS else None
    return (
        len({volume.person for volume in usable}) * weight,
        weight,
        contrast == "t1",
        order is not None,
        volumes[0].kind == "unnamed" and not volumes[0].row.series,
        max((each.row.series.n_slices for each in usable if each.row.series), default=0),
        -(order or 0),
        volumes[0].source.n_bytes,
    )


def _best_of_each_visit(volumes: Sequence[_Volume], exact: Sequence[str] = ()) -> list[_Volume]:
    """Keep one kind of each contrast at each visit: the commonest, and then the plainest.

    So "MPRAGE" wins over "MPRAGE Repeat", and T1 over T1_bias. A kind in `exact` comes first.
    """
    kinds = _grouped(volumes, lambda volume: volume.kind.casefold())
    people = {kind: len({volume.person for volume in each}) for kind, each in kinds.items()}

    def rank(volume: _Volume) -> tuple[object, ...]:
        kind, series = volume.kind.casefold(), volume.row.series
        usable, slices = (not series.repeats, series.n_slices > 1) if series else (True, True)
        return usable, kind in exact, volume.row.preferred, people[kind], slices, -len(kind), kind

    kept: set[_Volume] = set()
    for rivals in _grouped(volumes, lambda volume: (volume.visit, volume.family)).values():
        best = max(map(rank, rivals))
        kept.update(volume for volume in rivals if rank(volume) == best)
    return [volume for volume in volumes if volume in kept]


def _join(volumes: Sequence[_Volume], needed: Sequence[str] = ()) -> list[list[_Volume]]:
    """Join volumes as the contrasts of scans, and drop the scans that lack one that is `needed`.

    Volumes that were not found together are joined only if their visit has one of each contrast.
    If a contrast was acquired several times, each run is a scan, and shares the other contrasts.
    """
    groups, apart = [], []
    for group in _grouped(volumes, lambda volume: volume.group).values():
        if {volume.family for volume in group} >= set(needed):
            groups.append(group)
        else:
            apart += group
    for visit in _grouped(apart, lambda volume: volume.visit).values():
        if sorted(volume.family for volume in visit) == sorted(needed):
            groups.append(visit)
    scans = []
    for group in groups:
        runs = _grouped(group, lambda volume: volume.family)
        order = list(map(str, runs))
        if group[0].row.contrasts or len({volume.row for volume in group}) > 1:
            order = sequences.in_order(order)  # A table's cell or a 4D file keeps its own order.
        for run in range(max(map(len, runs.values()))):
            scans.append([runs[name][min(run, len(runs[name]) - 1)] for name in order])
    return scans


def _as_row(scan: Sequence[_Volume]) -> Row:
    first = scan[0]
    if len(scan) == 1 and first.source is first.row.source:
        return first.row
    image = "|".join(dict.fromkeys(volume.image for volume in scan))
    source = ScanSource.of_contrasts([volume.source for volume in scan])
    mask = next((volume.row.mask for volume in scan if volume.row.mask), None)
    return replace(first.row, image=image, source=source, mask=mask)


def _choose_strictly(volumes: Sequence[_Volume], pattern: str, findings: list[Finding]) -> _Choice:
    """Apply the user's pattern. Among rows that name folders, one that names a file keeps it."""
    choice = _choose(volumes, pattern, findings)
    chosen = [volume for scan in choice.scans for volume in scan]
    if all(volume.row.is_fixed for volume in volumes):
        return choice
    cases = {volume.row.case for volume in chosen}
    own = [each for each in volumes if each.row.is_fixed and each.row.case not in cases]
    if own := [volume for volume in own if not volume.row.origin]:
        text = f"Rows that name their own series keep it, whatever --series says: {len(own):,}."
        findings.append(_finding("warning", text, tuple(volume.image for volume in own)))
    return choice._replace(scans=choice.scans + _join(own))


def _choose_leniently(volumes: Sequence[_Volume], pattern: str, findings: list[Finding]) -> _Choice:
    """Apply a pattern that was meant for other scans, or failing that its contrast."""
    with_choice = _with_a_choice(volumes, lambda volume: volume.row.case)
    free = [volume for volume in volumes if _is_negotiable(volume, with_choice)]
    if not _matching(free, pattern) and '"' not in pattern and "|" not in pattern:
        contrast = sequences.contrast_in(pattern)
        pattern = contrast if contrast and _matching(free, contrast) else pattern
    try:
        choice = _choose(free, pattern, findings)
    except InputError:
        if with_choice or any(volume.row.series for volume in free):
            raise
        return _Choice([[volume] for volume in volumes])
    fixed = set(volumes).difference(free)
    return choice._replace(scans=choice.scans + [[each] for each in volumes if each in fixed])


def _choose(volumes: Sequence[_Volume], pattern: str, findings: list[Finding]) -> _Choice:
    """Choose the volumes that match. If the pattern names several contrasts, a scan needs all."""
    alternatives = _alternatives(pattern)
    matched = _matching(volumes, pattern)
    contrasts = [sequences.spelled_contrast(each) for each in alternatives]
    needed = sequences.in_order(set(filter(None, contrasts))) if all(contrasts) else []
    if len(needed) < 2 or all(each.row.is_picture and not each.row.contrasts for each in matched):
        needed = []
    scans = _join(matched, needed)
    if not scans:
        has_dicom = any(volume.row.series for volume in volumes)
        what = "DICOM series" if has_dicom else "contrast or file name"
        problem = f"No {what} matches {pattern!r}."
        if matched:
            problem = f"No patient has all of the contrasts {pattern!r} at one visit."
        raise InputError(
            f"{problem} There are {listing(_overview(volumes), 30, '; ') or 'no series'}, such as "
            f"{listing((volume.image for volume in volumes), 2) or 'a table could name'}. Pick "
            "with --series, as in 't1|flair' or '*_bias', or leave it out."
        )
    _report_choice(scans, volumes, findings, asked=True)
    if all(contrasts) and not any(volume.row.series for volume in matched):
        return _Choice(scans, "|".join(sequences.in_order(set(filter(None, contrasts)))))
    return _Choice(scans, _quoted_if_needed(alternatives, pattern, scans, volumes))


def _alternatives(pattern: str) -> list[str]:
    """Split a pattern at its bars, unless it is one quoted description."""
    pattern = pattern.strip().casefold()
    if pattern.count('"') == 2 and pattern[0] == pattern[-1] == '"':
        return [pattern]
    return [each.strip() for each in pattern.split("|") if each.strip()]


def _matching(volumes: Sequence[_Volume], pattern: str) -> list[_Volume]:
    """Match each alternative as a whole name or a contrast, or failing that as a part of a name."""
    matched: set[_Volume] = set()
    for wanted in _alternatives(pattern):
        exact, contrast = wanted.strip('"'), sequences.spelled_contrast(wanted)
        found = [each for each in volumes if exact in _names(each, whole=True)]
        if contrast:
            is_found = set(found).__contains__
            found = [each for each in volumes if each.contrast == contrast or is_found(each)]
            found = _best_of_each_visit(found, [exact])
        if not found and exact == wanted:
            glob = wanted.replace("[", "[[]")
            glob = glob if "*" in wanted else f"*{glob}*"
            # In a file's name, t1 is never meant as a part of t1ce.
            able = [each for each in volumes if not contrast or each.row.series]
            found = [v for v in able if any(fnmatchcase(name, glob) for name in _names(v))]
            found = found or [v for v in able if fnmatchcase(v.image.casefold(), f"*{glob}")]
        matched.update(found)
    return [volume for volume in volumes if volume in matched]


def _names(volume: _Volume, *, whole: bool = False) -> list[str]:
    """List what a pattern may call a volume. Some names count only if they are given `whole`."""
    if series := volume.row.series:
        return [volume.kind.casefold(), series.number] if whole else [volume.kind.casefold()]
    names = [volume.stem, volume.image.rpartition("/")[2], volume.kind, volume.contrast or ""]
    return [name.casefold() for name in names[: None if whole else 2]]


def _quoted_if_needed(
    alternatives: list[str], pattern: str, scans: list[list[_Volume]], volumes: Sequence[_Volume]
) -> str:
    """Quote each description that is part of one left out, or T1 might later select "T1 post"."""
    used = {volume.kind.casefold() for scan in scans for volume in scan}
    others = {volume.kind.casefold() for volume in volumes} - used
    if not used <= set(alternatives):
        return pattern
    quoted = [
        f'"{each}"' if "|" in each or any(each in other for other in others) else each
        for each in alternatives
    ]
    return pattern if quoted == alternatives else "|".join(quoted)


def _overview(volumes: Sequence[_Volume]) -> tuple[str, ...]:
    """Say how many patients have each kind of volume, starting with the commonest."""
    total, lines = len({volume.person for volume in volumes}), []
    for kind, each in _grouped(volumes, lambda volume: volume.kind).items():
        people = {volume.person: volume.row.public_name for volume in each}
        examples = f" ({listing(sorted(people.values()), 5)})" if len(people) < total else ""
        line = f"{kind}: {len(people):,} of {total:,} patients{examples}"
        lines.append((-len(people), kind, line))
    return tuple(line for *_, line in sorted(lines))


def _report_choice(
    scans: list[list[_Volume]], volumes: Sequence[_Volume], findings: list[Finding], *, asked: bool
) -> None:
    """Say what was chosen. It is a warning if the choice may not be the user's."""
    used = _grouped((volume for scan in scans for volume in scan), lambda volume: volume.kind)
    is_one_scan = len(used) == max(map(len, scans))
    kinds = {volume.kind: volume.family for volume in volumes}
    if all(volume.row.contrasts for volume in volumes) and len(kinds) == len(set(kinds.values())):
        names = ", ".join(sequences.in_order(kinds[str(kind)] for kind in used))
        text = f"Each scan is made of the contrasts {names}; --series picks others."
        findings.append(_finding("note", text, _overview(volumes)))
        return
    is_dicom = any(volume.row.series for scan in scans for volume in scan)
    text = f"The {'DICOM ' if is_dicom else ''}series used: {listing(sorted(map(str, used)))}."
    is_everything = all(volume.kind in used for volume in volumes)
    if not asked:
        text += (
            " The default is the structural contrast that most patients have, and of that the "
            "commonest and plainest kind; --series picks another."
        )
    is_certain = is_one_scan and (asked or is_everything)
    findings.append(_finding("note" if is_certain else "warning", text, _overview(volumes)))


def _report_losses(
    volumes: Sequence[_Volume], chosen: Sequence[_Volume], findings: list[Finding]
) -> None:
    """List all that was not chosen, with a warning of the patients and rows that have no scan."""
    kept, people = set(chosen), {volume.person for volume in chosen}
    visits = {volume.visit for volume in chosen}
    others = [volume for volume in volumes if volume not in kept]
    lacking = (each for each in others if each.person not in people)
    absent = {volume.person: volume.row.public_name for volume in lacking}
    if absent:
        text = f"Patients left out for lack of the series: {len(absent):,}."
        names = tuple(sorted(absent.values()))
        findings.append(Finding("warning", text, names, topic="absent patients"))
    if lost := [v.image for v in others if v.person in people and v.visit not in visits]:
        text = f"Scans left out because their visit, row or folder lacks the series: {len(lost):,}."
        findings.append(_finding("warning", text, tuple(lost)))
    images = {volume.image for volume in chosen}.union(lost)
    if rest := tuple(dict.fromkeys(each.image for each in others if each.image not in images)):
        text = f"Other series and files left out, which --series can pick: {len(rest):,}."
        findings.append(_finding("note", text, rest))


def _report_mixtures(rows: Sequence[Row], findings: list[Finding]) -> None:
    """Warn if the scans that remain are of different contrasts, or may be."""
    counts = Counter("|".join(sorted(row.source.contrast_names)) for row in rows)
    if len(counts.keys() - {""}) > 1:
        overview = (
            f"{name or 'unknown'}: {n:,} of {len(rows):,} scans" for name, n in counts.most_common()
        )
        text = "The scans' names show different contrasts. Pick one with --series."
        doubt = "Its training scans were named as different contrasts, so it may tell those apart."
        findings.append(_finding("warning", text, tuple(overview), doubt))
    unnamed = defaultdict(list)
    for row in rows:
        if row.is_volume_file and row.patient and not (row.is_fixed or row.source.contrast_names):
            unnamed[row.case, sequences.visit_in(row.image)].append(row.image)
    if pooled := [image for images in unnamed.values() if len(images) > 1 for image in images]:
        text = (
            "Some patients have several volumes whose names do not tell their contrast, and each "
            "counts as a scan. If they differ in kind, pick one with --series, as in '*_1'."
        )
        findings.append(_finding("warning", text, tuple(pooled)))
