"""Manifests become the entries and covariates of a cohort, and a cohort becomes a table again."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from braincad.cohort.cells import CellReader, source_cell
from braincad.cohort.cohort import Cohort, Entry, Schema
from braincad.cohort.columns import (
    BOX_COLUMNS,
    NumberReader,
    has_boxes,
    read_categories,
    read_names,
)
from braincad.cohort.layouts.naming import SPLITS
from braincad.cohort.layouts.published import with_tcga_channels
from braincad.cohort.manifest import Manifest
from braincad.cohort.options import ReadingOptions
from braincad.cohort.series import select_series
from braincad.cohort.tables import Table, heading_key
from braincad.errors import Finding, InputError, listing
from braincad.io.formats import VOLUMES
from braincad.io.scan import Scan
from braincad.io.source import MaskSource, ScanSource
from braincad.io.volumes import lacks_orientation

_SERIES_COLUMN = "series_pattern"
_STANDARD_COLUMNS = ("image", "patient", "patient_source", "fold", "mask", _SERIES_COLUMN)
_RESERVED = {heading_key(name) for name in (*_STANDARD_COLUMNS, "label", "split", *BOX_COLUMNS)}
_COVARIATE_PREFIX = "covariate:"  # for a covariate whose name is reserved
_VOLUME_FORMATS = {*VOLUMES.values(), "nibabel"}

_AXES_ASSUMED = {  # by the format of a volume that does not say where its axes point
    "Analyze": (
        "Analyze headers do not tell how the head lies, so the axes are taken to point left, "
        "anterior and superior (LAS). If the previews are not axial slices with the nose up, "
        "set --orientation."
    ),
    "nibabel": (
        "These nibabel images do not tell how the head lies, so the axes are taken to point left, "
        "anterior and superior (LAS). Give NIfTI images with an affine, or set orientation."
    ),
    "array": (
        "A 3D array has no affine, so its axes are taken to point right, anterior and superior "
        "(RAS), and its voxels to be cubes. Give a nibabel image instead, or set orientation."
    ),
}


def build_cohort(
    name: str, manifests: Sequence[Manifest], options: ReadingOptions, findings: list[Finding]
) -> Cohort:
    """Select series among the scans of `manifests`, and gather those that remain as a cohort."""
    first = manifests[0]
    manifests, series = select_series(_unify_patients(manifests), options.get("series"), findings)
    entries = [entry for manifest in manifests for entry in _entries(manifest, findings)]
    schema, covariates = Schema(), {}
    if len(manifests) == 1:  # several inputs would not share their columns
        headings = _covariate_headings(manifests[0], options.get("covariates"))
        numbers, kinds = NumberReader(manifests[0].table), {}
        for covariate, heading in headings.items():
            kinds[covariate], covariates[covariate] = numbers.covariate(heading, findings)
        schema = Schema(first.headings.get("label"), first.headings.get("patient"), kinds)
    if not entries:
        causes = (f"{each.text} ({listing(each.items, 3)})" for each in findings if each.items)
        raise InputError(
            f"No scan of {name} is left. {' '.join(causes)} Check --series and --where."
        )
    entries = [entry._replace(source=with_tcga_channels(entry.source)) for entry in entries]
    entries = _oriented(entries, options.get("orientation"), findings)
    if labels := options.get("mask_labels"):
        entries = [_with_mask_labels(entry, labels) for entry in entries]
    recorded = filter(None, first.table.cells(first.table.find(_SERIES_COLUMN)))
    return Cohort.from_entries(
        name,
        entries,
        covariates=covariates,
        schema=replace(schema, series=series or next(recorded, None)),
        findings=list(dict.fromkeys(findings)),
    )


def _unify_patients(manifests: Sequence[Manifest]) -> Sequence[Manifest]:
    """Give a patient who appears in several inputs one spelling."""
    if len(manifests) == 1:
        return manifests
    ids = iter(read_names([row.patient or "" for each in manifests for row in each.rows]))
    return [
        each.with_rows(row._replace(patient=next(ids)) for row in each.rows) for each in manifests
    ]


def _entries(manifest: Manifest, findings: list[Finding]) -> list[Entry]:
    """Make an entry for each scan, with what the standard columns of its line say."""
    table = manifest.table
    folds = read_categories(table.cells(table.find("fold")))
    splits = table.cells(_split_column(table))
    masks = _masks(table, CellReader(manifest.folder, findings))
    boxes, estimated = NumberReader(table).boxes(), _estimated(table)
    return [
        Entry(
            row.image,
            row.source,
            row.label,
            row.patient,
            estimated[line] and row.patient is not None,
            folds[line],
            SPLITS.get(splits[line].casefold()),
            masks[line] or row.mask,
            boxes[line],
        )
        for line, row in enumerate(manifest.rows)
    ]


def _split_column(table: Table) -> str | None:
    """Find the column `split`, unless it holds other values than train and test: a covariate."""
    heading = table.find("split")
    values = {cell.casefold() for cell in set(table.cells(heading))}
    return heading if values <= {"", *SPLITS} else None


def _masks(table: Table, reader: CellReader) -> list[MaskSource | None]:
    """Read the column `mask`, and refuse a mask for a line that names several scans."""
    if not (heading := table.find("mask")):
        return [None] * len(table)
    masks = reader.masks(table, heading)
    for line in range(1, len(table)):
        if masks[line] and table.row_numbers[line] == table.row_numbers[line - 1]:
            raise InputError(
                f"{table.place(line)} names several scans and one mask, "
                f"{table.columns[heading][line]}. Give each scan a row of its own."
            )
    return masks


def _estimated(table: Table) -> list[bool]:
    """Read from the column `patient_source` whether each patient id was estimated."""
    cells = [cell.casefold() for cell in table.cells(table.find("patient_source"))]
    if unknown := set(cells) - {"", "given", "estimated"}:
        raise InputError(
            f"{table.place(cells.index(min(unknown)))}: patient_source is {min(unknown)!r}. "
            "Write given or estimated."
        )
    return [cell == "estimated" for cell in cells]


def _covariate_headings(manifest: Manifest, wanted: Sequence[str] | None) -> dict[str, str]:
    """Map each covariate's name to its heading: those `wanted`, or all with no other meaning."""
    table = manifest.table
    if wanted is not None:
        remedy = "Name some of them in --covariates."
        headings = [
            table.find(_COVARIATE_PREFIX + name) or table.require(name, remedy) for name in wanted
        ]
    elif manifest.kind in ("table", "sheet"):
        standard = _STANDARD_COLUMNS + BOX_COLUMNS if has_boxes(table) else _STANDARD_COLUMNS
        used = {*manifest.headings.values(), *map(table.find, standard), _split_column(table)}
        headings = [heading for heading in table.columns if heading not in used]
    else:
        headings = []
    by_name = {each.removeprefix(_COVARIATE_PREFIX).strip() or each: each for each in headings}
    if clashes := set(headings) - set(by_name.values()):
        raise InputError(f"{table.name} has two covariates called {min(clashes)}. Rename one.")
    return by_name


def _oriented(
    entries: list[Entry], orientation: str | None, findings: list[Finding]
) -> list[Entry]:
    """Give `orientation` to the volumes that lack one, or to all if none does.

    Without an `orientation`, report the volumes whose axes had to be assumed.
    """
    lacking = [index for index, entry in enumerate(entries) if _lacks_orientation(entry.source)]
    if orientation:
        volumes = (i for i, entry in enumerate(entries) if entry.source.format in _VOLUME_FORMATS)
        chosen = set(lacking or volumes)
        return [
            entry._replace(source=replace(entry.source, orientation=orientation))
            if index in chosen
            else entry
            for index, entry in enumerate(entries)
        ]
    assumed = [entries[index] for index in lacking if not entries[index].source.orientation]
    for kind, text in _AXES_ASSUMED.items():
        if images := [entry.image for entry in assumed if entry.source.format == kind]:
            findings.append(Finding("warning", text, tuple(images)))
    return entries


def _lacks_orientation(source: ScanSource) -> bool:
    """Tell whether a source is a volume that does not say where its axes point."""
    if image := source.image:
        if isinstance(image.content, Scan):
            return image.is_volume and not image.content.placed
        return image.is_volume and source.format == "array"
    return source.format == "Analyze" and lacks_orientation(source.files[0])


def _with_mask_labels(entry: Entry, labels: Sequence[int] | str) -> Entry:
    if not entry.mask:
        return entry
    return entry._replace(mask=replace(entry.mask, labels=tuple(map(int, labels))))


def cohort_rows(cohort: Cohort, folder: Path) -> list[dict[str, str]]:
    """Write a cohort as the rows of a table that, saved in `folder`, loads as the same cohort.

    All rows have the same columns. Images in memory are written by name, and do not load back.
    """
    folder = folder.resolve()
    rows = [_standard_cells(entry, folder, cohort.schema.series) for entry in cohort.entries]
    for name in ("fold", "split", "mask", *BOX_COLUMNS, _SERIES_COLUMN):
        if not any(row[name] for row in rows):
            for row in rows:
                del row[name]
    for name, values in cohort.covariates.items():
        heading = _COVARIATE_PREFIX + name if heading_key(name) in _RESERVED else name
        for row, value in zip(rows, values, strict=True):
            row[heading] = _covariate_cell(value)
    return rows


def _standard_cells(entry: Entry, folder: Path, series: str | None) -> dict[str, str]:
    box = dict(zip(BOX_COLUMNS, entry.box.numbers, strict=False)) if entry.box else {}
    given = "given" if entry.patient else ""
    return {
        "image": source_cell(entry.source, folder),
        "label": entry.label or "",
        "patient": entry.patient or "",
        "patient_source": "estimated" if entry.estimated else given,
        "fold": entry.fold or "",
        "split": entry.split or "",
        "mask": source_cell(entry.mask, folder) if entry.mask else "",
        **{name: str(box.get(name, "")) for name in BOX_COLUMNS},
        _SERIES_COLUMN: series or "",
    }


def _covariate_cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None or math.isnan(value) else repr(float(value)).removesuffix(".0")
