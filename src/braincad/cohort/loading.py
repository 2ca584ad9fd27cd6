"""A table or folder becomes a Cohort. Headers may be read, but no pixels are."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from braincad.cohort.cells import CellReader, mask_values
from braincad.cohort.choosing import choose
from braincad.cohort.cohort import Cohort, Entry, Finding
from braincad.cohort.columns import names
from braincad.cohort.entries import SERIES_COLUMN, cohort_rows, make_entries
from braincad.cohort.folders import find_among
from braincad.cohort.layouts import Layout
from braincad.cohort.options import Options
from braincad.cohort.rosters import (
    Roster,
    folder_roster,
    layout_roster,
    scans_roster,
    table_roster,
)
from braincad.cohort.table import TABLES
from braincad.errors import InputError, listing
from braincad.scans.formats import VOLUMES, split_name
from braincad.scans.grids import check_orientation
from braincad.scans.volumes import lacks_orientation

__all__ = ["cohort_rows", "load_cohort", "load_scans"]


def load_cohort(
    data: str | Path,
    *,
    label: str | None = None,
    patient: str | None = None,
    covariates: Sequence[str] | None = None,
    images: str | Path | None = None,
    id: str | None = None,
    sheet: str | None = None,
    series: str | None = None,
    where: Sequence[str] = (),
    merge: Sequence[str] = (),
    orientation: str | None = None,
    mask_labels: Sequence[int] | str | None = None,
    labelled: bool = True,
) -> Cohort:
    """The scans of a table (CSV, TSV, XLSX) or folder, with what is known about each.

    `label` and `patient` pick columns, and `covariates` narrows the rest. `images` and `id` join
    a sheet of ids to a folder, and `sheet` picks among a workbook's. `series` picks DICOM series
    or contrasts. `where` keeps rows ("Age>=60") and `merge` joins labels ("dementia=0.5,1,2").
    `orientation` tells where the axes of Analyze volumes point ("ASL"), and `mask_labels` which
    values of a mask are lesion. Scans without a label are left out if `labelled`.
    """
    path, findings = Path(data), list[Finding]()
    options = Options(
        label,
        patient,
        _columns(covariates),
        images,
        id,
        sheet,
        _many(where),
        _many(merge),
        labelled,
    )
    _require(path)
    if split_name(path.name)[1] and not path.is_dir():
        raise InputError(f"{path} is one scan. Give a table or a folder of scans.")
    read = folder_roster if path.is_dir() else table_roster
    cohort = _cohort(
        path.resolve().name, [read(path, options, findings)], options, series, findings
    )
    return _as_read(cohort, orientation, mask_labels)


def load_scans(
    paths: Sequence[str | Path],
    *,
    label: str | None = None,
    patient: str | None = None,
    covariates: Sequence[str] | None = None,
    images: str | Path | None = None,
    id: str | None = None,
    sheet: str | None = None,
    series: str | None = None,
    where: Sequence[str] = (),
    merge: Sequence[str] = (),
    orientation: str | None = None,
    mask_labels: Sequence[int] | str | None = None,
) -> Cohort:
    """Scans to predict or outline, from files, folders and tables. Labels are optional.

    Files come first, then each folder and table. The options are those of `load_cohort`.
    """
    given = list(dict.fromkeys(map(Path, [paths] if isinstance(paths, str | Path) else paths)))
    options = Options(
        label, patient, _columns(covariates), images, id, sheet, _many(where), _many(merge), False
    )
    if not given:
        raise InputError("No scans were given. Name files, folders or a table.")
    files, rosters, findings = list[Path](), list[Roster](), list[Finding]()
    for path in given:
        _require(path)
        if path.is_dir():
            rosters.append(scans_roster(path, options, findings, alone=len(given) == 1))
        elif path.suffix.lower() in TABLES:
            rosters.append(table_roster(path, options, findings))
        else:
            files.append(path)
    if scans := find_among(files, findings):
        layout = Layout([scan.label or "" for scan in scans], [""] * len(scans), [()] * len(scans))
        rosters.insert(0, layout_roster("the files given", scans, layout, options, findings))
    if len(rosters) > 1:  # they would not share their columns
        options = replace(options, covariates=())
    name = given[0].resolve().name if len(given) == 1 else "scans"
    return _as_read(_cohort(name, rosters, options, series, findings), orientation, mask_labels)


def _require(path: Path) -> None:
    try:
        path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} does not exist, or cannot be reached. Check the path.") from error


def _many(texts: Sequence[str] | None) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts or ()


def _columns(texts: Sequence[str] | None) -> Sequence[str] | None:
    if isinstance(texts, str):
        return [name for name in texts.split(",") if name.strip()]
    return texts


def _cohort(
    name: str,
    rosters: Sequence[Roster],
    options: Options,
    series: str | None,
    findings: list[Finding],
) -> Cohort:
    scans = [scan for roster in rosters for scan in roster.scans]
    patients = names([patient or "" for roster in rosters for patient in roster.patients])
    owners = [patient or scan.image for patient, scan in zip(patients, scans, strict=True)]
    rows = [
        (n, row) if each.by_row else None for n, each in enumerate(rosters) for row in each.rows
    ]
    cases = [row or owner for row, owner in zip(rows, owners, strict=True)]
    choice = choose(scans, owners, cases, series, findings)
    entries, start = list[Entry](), 0
    for roster in rosters:
        chosen = enumerate(choice.scans[start : start + len(roster.scans)])
        kept = {index: scan for index, scan in chosen if scan}
        entries += make_entries(
            roster.table.take([roster.rows[index] for index in kept]),
            list(kept.values()),
            [roster.labels[index] for index in kept],
            [patients[start + index] for index in kept],
            reader=CellReader(roster.folder, findings),
            used=roster.used,
            covariates=options.covariates,
            findings=findings,
        )
        start += len(roster.scans)
    if not entries:
        causes = (
            f"{finding.text} ({listing(finding.items, 3)})" for finding in findings if finding.items
        )
        raise InputError(
            f"No scan of {name} is left. {' '.join(causes)} Check --series and --where."
        )
    table = rosters[0].table
    remembered = next(filter(None, table.cells(table.find(SERIES_COLUMN))), None)
    return Cohort(
        name, tuple(entries), tuple(dict.fromkeys(findings)), series=choice.pattern or remembered
    )


def _as_read(cohort: Cohort, orientation: str | None, labels: Sequence[int] | str | None) -> Cohort:
    """Put the options that decide how files are read into each scan's and mask's source."""
    entries, findings = list(cohort.entries), []
    volumes = [i for i, entry in enumerate(entries) if entry.source.format in VOLUMES.values()]
    analyze = [
        index
        for index in volumes
        if entries[index].source.format == "Analyze"
        and lacks_orientation(entries[index].source.files[0])
    ]
    if orientation:
        orientation = check_orientation(orientation)
        # Beside Analyze files, volumes whose headers do tell are believed.
        for index in analyze or volumes:
            source = replace(entries[index].source, orientation=orientation)
            entries[index] = replace(entries[index], source=source)
    elif unknown := [entries[i].image for i in analyze if not entries[i].source.orientation]:
        text = (
            "Analyze headers do not tell how the head lies, so the axes are taken to point left, "
            "anterior and superior (LAS). If the previews are not axial slices with the nose up, "
            "set --orientation."
        )
        findings.append(Finding("warning", text, tuple(unknown)))
    if labels:
        values = mask_values(labels)
        entries = [
            replace(e, mask=replace(e.mask, labels=values)) if e.mask else e for e in entries
        ]
    return cohort.with_entries(entries, *findings)
