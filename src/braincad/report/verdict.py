"""What the figures amount to, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from braincad.report.wording import and_list, percent, sentence, with_interval
from braincad.results.evaluation import GIVEN_LOCATION, EvaluationRecord

if TYPE_CHECKING:
    from braincad.methods.model_file import ModelRecord

_AS_WELL = 0.8  # a baseline with this share of the method's lead over chance rivals it


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, warning or serious
    headline: str
    sentences: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.headline, *self.sentences))


def verdict(record: EvaluationRecord) -> Verdict:
    best = record.best
    doubts = list(_doubts(record))
    if not best.valid_for_new_patients:
        tone, headline = "serious", "Split by image: this score is not valid for new patients."
    elif not best.per_scan.above_chance:
        tone, headline = "warning", "No evidence that these scans tell the classes apart."
    elif doubts:
        tone, headline = "serious", "The score is above chance, but may not come from the disease."
    else:
        tone, headline = "good", "The scans tell the classes apart in new patients."
    if (
        tone == "good"
        and best.per_scan.balanced_accuracy.value < (2 * best.per_scan.chance + 1) / 3
    ):
        headline = "The scans tell the classes apart in new patients, but only weakly."
    return Verdict(tone, headline, (*_figures(record), *doubts, *_qualifications(record)))


def _figures(record: EvaluationRecord) -> Iterator[str]:
    best, people = record.best, record.people
    scans, patients = best.per_scan, best.per_patient
    tested = f"On {people} whom it had not seen"
    if not best.valid_for_new_patients:
        tested = "With scans of the same patients in training and test"
    yield (
        f"{tested}, {best.method} reached a balanced accuracy of "
        f"{percent(scans.balanced_accuracy.value)} per scan (95% interval "
        f"{percent(scans.balanced_accuracy.low)} to {percent(scans.balanced_accuracy.high)}) and "
        f"{percent(patients.balanced_accuracy.value)} per patient"
        f"{', ' + GIVEN_LOCATION if best.given_location else ''}. "
        f"Guessing gives {percent(scans.chance)}."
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
    if best.without_rare_classes:
        rest, rare = best.without_rare_classes, and_list(list(map(repr, record.rare_classes)))
        yield (
            f"Without the rare {rare}, the score is "
            f"{with_interval(rest.balanced_accuracy)}, where guessing gives {percent(rest.chance)}."
        )
    if best.permutation_p is not None:
        yield f"Against labels shuffled between patients, p = {best.permutation_p:.3g}."


def _doubts(record: EvaluationRecord) -> Iterator[str]:
    scores = record.best.per_scan
    lead = scores.balanced_accuracy.value - scores.chance
    for baseline in record.baselines:
        alone = baseline.per_scan.balanced_accuracy.value
        rivals = baseline.per_scan.above_chance and alone - scores.chance >= _AS_WELL * lead
        removed = baseline.kind == "covariate" and baseline.name in record.design.regressed_out
        if baseline.kind != "boxes" and not removed and (baseline.gives_away or rivals):
            classes = and_list([f"'{name}'" for name in baseline.gives_away])
            yield (
                f"{sentence(baseline.subject)} alone reaches {percent(alone)}"
                f"{' and picks out ' + classes if classes else ''}."
            )


def _qualifications(record: EvaluationRecord) -> Iterator[str]:
    for baseline in record.baselines:
        if baseline.kind == "boxes":
            yield f"The boxes alone reach {percent(baseline.per_scan.balanced_accuracy.value)}."
    if names := record.design.regressed_out:
        yield f"This is with {and_list(list(map(repr, names)))} regressed out."
    if record.best.optimistic:
        yield f"As the best of {len(record.methods)} methods, its score is optimistic."
    if record.cohort.simulated:
        yield "The scans are simulated, so this says nothing about real patients."


def about_model(record: "ModelRecord") -> str:
    training = record.training
    people = "estimated patients" if training.patients_estimated else "patients"
    if not record.classes:
        return f"{record.method} outlines lesions. It was trained on {training.scans:,} scans."
    text = (
        f"This {record.method} model chooses among {and_list(record.classes)}"
        f"{', ' + GIVEN_LOCATION if training.given_location else ''}. It was trained on "
        f"{training.scans:,} {'simulated ' * training.simulated}scans of "
        f"{training.patients:,} {people}. "
    )
    if training.per_scan and training.per_patient:
        text += (
            f"Its cross-validated balanced accuracy was "
            f"{with_interval(training.per_scan)} per scan and "
            f"{with_interval(training.per_patient)} per patient, where guessing gives "
            f"{percent(1 / len(record.classes))}."
        )
    else:
        text += "It holds no score: train with --score to measure one."
    if training.shortcuts:
        text += f" In training, {and_list(training.shortcuts)} alone gave away a class."
    return text
