"""From a model's outputs to the tables predictions.csv and patients.csv, and to measured masks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort, Entry
from braincad.io.scan import Mask
from braincad.models.tasks import LabelTask
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.report.answers import NO_LESION
from braincad.runtime.workers import map_batches
from braincad.segmentation.location import components, describe_lesion
from braincad.segmentation.metrics import MeasuredMask, measure_mask


def patient_codes(cohort: Cohort) -> np.ndarray:
    """Number the patients in order of appearance, for averaging their scans.

    A patient whose label changes counts once for each label, and a scan with no patient stands for
    itself.
    """
    keys = [(entry.patient or entry.image, entry.label) for entry in cohort.entries]
    return pd.factorize(pd.Series(keys))[0]


def average_by_patient(
    patients: np.ndarray, values: np.ndarray, no_lesion: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Average `values`, shaped (scans, columns), and give each patient's first scan and means.

    A scan with `no_lesion` found says nothing of the lesion's class, so it counts only for a
    patient who has no other.
    """
    _, first, codes = np.unique(patients, return_index=True, return_inverse=True)
    counted = np.ones(len(codes), bool)
    if no_lesion is not None:
        counted = ~no_lesion | _in_every_scan(codes, no_lesion)[codes]
    sums = np.column_stack([np.bincount(codes, column * counted) for column in values.T])
    return first, sums / np.bincount(codes, counted)[:, np.newaxis]


def _in_every_scan(patients: np.ndarray, flags: np.ndarray) -> np.ndarray:
    return np.bincount(patients, ~flags) == 0


def answer_columns(
    task: LabelTask, outputs: np.ndarray, no_lesion: np.ndarray
) -> dict[str, np.ndarray]:
    """Give the task's columns, in which ``predicted`` says where no lesion was found."""
    columns = task.columns(outputs)
    if no_lesion.any():
        columns["predicted"] = np.where(no_lesion, NO_LESION, columns["predicted"])
    return columns


def prediction_tables(
    cohort: Cohort,
    task: LabelTask,
    outputs: np.ndarray,
    no_lesion: np.ndarray,
    *,
    method: str,
    repeat: int | None = None,
    folds: np.ndarray | None = None,
    unfamiliar: np.ndarray | None = None,
    note: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate one method's `outputs` with a row for each scan, and with one for each patient.

    Columns that are blank throughout are left out.
    """
    has_patient = cohort.has("patient")
    sources = np.where(cohort["estimated"], "estimated", "given").astype(object)
    scans = pd.DataFrame(
        {
            "method": method,
            "repeat": repeat,
            "image": cohort["image"],
            "patient": cohort["patient"],
            "fold": folds,
            "label": task.labels(cohort["label"]),
            **answer_columns(task, outputs, no_lesion),
            "unfamiliar": unfamiliar,
            "patient_source": np.where(has_patient, sources, np.array(None)),
            "note": note,
        }
    )

    codes = patient_codes(cohort)
    first, means = average_by_patient(codes, outputs, no_lesion)
    patients = scans.iloc[first].reset_index(drop=True)
    answers = answer_columns(task, means, _in_every_scan(codes, no_lesion))
    patients = patients.assign(**answers, scans=np.bincount(codes))
    patients["image"] = patients["image"].mask(has_patient[first])
    if folds is not None:
        # Under a split by image, a patient's scans lie in several folds.
        own_folds: list[set[str]] = [set() for _ in first]
        for code, fold in zip(codes, folds, strict=True):
            own_folds[code].add(fold)
        patients["fold"] = [" ".join(sorted(names)) for names in own_folds]
    if unfamiliar is not None:
        patients["unfamiliar"] = np.bincount(codes, unfamiliar) > 0
    return scans.dropna(axis="columns", how="all"), patients.dropna(axis="columns", how="all")


def measure_masks(cohort: Cohort, masks: Sequence[Mask], *, jobs: int | None) -> list[MeasuredMask]:
    """Measure the masks that a model gave, if it gave any. Only now are the references read."""
    pairs = list(zip(cohort.entries, masks, strict=True)) if masks else []
    return list(map_batches(_measure, pairs, size=32, jobs=jobs, title="Measuring outlines"))


def _measure(pair: tuple[Entry, Mask]) -> MeasuredMask:
    entry, mask = pair
    prepared = Preprocessor().read(entry.source)
    scan = prepared.scan
    reference = entry.mask.read(scan) if entry.mask else None
    measured = measure_mask(mask, scan, reference, image=entry.image, stem=entry.source.stem)
    parts = enumerate(components(mask), 1)
    lesions = tuple(describe_lesion(number, part, prepared) for number, part in parts)
    return replace(measured, lesions=lesions).with_seg(entry.source, "model")
