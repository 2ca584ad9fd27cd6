"""Settle which scans belong together, so that no fold parts a patient or a set of duplicates.

Labels play no part in the grouping. It adds these columns to the cohort:

``duplicate_set``
    Equal for duplicates of one image.
``fold_group``
    Equal for the scans of one patient, and of patients who share a duplicate.
``coarse_group``
    The fold groups merged further, as a check. It is there only if patients were estimated.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding, InputError
from braincad.features.extraction import Measurement
from braincad.qc.duplicates import connected_groups, find_duplicates
from braincad.qc.measurements import PATIENT_DESCRIPTOR, SCREENING
from braincad.qc.patients import group_by_patient
from braincad.stats.splits import in_mixed_group


def measurements_for_grouping(cohort: Cohort) -> list[Measurement]:
    """List what must be measured on the scans before `group_scans` can group them."""
    return [SCREENING, PATIENT_DESCRIPTOR] if _lacks_ids(cohort) else [SCREENING]


def group_scans(cohort: Cohort) -> Cohort:
    """Find duplicates, and estimate patients where ids are missing.

    The scans are sorted by a hash of their pixels, so that no later result depends on their names
    or on the order of the user's rows.
    """
    keys = [
        (pixel_hash.tobytes(), label or "", patient or "", image)
        for pixel_hash, label, patient, image in cohort[["pixel_hash", "label", "patient", "image"]]
    ]
    cohort = cohort.take(np.array(sorted(range(len(keys)), key=keys.__getitem__)))

    duplicate_sets = pd.factorize(find_duplicates(np.stack(list(cohort["fingerprint"]))))[0]
    # A scan with no id counts as a patient of its own.
    own_ids = len(cohort) + np.arange(len(cohort))
    ids = np.where(cohort.has("patient"), cohort.codes("patient"), own_ids)
    cohort = cohort.with_columns(
        duplicate_set=duplicate_sets, fold_group=_join_groupings(ids, duplicate_sets)
    )
    cohort = cohort.with_findings(*_duplicate_findings(cohort))
    return _estimate_patients(cohort) if _lacks_ids(cohort) else cohort


def drop_conflicting_duplicates(cohort: Cohort) -> Cohort:
    """Leave out every image that appears under two labels."""
    conflicting = in_mixed_group(cohort["duplicate_set"], cohort.codes("label"))
    if not conflicting.any():
        return cohort
    if conflicting.all():
        raise InputError("Every image appears under two or more labels. Check the label column.")
    text = (
        f"{conflicting.sum()} scans are copies with conflicting labels. They are left out of "
        "training and scoring until their labels agree."
    )
    finding = Finding("warning", text, _list_duplicates(cohort, conflicting))
    return cohort.take(~conflicting).with_findings(finding)


def _lacks_ids(cohort: Cohort) -> bool:
    return not cohort.has("patient").all() or bool(cohort["estimated"].any())


def _join_groupings(*groupings: np.ndarray) -> np.ndarray:
    """Find the finest grouping that parts no group of any of `groupings`."""
    first_members = []
    for grouping in groupings:
        _, first, codes = np.unique(grouping, return_index=True, return_inverse=True)
        first_members.append(first[codes])
    scans = np.arange(len(groupings[0]))
    return connected_groups(
        len(scans), np.tile(scans, len(groupings)), np.concatenate(first_members)
    )


def _duplicate_findings(cohort: Cohort) -> Iterator[Finding]:
    sets, ids, has_id = cohort["duplicate_set"], cohort.codes("patient"), cohort.has("patient")
    if n_extra := len(sets) - len(np.unique(sets)):
        text = f"{n_extra} scan(s) are copies of others. Copies always stay on one side of a fold."
        yield Finding("note", text, _list_duplicates(cohort, np.bincount(sets)[sets] > 1))
    shared = np.zeros(len(cohort), bool)
    shared[has_id] = in_mixed_group(sets[has_id], ids[has_id])
    if shared.any():
        text = (
            f"{len(np.unique(ids[shared]))} patient ids share images with other ids. Those who "
            "share an image count as one patient."
        )
        yield Finding("warning", text, _list_duplicates(cohort, shared))


def _list_duplicates(cohort: Cohort, selected: np.ndarray) -> tuple[str, ...]:
    """Write a line for each set of duplicates among the `selected` scans."""
    sets: dict[int, list[str]] = {}
    for number, image, label in cohort[["duplicate_set", "image", "label"]][selected]:
        sets.setdefault(number, []).append(f"{image} ({label})" if label else image)
    return tuple(sorted(" = ".join(sorted(names)) for names in sets.values()))


def _estimate_patients(cohort: Cohort) -> Cohort:
    """Group scans by how alike they look, and give those without an id their group's."""
    known, has_id = cohort.codes("fold_group"), cohort.has("patient")
    groups, coarse_groups = group_by_patient(np.stack(list(cohort["patient_descriptor"])), known)
    if has_id.all():
        groups = known  # They were estimated before, and the user may have corrected them since.

    names: dict[int, str] = {}
    for group, patient in zip(groups[has_id], cohort["patient"][has_id], strict=True):
        names.setdefault(group, patient)
    # The others are named after their pixels, so that two cohorts never share a name by chance.
    for group, pixel_hash in zip(groups, cohort["pixel_hash"], strict=True):
        names.setdefault(group, f"estimated-{pixel_hash[:4].tobytes().hex()}")

    estimated = cohort["estimated"] | ~has_id
    text = (
        f"{estimated.sum():,} scans have no patient id, so patients were estimated from how alike "
        f"the scans look ({len(names):,} groups). Scans of one person that look unalike may still "
        "lie on both sides of a fold: give ids if you have them."
    )
    return cohort.with_columns(
        patient=np.where(has_id, cohort["patient"], [names[group] for group in groups]),
        estimated=estimated,
        fold_group=groups,
        coarse_group=coarse_groups,
    ).with_findings(Finding("warning", text))
