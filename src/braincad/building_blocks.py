"""braincad's features and patient groups, for use with your own models and splitters."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import ScansLike, load_scans
from braincad.errors import InputError
from braincad.features.catalogue import parse_extractor
from braincad.features.extractor import Extractor
from braincad.qc.grouping import group_scans
from braincad.qc.measurements import GEOMETRY, SCREENING
from braincad.qc.reading import fit_preprocessor, read_cohort

Features = str | Callable[[np.ndarray], Any]


def extract_features(
    scans: ScansLike, features: Features, *, skip_bad: bool = False, jobs: int | None = None
) -> pd.DataFrame:
    """Extract features from scans, after the preprocessing that `evaluate` applies.

    2D images are cropped to the head, unless ten or more lie in one atlas space and so keep their
    frame. Features from two calls therefore compare only if both made the same choice. To make the
    choice once and apply it to new scans, use `ScanFeatures`.

    Parameters
    ----------
    scans : path, array, nibabel image, list of these, DataFrame or Cohort
        Anything that `load_scans` takes.
    features : str or callable
        An extractor as on the command line, such as ``"dwt"`` or ``"pixels:size=32"``. Or your own
        function, from a preprocessed 2D array to a vector of fixed length.
    skip_bad : bool
        Whether to go on without the scans that cannot be used.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    pandas.DataFrame
        A row for each 2D image, and for each standard slice of a volume. Its first columns are
        ``image``, then ``patient`` and ``label`` if any is known, and ``slice`` (from 0) if there
        are volumes. The features follow, named like ``dwt_0``. Its ``attrs`` hold the choice of
        ``preprocessing`` ("crop" or "native") and the ``findings`` about the scans.

    Raises
    ------
    InputError
        If the extractor is unknown, or a scan cannot be used.
    """
    extractor = parse_extractor(features).resolved()
    cohort, store = read_cohort(
        load_scans(scans), [GEOMETRY], [extractor], skip_bad=skip_bad, jobs=jobs
    )
    preprocessor = fit_preprocessor(cohort)
    table = store.table(cohort, extractor, preprocessor)

    names = cohort.table[["image", "patient", "label"]].dropna(axis="columns", how="all")
    names = names.iloc[table.scans].reset_index(drop=True).infer_objects()
    if (cohort["n_slices"] > 1).any():
        names["slice"] = table.positions
    values = pd.DataFrame(
        table.values().astype(np.float32, copy=False),
        columns=feature_names(extractor, table.shape[1]),
        copy=False,
    )
    result = pd.concat([names, values], axis="columns")
    result.attrs.update(preprocessing=preprocessor.space, findings=cohort.findings)
    return result


def estimate_patients(scans: ScansLike, *, jobs: int | None = None) -> np.ndarray:
    """Group scans that may be of one person, for a grouped splitter such as ``GroupKFold``.

    These are the groups that `evaluate` keeps whole. Scans that share a given id stay together,
    duplicates and augmented variants are joined, and scans with no id are grouped by how alike they
    look. Labels play no part. It is a safety net: one person's scans in different planes or
    contrasts are not recognised.

    Parameters
    ----------
    scans : list of paths, arrays or nibabel images, or a folder, table, DataFrame or Cohort
        The scans. An array with three axes is a stack of 2D images, as in `ScanFeatures`.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    numpy.ndarray of int, shape (n_scans,)
        The group of each scan, from 0. The order is that of the list or the table, and for a folder
        that of ``load_scans(scans).entries``.

    Raises
    ------
    InputError
        If a scan cannot be used.
    """
    cohort = load_samples(scans)
    cohort, _ = read_cohort(cohort, [SCREENING], skip_bad=False, jobs=jobs)
    return group_scans(cohort).in_table_order().codes("fold_group")


def load_samples(scans: Any) -> Cohort:
    """Load scans so that each element of a list, or row of a table, is exactly one scan.

    `load_scans` alone would drop a repeated path, and join files that belong together.
    """
    if isinstance(scans, Cohort | str | os.PathLike):
        return load_scans(scans)
    if isinstance(scans, np.ndarray) and scans.ndim == 2 and scans.shape[1] == 1:
        scans = scans[:, 0]
    if isinstance(scans, pd.DataFrame):
        table = scans.set_axis(["image"], axis="columns") if scans.shape[1] == 1 else scans
    elif isinstance(scans, Iterable) and not isinstance(scans, Mapping):
        table = pd.DataFrame({"image": np.fromiter(scans, object)})
    else:
        return load_scans(scans)
    cohort = load_scans(table)
    if len(cohort) != len(table):
        causes = " ".join(finding.text for finding in cohort.findings)
        raise InputError(
            f"{len(table)} samples gave {len(cohort)} scans, and each must be exactly one. {causes}"
        )
    return cohort


def feature_names(extractor: Extractor, count: int) -> list[str]:
    """Name the columns of an extractor's features."""
    return list(extractor.columns) or [f"{extractor.name}_{number}" for number in range(count)]
