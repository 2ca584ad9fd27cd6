"""Load tables, folders, files and images in memory as a cohort."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.entries import build_cohort, cohort_rows
from braincad.cohort.inputs import InputReader
from braincad.cohort.manifest import check_name
from braincad.cohort.options import ReadingOptions, checked_options
from braincad.cohort.tables import TABLE_SUFFIXES
from braincad.errors import InputError
from braincad.io.formats import split_name
from braincad.io.scan import Scan
from braincad.io.source import is_image

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage
    from PIL.Image import Image

__all__ = ["CohortLike", "ReadingOptions", "ScansLike", "cohort_rows", "load_cohort", "load_scans"]

CohortLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Cohort
_ScanLike: TypeAlias = (
    "str | os.PathLike[str] | pd.DataFrame | np.ndarray | SpatialImage | Image | Scan"
)
ScansLike: TypeAlias = "_ScanLike | Iterable[_ScanLike] | Cohort"

_UNNAMED = "scans"  # the name of a cohort that comes from no single file or folder
_ACCEPTED_SCANS = (
    "Give the path of a file, folder or table, a NumPy array, a nibabel image, a Scan or a "
    "DataFrame, or a list of these."
)


def load_cohort(
    data: CohortLike, *, labelled: bool = True, **options: Unpack[ReadingOptions]
) -> Cohort:
    """Load the scans of a table or folder, with their labels, patients, masks and covariates.

    Files are found and some headers are read, but no pixels are decoded.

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
    **options
        The reading options, which `ReadingOptions` explains: `label`, `patient`, `covariates`,
        `images`, `id`, `sheet`, `series`, `where`, `merge`, `orientation` and `mask_labels`.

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
    reader = InputReader(checked_options(options, "load_cohort"), labelled)
    if isinstance(data, Cohort):
        return _already_loaded(data, reader.options)
    if isinstance(data, pd.DataFrame):
        return build_cohort(_UNNAMED, [reader.table(data)], reader.options, reader.findings)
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
    return build_cohort(path.resolve().name, [manifest], reader.options, reader.findings)


def load_scans(scans: ScansLike, **options: Unpack[ReadingOptions]) -> Cohort:
    """Load scans to predict or segment, from any mixture of files, folders, tables and images.

    Labels are optional. Files are found and some headers are read, but no pixels are decoded.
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
    **options
        The reading options, which `ReadingOptions` explains: `label`, `patient`, `covariates`,
        `images`, `id`, `sheet`, `series`, `where`, `merge`, `orientation` and `mask_labels`.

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
    reader = InputReader(checked_options(options, "load_scans"), labelled=False)
    if isinstance(scans, Cohort):
        return _already_loaded(scans, reader.options)
    items = _items(scans)
    singles, manifests = [], []
    for item in items:
        if isinstance(item, Path) and item.is_dir():
            manifests.append(reader.scan_folder(item, alone=len(items) == 1))
        elif _is_table(item):
            manifests.append(reader.table(item))
        else:
            singles.append(item)
    if singles:
        manifests.insert(0, reader.single_scans(singles))
    is_one_path = len(items) == 1 and isinstance(items[0], Path)
    name = items[0].resolve().name if is_one_path else _UNNAMED
    return build_cohort(name, manifests, reader.options, reader.findings)


def _already_loaded(cohort: Cohort, options: ReadingOptions) -> Cohort:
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


def _is_table(item: object) -> bool:
    if isinstance(item, Path):
        return item.suffix.lower() in TABLE_SUFFIXES
    return isinstance(item, pd.DataFrame)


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
    return path
