"""Load tables, folders, files and images in memory as a cohort, and write one as a table again."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
import pandas as pd

from braincad.cohort.cells import CellReader, source_cell
from braincad.cohort.cohort import Cohort, Entry, Origin, Schema
from braincad.cohort.columns import (
    BOX_COLUMNS,
    KIND_COLUMNS,
    NumberReader,
    declared_kinds,
    has_boxes,
    read_categories,
    read_names,
)
from braincad.cohort.geometry import UnusedGeometryError, declare_geometry
from braincad.cohort.inputs import InputReader, ReadingOptions, checked_options
from braincad.cohort.layouts.catalogue import find_sheet
from braincad.cohort.layouts.contrast_names import with_contrast_names
from braincad.cohort.layouts.naming import SPLITS
from braincad.cohort.layouts.outlines import is_own_heading
from braincad.cohort.layouts.published import with_tcga_channels
from braincad.cohort.manifest import Manifest, Row, check_name
from braincad.cohort.series import select_series
from braincad.cohort.tables import NAMED_TABLE_SUFFIXES, Table, heading_key, refuse_other_file
from braincad.errors import Finding, InputError, ScanError, listing
from braincad.io.formats import format_of, split_name
from braincad.io.scan import Scan
from braincad.io.source import MaskSource, is_image

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage
    from PIL.Image import Image

CohortLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Cohort
_ScanLike: TypeAlias = (
    "str | os.PathLike[str] | pd.DataFrame | np.ndarray | SpatialImage | Image | Scan"
)
ScansLike: TypeAlias = "_ScanLike | Iterable[_ScanLike] | Cohort"

_UNNAMED = "scans"  # This names a cohort that comes from no single file or folder.
_ACCEPTED_SCANS = (
    "Give the path of a file, folder or table, a NumPy array, a nibabel image, a Scan or a "
    "DataFrame, or a list of these."
)

_SERIES_COLUMN = "series_pattern"
_STANDARD_COLUMNS = (
    *("image", "patient", "patient_source", "fold", "fold_group", "mask"),
    *(_SERIES_COLUMN, *KIND_COLUMNS.values()),
)
_RESERVED = {heading_key(name) for name in (*_STANDARD_COLUMNS, "label", "split", *BOX_COLUMNS)}
_COVARIATE_PREFIX = "covariate:"  # This marks a covariate whose name is reserved.


def load_cohort(
    data: CohortLike,
    *,
    labelled: bool = True,
    defaults: Mapping[str, Any] | None = None,
    **options: Unpack[ReadingOptions],
) -> Cohort:
    """Load the scans of a table or folder, with their labels, patients, masks and covariates.

    Files are found and their headers read. Few pixels are decoded.

    Parameters
    ----------
    data
        One of:

        - The path of a table (CSV, TSV, XLSX, XLS or ODS) with a row for each scan, or of a sheet
          of ids if `images` is given.
        - The path of a folder, such as one with a subfolder for each class.
        - A DataFrame, which is read as the same table would be from a CSV file. Its ``image`` and
          ``mask`` cells are paths relative to the working directory, arrays or nibabel images.
          A named index counts as a column.
        - A Cohort, which is returned as it is.
    labelled
        Whether labels are needed. If so, scans without one are left out and listed.
    defaults
        Reading options that were meant for other scans, such as a model's series. Unlike
        `options`, a `series`, `orientation`, `spacing` or `mask_labels` may then fit nothing.
    **options
        The reading options, which `ReadingOptions` lists and explains.

    Returns
    -------
    Cohort
        The scans in the order of the table, or of their paths. Its `findings` list what was
        guessed or left out, and its `schema` says how the columns were understood.

    Raises
    ------
    InputError
        If `data` is none of the above or cannot be understood, if an option does not fit it, or
        if no scan is left.
    TypeError
        If a keyword is not a reading option.

    See Also
    --------
    load_scans : Load single scans, or several inputs at once, without needing labels.

    Examples
    --------
    >>> load_cohort("scans.csv", label="CDR", where="Age>=60")  # doctest: +SKIP
    >>> load_cohort(pd.DataFrame({"image": arrays, "label": labels}))  # doctest: +SKIP
    """
    reader = _reader("load_cohort", options, defaults, labelled=labelled)
    if isinstance(data, Cohort):
        return _already_loaded(data, reader.given)
    if isinstance(data, pd.DataFrame):
        cohort = _build_cohort(_UNNAMED, [reader.table(data)], reader)
        return _with_origin(cohort, "load_cohort", [data], reader)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"A cohort cannot be loaded from {_described(data)}. Give the path of a table or "
            "folder, or a DataFrame whose image column holds paths, arrays or nibabel images."
        )
    path = _existing(data)
    if path.is_dir():
        manifest = reader.cohort_folder(path)
    elif split_name(path.name)[1]:
        raise InputError(f"{path} is one scan. Give a table or a folder of scans.")
    else:
        manifest = reader.table(path)
    cohort = _build_cohort(path.resolve().name, [manifest], reader)
    return _with_origin(cohort, "load_cohort", [path], reader)


def load_scans(
    scans: ScansLike,
    *,
    defaults: Mapping[str, Any] | None = None,
    **options: Unpack[ReadingOptions],
) -> Cohort:
    """Load scans to predict or segment, from any mixture of files, folders, tables and images.

    Labels are optional. Files are found and their headers read. Few pixels are decoded.
    Images in memory are copied.

    Parameters
    ----------
    scans
        One of the following, or a list, tuple, Series or generator of them:

        - The path of a file, a folder or a table. A path that is repeated counts once. Files that
          belong together, such as a DICOM series or a scan and its mask, form one scan.
        - An array, which is always one scan. It is a 2D image if it is shaped (rows, columns) or
          (rows, columns, 3 or 4), and otherwise a volume whose axes are taken as RAS.
        - A nibabel image, a Pillow image or a `Scan`.
        - A DataFrame, as for `load_cohort`.

        A Cohort, given alone, is returned as it is.
    defaults
        Reading options that need not fit these scans, as for `load_cohort`.
    **options
        The reading options, which `ReadingOptions` lists and explains.

    Returns
    -------
    Cohort
        First the files and images in the order given, then the scans of each folder and table.
        An image in memory is named after its file if it has one, or else like ``array-1``.
        Covariates are kept only if there is a single table.

    Raises
    ------
    InputError
        If `scans` is empty or holds anything else, if a path does not exist, if an option does
        not fit, or if no scan is left.
    TypeError
        If a keyword is not a reading option.

    Examples
    --------
    >>> load_scans(["head.nii.gz", array, nibabel_image])  # doctest: +SKIP
    >>> load_scans("dicom/", series="t1").entries[0].source.read()  # doctest: +SKIP
    """
    reader = _reader("load_scans", options, defaults, labelled=False)
    if isinstance(scans, Cohort):
        return _already_loaded(scans, reader.given)
    items = _items(scans)
    singles, manifests = [], []
    for item in items:
        is_table_file = isinstance(item, Path) and item.suffix.lower() in NAMED_TABLE_SUFFIXES
        if isinstance(item, Path) and item.is_dir():
            manifests.append(reader.scan_folder(item, alone=len(items) == 1))
        elif is_table_file or isinstance(item, pd.DataFrame):
            manifests.append(reader.table(item))
        else:
            singles.append(item)
    if singles:
        manifests.insert(0, reader.single_scans(singles))
    is_one_path = len(items) == 1 and isinstance(items[0], Path)
    name = items[0].resolve().name if is_one_path else _UNNAMED
    return _with_origin(_build_cohort(name, manifests, reader), "load_scans", items, reader)


def load_any(data: ScansLike, **options: Unpack[ReadingOptions]) -> Cohort:
    """Load whatever `load_cohort` or `load_scans` takes, with the labels that it has, if any."""
    if isinstance(data, Cohort):
        return load_scans(data, **options)
    first, *others = items = _items(data)
    is_scan = is_image(first) or (isinstance(first, Path) and first.is_file() and format_of(first))
    if others or is_scan:
        return load_scans(items, **options)
    cohort = load_cohort(first, labelled=False, **options)
    # A folder's only table, whatever its name, is read if it can label the scans.
    is_folder = isinstance(first, Path) and first.is_dir()
    if is_folder and not cohort.classes and (sheet := find_sheet(first, any_name=True)):
        try:
            return load_cohort(first, **options)
        except InputError as error:
            return cohort.with_findings(
                Finding("warning", f"{sheet.name} gives no labels. {error}")
            )
    return cohort


def _reader(
    function: str, options: Mapping[str, Any], defaults: Mapping[str, Any] | None, *, labelled: bool
) -> InputReader:
    given, optional = (checked_options(each or {}, function) for each in (options, defaults))
    return InputReader(given, labelled=labelled, defaults=optional)


def _with_origin(
    cohort: Cohort, loader: str, items: Sequence[object], reader: InputReader
) -> Cohort:
    """Note in a cohort that `loader` made it from these `items`."""
    paths = tuple(map(str, items)) if all(isinstance(item, Path) for item in items) else ()
    defaults = dict(reader.options)
    options = {name: defaults.pop(name) for name in reader.given} | {"defaults": defaults}
    if loader == "load_cohort":
        options["labelled"] = reader.labelled
    tables, rows = tuple(reader.tables), dict(reader.row_counts)
    origin = Origin(loader, paths, options, Path.cwd(), tables, rows, cohort.digest())
    return replace(cohort, origin=origin)


def _already_loaded(cohort: Cohort, options: Sequence[str]) -> Cohort:
    if options:
        raise InputError(
            f"The cohort {cohort.name} is already loaded, so {', '.join(options)} cannot apply. "
            "Give reading options together with its table or folder."
        )
    return cohort


def _items(scans: object) -> list[Any]:
    """List what `load_scans` was given, as distinct existing Paths, data frames and images."""
    items: list[Any] = []
    paths = set()
    for item in scans if isinstance(scans, Iterable) and _is_sequence(scans) else [scans]:
        if isinstance(item, str | os.PathLike):
            if (path := _existing(item)) not in paths:
                paths.add(path)
                items.append(path)
        elif isinstance(item, pd.DataFrame) or is_image(item):
            items.append(item)
        else:
            which = "" if item is scans else ", which is among those given"
            raise InputError(
                f"Scans cannot be loaded from {_described(item)}{which}. {_ACCEPTED_SCANS}"
            )
    if not items:
        raise InputError(f"No scans were given. {_ACCEPTED_SCANS}")
    return items


def _is_sequence(value: Iterable[object]) -> bool:
    """Tell whether an iterable holds several inputs. An array does only if it holds no pixels."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "OUT"
    return not isinstance(value, str | bytes | os.PathLike | Mapping | pd.DataFrame)


def _described(value: object) -> str:
    return "None" if value is None else f"an object of type {type(value).__name__}"


def _existing(name: "str | os.PathLike[str]") -> Path:
    path = Path(os.fsdecode(name))
    try:
        path.stat()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{os.fsdecode(name)} does not exist, or cannot be reached. Check the path."
        ) from error
    check_name(path.resolve().name)
    if path.is_file() and not split_name(path.name)[1]:
        with suppress(OSError):  # Its reader reports that.
            refuse_other_file(path)
    return path


def _build_cohort(name: str, manifests: Sequence[Manifest], reader: InputReader) -> Cohort:
    """Select series among the scans of `manifests`, and gather those that remain as a cohort."""
    options, findings = reader.options, reader.findings
    rows = [row for manifest in manifests for row in manifest.rows]
    if len(manifests) > 1:  # A patient who appears in several inputs gets one spelling.
        for row, patient in zip(rows, read_names([row.patient or "" for row in rows]), strict=True):
            row.patient = patient
    reader.check_table_options()
    for row in rows:
        for part in (row, *(row.contrasts or {}).values()):
            part.source = with_contrast_names(part.source)
    lenient = "series" not in reader.given
    selected, series = select_series(rows, options.get("series"), findings, lenient=lenient)
    scans = [[new for row in each.rows for new in selected.get(row, (row,))] for each in manifests]
    assumed_axes = _declare_geometry([row for rows in scans for row in rows], reader)

    entries, schema, covariates, kinds = [], Schema(), {}, {}
    for manifest, kept in zip(manifests, scans, strict=True):
        table = manifest.table.take([row.line for row in kept])
        entries += _entries(kept, table, reader)
        headings, numbers = {}, NumberReader(table)
        if len(manifests) == 1:  # Several inputs would not share their columns.
            schema = manifest.schema
            headings = _covariate_headings(table, manifest.other_headings, options)
        elif options.get("covariates"):
            raise InputError("--covariates needs a single table. Give one, or leave it out.")
        declared = declared_kinds(table, headings, options)
        schema = replace(schema, declared=tuple(name for name in headings if name in declared))
        for each, heading in headings.items():
            kinds[each], covariates[each] = numbers.covariate(heading, findings, declared.get(each))
    if not entries:
        causes = (f"{each.text} ({listing(each.items, 3)})" for each in findings if each.items)
        raise InputError(
            f"No scan of {name} is left. {' '.join(causes)} Check --series and --where."
        )
    if "mask_labels" in reader.given:
        _check_mask_labels(entries, options.get("mask_labels") or ())
    contrasts = {entry.source.contrast_names for entry in entries} - {()}
    if len(contrasts) == 1:
        schema = replace(schema, contrasts=contrasts.pop())
    first = manifests[0].table
    recorded = next(filter(None, first.cells(first.find(_SERIES_COLUMN))), None)
    return Cohort.from_entries(
        name,
        entries,
        covariates=covariates,
        schema=replace(schema, covariates=kinds, series=series or recorded),
        findings=list(dict.fromkeys(findings + assumed_axes)),
    )


def _declare_geometry(rows: Sequence[Row], reader: InputReader) -> list[Finding]:
    """Apply `orientation` and `spacing`, but pass over a mere default that fits no scan."""
    options: dict[str, Any] = {
        name: reader.options.get(name) for name in ("orientation", "spacing")
    }
    while True:
        try:
            return declare_geometry(rows, **options)
        except UnusedGeometryError as error:
            if error.option in reader.given:
                raise
            options[error.option] = None


def _check_mask_labels(entries: Sequence[Entry], wanted: Iterable[object]) -> None:
    """Refuse `mask_labels` that no mask has. Masks are read until one has them."""
    if not any(map(_has_labelled_lesion, entries)):
        labels = ",".join(map(str, wanted))
        cause = "no mask has such a value" if any(e.mask for e in entries) else "no scan has a mask"
        raise InputError(
            f"--mask-labels is {labels}, but {cause}. Name the values that are lesion, or leave it "
            "out to take all but 0."
        )


def _has_labelled_lesion(entry: Entry) -> bool:
    if not entry.mask or entry.mask.polygons is not None:
        return False
    try:
        return bool(entry.mask.read(entry.source.read()).labels.any())
    except ScanError:  # That is the cause to report, which reading the scans will do.
        return True


def _entries(rows: Sequence[Row], table: Table, reader: InputReader) -> list[Entry]:
    """Make an entry for each scan, from its row and the standard columns of `table`, in step."""
    folds = read_categories(table.cells(table.find("fold")))
    splits = [SPLITS.get(cell.casefold()) for cell in table.cells(_split_column(table))]
    masks = _masks(rows, table, reader)
    boxes = NumberReader(table).boxes()
    sources = [cell.casefold() for cell in table.cells(table.find("patient_source"))]
    if unknown := set(sources) - {"", "given", "estimated"}:
        raise InputError(
            f"{table.place(sources.index(min(unknown)))}: patient_source is {min(unknown)!r}. "
            "Write given or estimated."
        )
    return [
        Entry(
            row.image,
            with_tcga_channels(row.source),
            row.label,
            row.patient,
            sources[index] == "estimated" and row.patient is not None,
            folds[index],
            splits[index],
            masks[index],
            boxes[index] or row.box,
        )
        for index, row in enumerate(rows)
    ]


def _split_column(table: Table) -> str | None:
    """Find the column `split`, unless it holds other values than train and test: a covariate."""
    heading = table.find("split")
    values = {cell.casefold() for cell in set(table.cells(heading))}
    return heading if values <= {"", *SPLITS} else None


def _masks(rows: Sequence[Row], table: Table, reader: InputReader) -> list[MaskSource | None]:
    """Take each scan's mask from the column `mask`, or else the one that was found beside it."""
    masks = [row.mask for row in rows]
    if heading := table.find("mask"):
        named = CellReader(table, table.folder, reader.findings).masks(heading)
        for index, mask in enumerate(named):
            if mask and index and rows[index].line == rows[index - 1].line:
                raise InputError(
                    f"{table.place(index)} names several scans and one mask, "
                    f"{table.columns[heading][index]}. Give each scan a row of its own."
                )
            masks[index] = mask or masks[index]
    if labels := reader.options.get("mask_labels"):
        return [mask and replace(mask, labels=tuple(map(int, labels))) for mask in masks]
    return masks


def _covariate_headings(table: Table, others: list[str], options: ReadingOptions) -> dict[str, str]:
    """Map each covariate's name to its heading: those asked for, or else the unused `others`."""
    if (wanted := options.get("covariates")) is not None:
        remedy = "Name some of them in --covariates."
        headings = [
            table.find(_COVARIATE_PREFIX + name) or table.require(name, remedy) for name in wanted
        ]
    else:
        standard = _STANDARD_COLUMNS + BOX_COLUMNS if has_boxes(table) else _STANDARD_COLUMNS
        used = {*map(table.find, standard), _split_column(table)}
        headings = [heading for heading in others if heading not in used]
    by_name = {each.removeprefix(_COVARIATE_PREFIX).strip() or each: each for each in headings}
    if clashes := set(headings) - set(by_name.values()):
        raise InputError(f"{table.name} has two covariates called {min(clashes)}. Rename one.")
    return by_name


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
    if "fold_group" in cohort.table:
        for row, group in zip(rows, cohort.codes("fold_group"), strict=True):
            row["fold_group"] = str(group + 1)
    for name, values in cohort.covariates.items():
        heading = _COVARIATE_PREFIX + name if heading_key(name) in _RESERVED else name
        for row, value in zip(rows, values, strict=True):
            row[heading] = _covariate_cell(value)
    for kind, heading in KIND_COLUMNS.items():
        if names := [n for n in cohort.schema.declared if cohort.schema.covariates[n] == kind]:
            for row in rows:
                row[heading] = "|".join(names)
    return rows


def outline_cells(cohort: Cohort) -> list[dict[str, str]]:
    """Write each scan's label, patient and other cells, by which outlines.csv is a cohort too."""
    rows = cohort_rows(cohort.with_columns(mask=None, box=None), Path())
    filled = [name for name in rows[0] if name != "image" and any(row[name] for row in rows)]
    headings = {name: _COVARIATE_PREFIX + name if is_own_heading(name) else name for name in filled}
    return [{heading: row[name] for name, heading in headings.items()} for row in rows]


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
