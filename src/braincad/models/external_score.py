"""Decide which labelled scans can score a trained model, and score it on them.

`predict` and ``evaluate --model`` share this, so that they give the same figure.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.cohort.columns import name_key
from braincad.cohort.label_meanings import match_classes, says_no_lesion, says_some_lesion
from braincad.cohort.tables import heading_key
from braincad.cohort.targets import with_target
from braincad.errors import Finding, InputError, listing
from braincad.models.method import Output
from braincad.models.parts import ModelParts
from braincad.models.predictions import average_by_patient, patient_codes
from braincad.models.tasks import ClassificationTask, LabelTask, RegressionTask
from braincad.qc.fingerprints import find_copies
from braincad.qc.grouping import drop_conflicting_duplicates, group_scans, person_key
from braincad.qc.out_of_distribution import example_scans
from braincad.qc.reading import holds_lesion
from braincad.report.answers import NO_LESION
from braincad.report.records import ExternalTest
from braincad.report.verdicts import Verdict, saved_model_verdict
from braincad.report.wording import and_list, count_scans
from braincad.stats.detection import Detection, Searched, score_detection
from braincad.stats.intervals import Tested

_LESION = "lesion"
_HASH_BYTES = 8
_SPARE_ID_BITS = 8  # Of an id's hash, beyond those that it takes to number the patients.
_SAME_IDS_P_VALUE = 0.05
# A scan this near to one that the out-of-distribution detector kept has the same pixels. Strangers
# lie at distances above 1.
_SAME_SCAN_DISTANCE = 0.05


class Scored(NamedTuple):
    """The scans on which a task's metrics are computed, and the outputs for them."""

    task: LabelTask
    cohort: Cohort
    output: Output


@dataclass(frozen=True, eq=False)
class ScorableScans:
    """The scans on which a model can fairly be scored, and an account of the others.

    The column ``classed`` tells those that score its task. If it can find no lesion, the others
    score only that, and every scan has the column ``has_lesion``.
    """

    task: LabelTask
    cohort: Cohort  # Grouped by patient, and with the classes spelt as the model spells them.
    output: Output  # The model's, for those scans.
    account: ExternalTest
    grouped: Cohort  # All the scans that were given, with their patients and fold groups.

    @cached_property
    def scored(self) -> Scored:
        """The scans with one of its classes, or without any such, a lesion against none in all."""
        cohort, output = self.cohort, self.output
        if not self.account.detection_only:
            classed = np.flatnonzero(cohort["classed"])
            return Scored(self.task, cohort.take(classed), output.take(classed))
        task = ClassificationTask.of([_LESION, NO_LESION], positive=_LESION)
        cohort = cohort.with_columns(
            label=np.where(cohort["has_lesion"], _LESION, NO_LESION).tolist()
        )
        return Scored(
            task, cohort, replace(output, values=np.eye(2)[output.found_none.astype(int)])
        )

    @cached_property
    def detection(self) -> Detection | None:
        """How well it found lesions, if it can find none."""
        if "has_lesion" not in self.cohort.table:
            return None
        cohort, output = self.cohort, self.output
        is_right = self.task.columns(output.values)["predicted"] == cohort["label"]
        groups = cohort.codes("fold_group")
        searched = Searched(
            cohort["has_lesion"], output.found_none, cohort["classed"], is_right, groups
        )
        return score_detection([searched], retrained=False)

    def verdict(self) -> Verdict:
        """Score the model per scan and per patient, and put that in words."""
        task, cohort, output = self.scored
        targets, groups = task.encode(cohort["label"]), cohort.codes("fold_group")
        first, means = average_by_patient(patient_codes(cohort), output.values, output.found_none)
        return saved_model_verdict(
            task.score([Tested(targets, output.values, groups)], retrained=False),
            task.score([Tested(targets[first], means, groups[first])], retrained=False),
            self.detection,
            self.account,
            task.positive if isinstance(task, ClassificationTask) else None,
            len(set(cohort["patient"])),
            self.cohort.patients_estimated,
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


def shortened(hashes: np.ndarray, n_bits: int | None = None) -> np.ndarray:
    """Cut `patient_hashes` so short that trying every hospital number does not give the ids back.

    By default, one stranger's id in about 400 then has the hash of one of these patients.
    """
    n_bits = n_bits or len(np.unique(hashes)).bit_length() + _SPARE_ID_BITS
    return np.where(hashes, np.maximum(hashes & np.uint32(2**n_bits - 1), 1), hashes)


def can_score(model: ModelParts, cohort: Cohort) -> bool:
    """Tell whether any scan has a label that the model can be scored against."""
    return bool(_has_known_label(model, cohort).any())


def with_folder_label(model: ModelParts, cohort: Cohort) -> Cohort:
    """Label unlabelled scans by their one folder, if that is named as an answer of the model.

    Loading takes folders for classes only where there are several.
    """
    if cohort.labelled or not _classes(model) or any(each.in_memory for each in cohort["source"]):
        return cohort
    name, *others = {source.files[0].parent.name for source in cohort["source"]}
    named = cohort.with_columns(label=[name] * len(cohort))
    if others or not can_score(model, named.with_columns(mask=None)):
        return cohort
    return named.with_findings(Finding("note", f"Every scan was labelled '{name}', by its folder."))


def no_score_remedy(model: ModelParts) -> str:
    """Say how labels that mean nothing to a classifier can be matched with its answers."""
    remedy = "--merge 'CLASS=LABEL'"
    if model.fitted.can_find_none:
        remedy += f", --merge '{NO_LESION}=LABEL' or, for any type, --merge '{_LESION}=LABEL'"
    return remedy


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


def select_scorable(
    model: ModelParts, cohort: Cohort, output: Output, *, jobs: int | None
) -> ScorableScans:
    """Leave out the scans whose label the model lacks, and the patients that it was trained on.

    The `cohort` must have been read with the measurements for grouping, appearance and copies.
    """
    assert isinstance(model.task, LabelTask)
    grouped, classes = group_scans(cohort), _classes(model)
    known, groups = _has_known_label(model, grouped), grouped["sure_group"]
    copies = in_training(model, grouped)
    trained_on = known & np.isin(groups, groups[copies | _same_ids(model, grouped)])
    unknown = dict(sorted(Counter(grouped["label"][grouped.has("label") & ~known]).items()))

    scorable = _with_meanings(model, grouped.take(known & ~trained_on), jobs)
    if len(scorable):
        scorable = drop_conflicting_duplicates(scorable)
    account = ExternalTest(
        unknown,
        int(trained_on.sum()),
        model.provenance.per_scan,
        copies=int((copies & known).sum()),
        classes=classes,
        detection_only=not scorable["classed"].any(),
    )
    if unknown:
        text = (
            f"{sum(unknown.values()):,} scans have a label that the model lacks "
            f"({listing(unknown)}), so they are not scored. If one is another name for "
            f"{listing(classes)}, match it with {no_score_remedy(model)}."
        )
        scorable = scorable.with_findings(Finding("warning", text))
    if trained_on.any():
        some = f"{account.trained_on:,} scan(s) are not scored"
        lead = (
            some
            if len(scorable)
            else f"All {account.trained_on:,} scans are excluded from the score"
        )
        text = f"{lead}, as the model was trained on these patients: {account.exclusions}."
        scorable = scorable.with_findings(Finding("warning", text, grouped.names(trained_on)))
    own = output.take(cohort.table.index.get_indexer(scorable.table.index))
    return ScorableScans(model.task, scorable, own, account, grouped)


def _classes(model: ModelParts) -> tuple[str, ...]:
    return model.task.classes if isinstance(model.task, ClassificationTask) else ()


def _has_known_label(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Select the scans whose label is a class or a number, or which tell if there is a lesion."""
    if not (classes := _classes(model)):
        return cohort.has("label") & isinstance(model.task, RegressionTask)
    known = cohort.table["label"].isin(match_classes(cohort.classes, classes)).to_numpy()
    if not model.fitted.can_find_none:
        return known
    telling = [each for each in cohort.classes if says_no_lesion(each) or says_some_lesion(each)]
    tells = cohort.table["label"].isin(telling).to_numpy() | cohort.has("mask")
    return known | (tells & cohort.has("label"))


def _with_meanings(model: ModelParts, cohort: Cohort, jobs: int | None) -> Cohort:
    """Spell the classes as the model does, add the columns of `ScorableScans`, and declare both."""
    if not (classes := _classes(model)):
        return cohort.with_columns(classed=True)
    matches = match_classes(cohort.classes, classes)
    if respelt := [f"'{a}' as {b}" for a, b in matches.items() if name_key(a) != name_key(b)]:
        text = f"Labels were read as the model's classes: {and_list(respelt)}."
        cohort = cohort.with_findings(Finding("note", f"{text} --merge overrides that."))
    labels = np.array([matches.get(label, label) for label in cohort["label"]], object)
    cohort = cohort.with_columns(label=labels, classed=np.isin(labels, classes))
    if not model.fitted.can_find_none:
        return cohort
    has_lesion = holds_lesion(cohort, jobs=jobs)
    # A slice that misses its patient's lesion cannot show the class. A healthy class never has one.
    classed = cohort["classed"] & (has_lesion | ~np.isin(labels, labels[has_lesion]))
    cohort = cohort.with_columns(has_lesion=has_lesion, classed=classed)
    return cohort.with_findings(*_lesion_notes(cohort))


def _lesion_notes(cohort: Cohort) -> Iterator[Finding]:
    """Declare which scans were taken to have no lesion, and which to have one of no known class."""

    def by_label(selected: np.ndarray) -> list[str]:
        counts = sorted(Counter(cohort["label"][selected]).items())
        return [f"{count_scans(count)} labelled '{label}'" for label, count in counts]

    has_lesion, masked = cohort["has_lesion"], cohort.has("mask")
    free = by_label(~has_lesion & ~masked)
    if n_empty := int(np.sum(~has_lesion & masked)):
        free.append(f"{count_scans(n_empty)} with an empty mask")
    if free:
        yield Finding(
            "note",
            f"Taken to have no lesion: {and_list(free)}. For these, '{NO_LESION}' is the right "
            "answer. --merge overrides what a label is taken to mean.",
        )
    if unclassed := by_label(has_lesion & ~cohort["classed"]):
        yield Finding(
            "note",
            f"Taken to have a lesion, but none of the model's classes: {and_list(unclassed)}. "
            "These count only for the share in which a lesion was found.",
        )


def _same_ids(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Select the scans with a training patient's id, if the pixels show that the ids mean the same.

    Unrelated cohorts share ids such as 1, 2 and 3. In them, a scan's nearest training scan has its
    own id only by chance.
    """
    from scipy.special import gammainc

    if (trained := model.provenance.patient_hashes) is None:
        return np.zeros(len(cohort), bool)
    own = shortened(patient_hashes(cohort), int(trained.max()).bit_length())
    if not (shared := (own != 0) & np.isin(own, trained)).any():
        return np.zeros(len(cohort), bool)
    owners = trained[example_scans(len(trained))]
    nearest, _ = model.detector.nearest(np.stack(list(cohort["appearance"][shared])))
    # Each patient has one vote, as their scans tend to resemble the same stranger.
    ids, patients = np.unique(own[shared], return_inverse=True)
    votes = np.bincount(patients, owners[nearest] == own[shared]) / np.bincount(patients)
    expected = np.isin(owners, ids).mean()
    p_value = gammainc(votes.sum(), expected) if votes.any() else 1  # Poisson's upper tail.
    return shared & (p_value < _SAME_IDS_P_VALUE)


def in_training(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Tell for each scan whether the model was trained on it, or on another copy of it."""
    found = _same_pixels(model, cohort)
    if model.provenance.fingerprints is not None and not found.all():
        found[~found] = find_copies(cohort.take(~found), model.provenance.fingerprints)
    return found


def _same_pixels(model: ModelParts, cohort: Cohort) -> np.ndarray:
    """Tell for each scan whether the model was trained on these very pixels."""
    if (hashes := model.provenance.scan_hashes) is not None:
        seen = {row.tobytes() for row in hashes}
        return np.array([row.tobytes() in seen for row in short_hashes(cohort)])
    # A model of format 1 has no hashes, but its detector keeps a sample of the training scans.
    distances = model.detector.distances(np.stack(list(cohort["appearance"])))
    return distances * model.detector.limit < _SAME_SCAN_DISTANCE
