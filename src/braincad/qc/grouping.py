"""Settle which scans belong together, so that no fold parts a patient or a set of duplicates.

Labels play no part in the grouping, and given ids are never rewritten. It adds these columns:

``duplicate_set``
    Equal for duplicates of one image.
``fold_group``
    Equal for the scans of one patient, and of ids that the pixels show to be one patient.
``sure_group``
    The fold groups, split wherever an estimate rests on less than a strong match. Joining strangers
    does a fold no harm, but would cost a saved model's test set many of its scans.
``unreliable_id``
    Whether the scan's id is among ids that name scans rather than people.
``coarse_group``
    The fold groups merged further, as a check. It is there only if patients were estimated, because
    ids are missing or unreliable.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import name_key
from braincad.cohort.layouts.naming import without_visit
from braincad.errors import Finding, InputError
from braincad.qc.duplicates import connected_groups, find_duplicates
from braincad.qc.external import in_test_set
from braincad.qc.patients import Resemblance
from braincad.qc.variant_names import pairs_by_name
from braincad.runtime.workers import cores
from braincad.stats.splits import in_mixed_group

# Ids are unreliable if more scans than this strongly match another id. Of strangers, up to 5% do.
_MAX_CONTRADICTED_SHARE, _MAX_CONTRADICTED_SCANS = 0.1, 4


def group_scans(cohort: Cohort, *, external_test: bool = False, jobs: int | None = 1) -> Cohort:
    """Find duplicates, check the given ids against the pixels, and estimate those that are missing.

    The cohort must have the columns of `measurements.SCREENING`. Its scans are sorted by a hash of
    their pixels, so that no later result depends on their names or on the order of the user's rows.

    With an `external_test`, each side of the column ``split`` is grouped as if it were alone. A
    test group that shows a training patient then takes that patient's fold group.
    """
    keys = [
        (pixel_hash.tobytes(), patient or "", image, label or "")
        for pixel_hash, label, patient, image in cohort[["pixel_hash", "label", "patient", "image"]]
    ]
    cohort = cohort.take(np.array(sorted(range(len(keys)), key=keys.__getitem__)))
    cohort = _with_duplicate_sets(cohort)
    cohort = cohort.with_findings(*_duplicate_findings(cohort))
    return _group_two_sides(cohort, jobs) if external_test else _group(cohort, jobs)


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


def _with_duplicate_sets(cohort: Cohort) -> Cohort:
    return cohort.with_columns(duplicate_set=find_duplicates(np.stack(list(cohort["fingerprint"]))))


def _resemblance(cohort: Cohort, jobs: int | None) -> tuple[Resemblance, np.ndarray]:
    """Compare the first scan of each set of duplicates, and give the positions of those scans."""
    distinct = np.unique(cohort["duplicate_set"], return_index=True)[1]
    descriptors = np.stack(list(cohort["patient_descriptor"][distinct]))
    return Resemblance(descriptors, threads=cores(jobs)), distinct


def _group(cohort: Cohort, jobs: int | None) -> Cohort:
    """Add the columns that depend on who is who, to a cohort that has its sets of duplicates."""
    sets, has_id = cohort["duplicate_set"], cohort.has("patient")
    people = pd.factorize(np.array([person_key(patient or "") for patient in cohort["patient"]]))[0]
    # A scan with no id counts as a patient of its own.
    ids = np.where(has_id, people, len(cohort) + np.arange(len(cohort)))
    resemblance, distinct = _resemblance(cohort, jobs)
    known = _join_groupings(ids, sets)[distinct]
    identified = np.bincount(sets, has_id & ~cohort["estimated"]) > 0

    unreliable, sure = False, None
    if has_id.all() and resemblance.confirms(known):
        groups = resemblance.join_certain(known)
    else:
        pairs = resemblance.strong_pairs()
        contradicted = pairs[:, identified[pairs].all(axis=0) & np.not_equal(*known[pairs])]
        unreliable = _are_many(len(np.unique(contradicted)), identified.sum())
        identified &= not unreliable
        if unreliable or not has_id.all():
            hints = sets[pairs_by_name(cohort["image"].tolist())]
            groups = resemblance.estimate(known, identified, hints)
            pairs = np.hstack([pairs, hints])
            joined = pairs[:, np.equal(*groups[pairs])]
            sure = _join_groupings(known, connected_groups(len(known), *joined))
        else:  # Ids that were estimated before stand too, as the user may have corrected them.
            groups = _join_groupings(known, resemblance.certain_groups)

    cohort = cohort.with_columns(
        fold_group=groups[sets],
        sure_group=(groups if sure is None else sure)[sets],
        unreliable_id=has_id & unreliable,
    )
    cohort = cohort.with_findings(*_id_findings(cohort, known[sets]))
    if not has_id.all() or cohort["estimated"].any():
        cohort = _name_estimated_patients(cohort)
    elif not unreliable:
        return cohort
    return cohort.with_columns(coarse_group=resemblance.coarsen(groups, identified)[sets])


def person_key(patient: str) -> str:
    """Reduce an id to what is the same in any case or spacing, and at every visit."""
    return "".join(name_key(without_visit(patient)).split())


def _are_many(n_contradicted: int, n_scans: int) -> bool:
    return bool(n_contradicted > max(_MAX_CONTRADICTED_SHARE * n_scans, _MAX_CONTRADICTED_SCANS))


def _group_two_sides(cohort: Cohort, jobs: int | None) -> Cohort:
    """Group the training and the test scans apart, and then find the groups that they share."""
    in_test, bare = in_test_set(cohort), replace(cohort, findings=())
    if in_test.all() or not in_test.any():
        return _group(cohort, jobs)
    sides = [_group(_with_duplicate_sets(bare.take(side)), jobs) for side in (~in_test, in_test)]
    table = pd.concat([side.table for side in sides]).loc[cohort.table.index]
    offsets = len(cohort) * in_test
    groups = table["fold_group"].to_numpy() + offsets
    grouped = replace(cohort, table=table).with_columns(duplicate_set=cohort["duplicate_set"])
    if "coarse_group" in table:
        coarse_groups = table["coarse_group"].fillna(table["fold_group"]).to_numpy(int)
        grouped = grouped.with_columns(coarse_group=coarse_groups + offsets)

    # No test scan may join two training groups, so its group goes to the first that it matches.
    first, second = np.sort(groups[_pairs_across_sides(grouped, jobs)], axis=0)
    targets = np.arange(2 * len(cohort))
    across = (first < len(cohort)) & (second >= len(cohort))
    np.minimum.at(targets, second[across], first[across])
    in_test_side = (
        replace(each, text=f"In the test set: {each.text}") for each in sides[1].findings
    )
    grouped = grouped.with_findings(*sides[0].findings, *in_test_side)
    return grouped.with_columns(fold_group=targets[groups])


def _pairs_across_sides(cohort: Cohort, jobs: int | None) -> np.ndarray:
    """List pairs of scans that show one patient, by id or by their pixels, shaped (2, pairs)."""
    in_test, sets = in_test_set(cohort), cohort["duplicate_set"]
    pairs = []
    ids = [person_key(patient) for patient in cohort["patient"]]
    for values in (ids, sets.tolist()):
        in_training = {values[scan]: scan for scan in np.flatnonzero(~in_test)}
        pairs += [(in_training.get(value, scan), scan) for scan, value in enumerate(values)]

    resemblance, distinct = _resemblance(cohort, jobs)
    strong = distinct[resemblance.strong_pairs()]
    strong = strong[:, np.not_equal(*in_test[strong])]
    matched = np.unique(strong[in_test[strong]])
    # Where both sides have reliable ids, a few strong links are look-alikes.
    if "coarse_group" not in cohort.table and not _are_many(len(matched), in_test.sum()):
        strong = distinct[resemblance.certain_pairs]
    proven = np.union1d(matched, np.flatnonzero(in_test & np.isin(sets, sets[~in_test])))
    if "coarse_group" in cohort.table and len(proven) > _MAX_CONTRADICTED_SHARE * in_test.sum():
        pairs += _pairs_if_split_by_slice(cohort, resemblance, distinct)
    return np.hstack([np.array(pairs).T, strong])


def _pairs_if_split_by_slice(
    cohort: Cohort, resemblance: Resemblance, distinct: np.ndarray
) -> list[tuple[int, int]]:
    """Pair test scans with training scans of their estimated patient, if the split parts patients.

    It is for a split that is already known to leak. Estimates join some strangers too, so they
    count only if they hold for most test scans.
    """
    in_test, sets = in_test_set(cohort), cohort["duplicate_set"]
    sure = cohort["sure_group"] + len(cohort) * in_test
    named = cohort.has("patient") & ~cohort["estimated"] & ~cohort["unreliable_id"]
    hints = sets[pairs_by_name(cohort["image"].tolist())]
    known = _join_groupings(sure, sets)[distinct]
    pooled = resemblance.estimate(known, np.bincount(sets, named) > 0, hints)[sets]
    in_training = {pooled[scan]: scan for scan in np.flatnonzero(~in_test).tolist()}
    tested = np.flatnonzero(in_test).tolist()
    pairs = [(in_training[pooled[scan]], scan) for scan in tested if pooled[scan] in in_training]
    return pairs if len(pairs) > len(tested) / 2 else []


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


def _id_findings(cohort: Cohort, known: np.ndarray) -> Iterator[Finding]:
    """Report the given ids that the pixels joined, beyond the `known` groups of ids and copies."""
    groups, has_id = cohort["fold_group"], cohort.has("patient")
    members: dict[int, set[str]] = {}
    joined = in_mixed_group(groups[has_id], known[has_id])
    names = cohort.public_names
    for group, patient in cohort[["fold_group", "patient"]][has_id][joined]:
        members.setdefault(group, set()).add(names[patient])
    lines = tuple(sorted(" = ".join(sorted(each)) for each in members.values()))
    n_ids = sum(map(len, members.values()))
    if cohort.has_unreliable_ids:
        text = (
            f"The patient ids seem to name scans rather than people: {n_ids:,} of them show the "
            "same head as another id. Patients were estimated from how alike the scans look "
            f"({groups.max() + 1:,} groups), so the score may still be too high: give each person "
            "one id if you can."
        )
        yield Finding("warning", text, lines)
    elif members:
        text = (
            f"{n_ids:,} patient ids show the same head as another id. Such ids stay on one side "
            "of every fold."
        )
        yield Finding("warning", text, lines)


def _list_duplicates(cohort: Cohort, selected: np.ndarray) -> tuple[str, ...]:
    """Write a line for each set of duplicates among the `selected` scans."""
    sets: dict[int, list[str]] = {}
    for number, image, label in cohort[["duplicate_set", "image", "label"]][selected]:
        sets.setdefault(number, []).append(f"{image} ({label})" if label else image)
    return tuple(sorted(" = ".join(sorted(names)) for names in sets.values()))


def _name_estimated_patients(cohort: Cohort) -> Cohort:
    """Give each scan that has no id that of its fold group."""
    groups, has_id = cohort["fold_group"], cohort.has("patient")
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
        "count as two people's: give ids if you have them."
    )
    return cohort.with_columns(
        patient=np.where(has_id, cohort["patient"], [names[group] for group in groups]),
        estimated=estimated,
    ).with_findings(Finding("warning", text))
