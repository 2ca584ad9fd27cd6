"""A table or folder becomes a Cohort. Headers may be read, but no pixels are."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Unpack

from braincad.cohort.choosing import Offer, choose
from braincad.cohort.cohort import Cohort, Entry, Finding, Schema
from braincad.cohort.columns import names
from braincad.cohort.entries import SERIES_COLUMN, cohort_rows, make_entries
from braincad.cohort.folders import check_name
from braincad.cohort.options import Keywords, Options
from braincad.cohort.rosters import Roster, files_roster, folder_roster, scans_roster, table_roster
from braincad.cohort.table import TABLES
from braincad.errors import InputError, listing
from braincad.io.formats import VOLUMES, split_name
from braincad.io.volumes import lacks_orientation

__all__ = ["cohort_rows", "load_cohort", "load_scans"]

CohortLike = str | Path | Cohort
ScansLike = CohortLike | Sequence[str | Path]


def load_cohort(data: CohortLike, *, labelled: bool = True, **keywords: Unpack[Keywords]) -> Cohort:
    """The scans of a table (CSV, TSV, XLSX) or folder, with what is known about each.

    `label` and `patient` pick columns, and `covariates` narrows the rest. `images` and `id` join
    a sheet of ids to a folder, and `sheet` picks among a workbook's. `series` picks DICOM series
    or contrasts. `where` keeps rows ("Age>=60") and `merge` joins labels ("dementia=0.5,1,2").
    `orientation` tells where the axes of Analyze volumes point ("ASL"), and `mask_labels` which
    values of a mask are lesion. Scans without a label are left out if `labelled`.
    """
    if isinstance(data, Cohort):
        return data
    path, findings = _existing(data), list[Finding]()
    options = Options.of(keywords, labelled=labelled)
    if split_name(path.name)[1] and not path.is_dir():
        raise InputError(f"{path} is one scan. Give a table or a folder of scans.")
    read = folder_roster if path.is_dir() else table_roster
    with _collector_paused():
        return _cohort(path.resolve().name, [read(path, options, findings)], options, findings)


def load_scans(paths: ScansLike, **keywords: Unpack[Keywords]) -> Cohort:
    """Scans to predict or outline, from files, folders and tables. Labels are optional.

    Files come first, then each folder and table. The options are those of `load_cohort`.
    """
    if isinstance(paths, Cohort):
        return paths
    given = [*dict.fromkeys(map(_existing, [paths] if isinstance(paths, str | Path) else paths))]
    if not given:
        raise InputError("No scans were given. Name files, folders or a table.")
    options, findings = Options.of(keywords, labelled=False), list[Finding]()
    with _collector_paused():
        rosters = _rosters(given, options, findings)
        if len(rosters) > 1:  # they would not share their columns
            options = replace(options, covariates=())
        name = given[0].resolve().name if len(given) == 1 else "scans"
        return _cohort(name, rosters, options, findings)


def _existing(name: str | Path) -> Path:
    try:
        Path(name).stat()
    except (OSError, ValueError) as error:
        raise InputError(f"{name} does not exist, or cannot be reached. Check the path.") from error
    check_name(Path(name).resolve().name)
    return Path(name)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes millions of lasting objects. Searching them for cycles took a third of it."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def _rosters(paths: Sequence[Path], options: Options, findings: list[Finding]) -> list[Roster]:
    files, rosters = [], []
    for path in paths:
        if path.is_dir():
            rosters.append(scans_roster(path, options, findings, alone=len(paths) == 1))
        elif path.suffix.lower() in TABLES:
            rosters.append(table_roster(path, options, findings))
        else:
            files.append(path)
    return [files_roster(files, options, findings), *rosters] if files else rosters


def _cohort(
    name: str, rosters: Sequence[Roster], options: Options, findings: list[Finding]
) -> Cohort:
    patients = names([patient or "" for roster in rosters for patient in roster.patients])
    choice = choose(_offers(rosters, patients), options.series, findings)
    entries, chosen, whose = list[Entry](), iter(choice.scans), iter(patients)
    for roster in rosters:
        count = len(roster.scans)
        kept = roster.with_scans([*islice(chosen, count)], [*islice(whose, count)])
        more, covariates = make_entries(kept, options.covariates, findings)
        entries += more
    if not entries:
        causes = (f"{each.text} ({listing(each.items, 3)})" for each in findings if each.items)
        raise InputError(
            f"No scan of {name} is left. {' '.join(causes)} Check --series and --where."
        )
    entries = _oriented(entries, options.orientation, findings)
    if labels := options.mask_labels:
        entries = [
            entry._replace(mask=replace(entry.mask, labels=labels)) if entry.mask else entry
            for entry in entries
        ]
    table = rosters[0].table
    series = choice.pattern or next(filter(None, table.cells(table.find(SERIES_COLUMN))), None)
    kinds = {
        key: "categorical" if any(isinstance(value, str) for value in values) else "continuous"
        for key, values in covariates.items()
    }
    schema = Schema(covariates=kinds, series=series)
    return Cohort.from_entries(
        name, entries, covariates=covariates, schema=schema, findings=[*dict.fromkeys(findings)]
    )


def _offers(rosters: Sequence[Roster], patients: Sequence[str | None]) -> list[Offer]:
    """Each scan with those that it may stand in for: its row's, or its patient's in one folder."""
    offers, whose = [], iter(patients)
    for number, roster in enumerate(rosters):
        for scan, row, patient in zip(roster.scans, roster.rows, whose, strict=False):
            owner = patient or scan.image
            if roster.kind == "files":  # those of one folder count as that folder
                several = len(scan.source.files) > 1
                origin: object = scan.source.files[0].parent if several else scan.image
            else:
                origin = number if roster.kind == "folder" and len(rosters) > 1 else None
            case = (number, row) if roster.kind == "table" else (origin, number, owner)
            offers.append(Offer(scan, owner, case, origin))
    return offers


def _oriented(
    entries: list[Entry], orientation: str | None, findings: list[Finding]
) -> list[Entry]:
    """Give `orientation` to the volumes that lack one, or else report them."""
    volumes = {i: e.source for i, e in enumerate(entries) if e.source.format in VOLUMES.values()}
    analyze = {
        index: source
        for index, source in volumes.items()
        if source.format == "Analyze" and lacks_orientation(source.files[0])
    }
    if orientation:
        turned = analyze or volumes  # beside Analyze files, volumes that do tell are believed
        return [
            e._replace(source=replace(e.source, orientation=orientation)) if i in turned else e
            for i, e in enumerate(entries)
        ]
    if unknown := [entries[i].image for i, source in analyze.items() if not source.orientation]:
        text = (
            "Analyze headers do not tell how the head lies, so the axes are taken to point left, "
            "anterior and superior (LAS). If the previews are not axial slices with the nose up, "
            "set --orientation."
        )
        findings.append(Finding("warning", text, tuple(unknown)))
    return entries
