"""Verdicts: what the figures amount to, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from braincad.errors import Finding
from braincad.report.records import GIVEN_LOCATION, EvaluationRecord
from braincad.report.wording import and_list, capitalised, count_scans, percent, with_interval
from braincad.segmentation.metrics import POOR_DICE, MeasuredMask, averages
from braincad.segmentation.prompts import METHODS

_RIVAL_SHARE = 0.8  # A baseline with this share of the method's lead over chance rivals it.
_WEAK_SHARE = 1 / 3  # A score is weak below this share of the way from chance to perfection.


@dataclass(frozen=True)
class Verdict:
    """A headline, the sentences that follow it, and the tone that colours its box."""

    tone: Literal["good", "note", "warning", "serious"]
    headline: str
    sentences: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join((self.headline, *self.sentences))


def check_verdict(findings: Sequence[Finding]) -> Verdict:
    """Sum up a check by its most severe finding."""
    severities = {finding.severity for finding in findings}
    if "serious" in severities:
        return Verdict("serious", "Something here would spoil a score.")
    if "warning" in severities:
        return Verdict("warning", "The data can be used, but read the warnings first.")
    return Verdict("good", "Nothing was found that would spoil a score.")


def evaluation_verdict(record: EvaluationRecord) -> Verdict:
    """Say whether the best method's score is evidence about the disease in new patients."""
    scores, doubts = record.best.per_scan, list(_doubts(record))
    sentences = (*_figures(record), *doubts, *_qualifications(record))
    if not record.best.valid_for_new_patients:
        headline = "Split by image: this score is not valid for new patients."
        return Verdict("serious", headline, sentences)
    if not scores.above_chance:
        return Verdict("warning", "No evidence that these scans tell the classes apart.", sentences)
    if doubts:
        headline = "The score is above chance, but may not come from the disease."
        return Verdict("serious", headline, sentences)
    weak = scores.balanced_accuracy.value < scores.chance + _WEAK_SHARE * (1 - scores.chance)
    ending = ", but only weakly." if weak else "."
    return Verdict("good", f"The scans tell the classes apart in new patients{ending}", sentences)


def _figures(record: EvaluationRecord) -> Iterator[str]:
    """State the best method's score, and any other scores that belong beside it."""
    best, people = record.best, record.people
    per_scan, per_patient = best.per_scan.balanced_accuracy, best.per_patient.balanced_accuracy
    tested = f"On {people} whom it had not seen"
    if not best.valid_for_new_patients:
        tested = "With scans of the same patients in training and test"
    location = f", {GIVEN_LOCATION}" if best.given_location else ""
    yield (
        f"{tested}, {best.method} reached a balanced accuracy of {percent(per_scan.value)} per "
        f"scan (95% interval {percent(per_scan.low)} to {percent(per_scan.high)}) and "
        f"{percent(per_patient.value)} per patient{location}. "
        f"Guessing gives {percent(best.per_scan.chance)}."
    )
    others = {other.split_by: other.per_scan.balanced_accuracy for other in best.other_splits}
    if "patient" in others:
        yield f"Split by {people[:-1]}, the score is {with_interval(others['patient'])}."
    elif not best.valid_for_new_patients:
        yield "There are too few patients in some class for a score split by patient."
    if "merged" in others:
        merged = with_interval(others["merged"])
        yield f"With look-alike patients merged into larger groups, the score is {merged}."
    elif record.patients_estimated and not record.test_cohort:
        yield "The estimated patients are too few to be merged further as a check."
    if rest := best.without_rare_classes:
        rare = and_list([repr(name) for name in record.rare_classes])
        yield (
            f"Without the rare {rare}, the score is "
            f"{with_interval(rest.balanced_accuracy)}, where guessing gives {percent(rest.chance)}."
        )
    if best.permutation_p is not None:
        yield f"Against labels shuffled between patients, p = {best.permutation_p:.3g}."


def _doubts(record: EvaluationRecord) -> Iterator[str]:
    """Name each shortcut that rivals the best method, or that picks out a class."""
    scores = record.best.per_scan
    lead = scores.balanced_accuracy.value - scores.chance
    for baseline in record.baselines:
        removed = baseline.kind == "covariate" and baseline.name in record.design.regressed_out
        if baseline.kind == "boxes" or removed:
            continue
        alone = baseline.per_scan.balanced_accuracy.value
        reaches = f"{capitalised(baseline.subject)} alone reaches {percent(alone)}"
        if classes := [f"'{name}'" for name in baseline.revealed_classes]:
            yield f"{reaches} and picks out {and_list(classes)}."
        elif baseline.per_scan.above_chance and alone - scores.chance >= _RIVAL_SHARE * lead:
            yield f"{reaches}."


def _qualifications(record: EvaluationRecord) -> Iterator[str]:
    for baseline in record.baselines:
        if baseline.kind == "boxes":
            yield f"The boxes alone reach {percent(baseline.per_scan.balanced_accuracy.value)}."
    if names := record.design.regressed_out:
        yield f"This is with {and_list([repr(name) for name in names])} regressed out."
    if record.best.optimistic:
        yield f"As the best of {len(record.methods)} methods, its score is optimistic."
    if record.cohort.simulated:
        yield "The scans are simulated, so this says nothing about real patients."


def mask_verdict(masks: Sequence[MeasuredMask], method: str) -> Verdict:
    """Sum up the masks that `method` drew, by their Dice if there are references."""
    n_found = sum(each.mask.count > 0 for each in masks)
    if scores := averages(masks):
        prompted = any(each.prompt for each in masks if each.dice is not None)
        how = GIVEN_LOCATION if prompted else "with no prompt"
        headline = f"Mean Dice {scores[0].mean:.3f} over {count_scans(scores[0].scans)}, {how}."
    elif n_found:
        headline = f"Outlined {n_found:,} of {count_scans(len(masks))}."
    else:
        headline = "No lesion found."
    return Verdict("note", headline, tuple(_mask_remarks(masks, method)))


def _mask_remarks(masks: Sequence[MeasuredMask], method: str) -> Iterator[str]:
    if n_poor := sum(each.dice < POOR_DICE for each in masks if each.dice is not None):
        yield f"Dice is below {POOR_DICE} in {count_scans(n_poor)}."
    if n_empty := sum(each.mask.count == 0 for each in masks):
        yield f"No lesion was found in {count_scans(n_empty)}, which does not rule one out."
    if lesion_free := [each for each in masks if each.lesion_free]:
        n_false = sum(each.mask.count > 0 for each in lesion_free)
        yield (
            f"False outlines: {n_false:,} of {count_scans(len(lesion_free))} with an empty "
            "reference."
        )
    if method in METHODS and any(each.prompt is None for each in masks):
        yield (
            "With no prompt, the search looks for one bright region, as on FLAIR. It misses dark "
            "lesions and can mark healthy tissue: a box does much better."
        )
