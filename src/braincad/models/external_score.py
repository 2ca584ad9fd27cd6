"""Decide which labelled scans can score a trained model, and score it on them.

`predict` and ``evaluate --model`` share this, so that they give the same figure.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import name_key
from braincad.cohort.tables import heading_key
from braincad.cohort.targets import with_target
from braincad.errors import Finding, InputError, listing
from braincad.models.parts import ModelParts
from braincad.models.predictions import average_by_patient, patient_codes
from braincad.models.tasks import ClassificationTask, LabelTask, RegressionTask
from braincad.qc.grouping import drop_conflicting_duplicates, group_scans, person_key
from braincad.qc.out_of_distribution import example_scans
from braincad.report.records import AnyScores, ExternalTest
from braincad.stats.intervals import Tested

_HASH_BYTES = 8
_SAME_IDS_P_VALUE = 0.05
# A scan this near to one that the out-of-distribution detector kept has the same pixels. Strangers
# lie at distances above 1.
_SAME_SCAN_DISTANCE = 0.05


@dataclass(frozen=True, eq=False)
class ScorableScans:
    """The scans on which a model can fairly be scored, and an account of the others."""

    cohort: Cohort  # Grouped by patient, and with the labels spelt as the model spells them.
    positions: np.ndarray  # Where each lies among the scans that the model was applied to.
    account: ExternalTest
    grouped: Cohort  # All those scans, with their patients and fold groups.

    def scores(self, task: LabelTask, outputs: np.ndarray) -> tuple[AnyScores, AnyScores]:
        """Score the `outputs` for all the scans that were given, per scan and per patient."""
        targets, groups = task.encode(self.cohort["label"]), self.cohort.codes("fold_group")
        own = outputs[self.positions]
        first, means = average_by_patient(patient_codes(self.cohort), own)
        return (
            task.score([Tested(targets, own, groups)], retrained=False),
            task.score([Tested(targets[first], means, groups[first])], retrained=False),
        )


def short_hashes(cohort: Cohort) -> np.ndarray:
    """Give the start of each scan's pixel hash, by which a model recognises its training scans."""
    return np.stack(list(cohort["pixel_hash"]))[:, :_HASH_BYTES]


def patient_hashes(cohort: Cohort) -> np.ndarray:
    """Hash each scan's given id, in any case or spacing, to 32 bits. A scan without one gets 0."""
    ids = np.where(cohort["estimated"], np.array(None), cohort["patient"])
    return np.array(
        [zlib.crc32(person_key(each).encode()) if each else 0 for each in ids], np.uint32
    )


def match_labels(labels: Sequence[str | None] | np.ndarray, classes: Sequence[str]) -> list:
    """Spell each label as the class that it names in any case or spacing, or else give None."""
    known = {name_key(name): name for name in classes}
    return [known.get(name_key(label)) if label else None for label in labels]


def with_model_target(cohort: Cohort, task: RegressionTask) -> Cohort:
    """Label the scans with the number that a model predicts, or else leave them unlabelled.

    That is the column which ``--label`` picked, or one with the target's name. Failing those, a
    column ``label`` counts only if it holds amounts, since it may well be a diagnosis.
    """
    schema, key = cohort.schema, heading_key(task.target)
    if schema.numeric_label:
        return cohort
    if cohort.origin.option("label") or heading_key(schema.label or "") == key:
        with suppress(InputError):
            return with_target(cohort, "regression")
    for name, kind in schema.covariates.items():
        if heading_key(name) == key and kind == "continuous":
            labels = [None if np.isnan(each) else repr(each) for each in cohort.covariates[name]]
            others = {other: kind for other, kind in schema.covariates.items() if other != name}
            schema = replace(
                schema, label=name, label_origin=f"the column {name}", covariates=others
            )
            cohort = replace(cohort, schema=schema, covariates=cohort.covariates[list(others)])
            return with_target(cohort.with_columns(label=labels), "regression")
    with suppress(InputError):
        if with_target(cohort, None).schema.numeric_label:
            return with_target(cohort, "regression")
    return with_target(cohort.with_columns(label=None), "regression")


def select_scorable(model: ModelParts, cohort: Cohort) -> ScorableScans:
    """Leave out the scans whose label the model lacks, and the patients that it was trained on.

    The `cohort` must have been read with the measurements for grouping, and for appearance.
    """
    grouped = group_scans(cohort)
    classes = model.task.classes if isinstance(model.task, ClassificationTask) else ()
    labels = grouped["label"]
    if classes:
        labels = np.array(match_labels(labels, classes), object)
    is_class = labels.astype(bool)
    unknown = grouped.has("label") & ~is_class
    groups = grouped["fold_group"]
    trained_on = is_class & np.isin(
        groups, groups[_in_training(model, grouped) | _same_ids(model, grouped)]
    )

    findings = []
    unknown_counts = dict(sorted(Counter(grouped["label"][unknown]).items()))
    if unknown_counts:
        text = (
            f"{unknown.sum():,} scans have a label that the model lacks "
            f"({listing(unknown_counts)}), so they are not scored. If one is another "
            f"name for {listing(classes)}, match it with --merge."
        )
        findings.append(Finding("warning", text))
    if trained_on.any():
        text = (
            f"{trained_on.sum():,} scans are not scored: they, or other scans of their patients, "
            "were used to train the model."
        )
        findings.append(Finding("warning", text, grouped.names(trained_on)))
    scorable = grouped.with_columns(label=labels).take(is_class & ~trained_on)
    if len(scorable):
        scorable = drop_conflicting_duplicates(scorable)
    return ScorableScans(
        scorable.with_findings(*findings),
        cohort.table.index.get_indexer(scorable.table.index),
        ExternalTest(unknown_counts, int(trained_on.sum()), model.provenance.per_scan),
        grouped,
    )


def _same_ids(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Select the scans with a training patient's id, if the pixels show that the ids mean the same.

    Unrelated cohorts share ids such as 1, 2 and 3. In them, a scan's nearest training scan has its
    own id only by chance.
    """
    from scipy.special import gammainc

    trained, own = model.provenance.patient_hashes, patient_hashes(cohort)
    if trained is None or not (shared := (own != 0) & np.isin(own, trained)).any():
        return np.zeros(len(cohort), bool)
    owners = trained[example_scans(len(trained))]
    nearest, _ = model.detector.nearest(np.stack(list(cohort["appearance"][shared])))
    # Each patient has one vote, as their scans tend to resemble the same stranger.
    ids, patients = np.unique(own[shared], return_inverse=True)
    votes = np.bincount(patients, owners[nearest] == own[shared]) / np.bincount(patients)
    expected = np.isin(owners, ids).mean()
    p_value = gammainc(votes.sum(), expected) if votes.any() else 1  # Poisson's upper tail.
    return shared & (p_value < _SAME_IDS_P_VALUE)


def _in_training(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Tell for each scan whether the model was trained on these very pixels."""
    if (hashes := model.provenance.scan_hashes) is not None:
        seen = {row.tobytes() for row in hashes}
        return np.array([row.tobytes() in seen for row in short_hashes(cohort)])
    # A model of format 1 has no hashes, but its detector keeps a sample of the training scans.
    distances = model.detector.distances(np.stack(list(cohort["appearance"])))
    return distances * model.detector.limit < _SAME_SCAN_DISTANCE
