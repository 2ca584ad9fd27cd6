"""Verdicts: what the figures amount to, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from braincad.errors import Finding
from braincad.report.answers import choice, detection_summary
from braincad.report.records import (
    GIVEN_LOCATION,
    AnyScores,
    Baseline,
    EvaluationRecord,
    ExternalTest,
)
from braincad.report.wording import (
    amount,
    amount_with_interval,
    and_list,
    capitalised,
    count_scans,
    headline,
    percent,
    signed,
    with_interval,
)
from braincad.stats.classification import Scores
from braincad.stats.detection import Detection
from braincad.stats.intervals import Estimate
from braincad.stats.regression import RegressionScores

Level = Literal["supported", "doubtful", "no evidence", "invalid"]
Tone = Literal["good", "note", "warning", "serious"]

_MIN_PATIENTS = 4  # A saved model's score on fewer has no interval worth giving.
_WEAK_LEAD = 0.2  # An AUC of 0.7, or an R² of 0.2.
_GIVEN_A_LESION = "for the class, given a lesion"
_PLACES = {
    "one source": "at one source",
    "held-out sites": "at held-out sites",
    "an external set": "on an external test set",
}
_TONES: dict[Level, Tone] = {
    "supported": "good",
    "doubtful": "serious",
    "no evidence": "warning",
    "invalid": "serious",
}


@dataclass(frozen=True)
class Verdict:
    """A headline, the sentences that follow it, and the tone that colours its box."""

    tone: Tone
    headline: str
    sentences: tuple[str, ...] = ()
    level: Level | None = None  # Only a verdict on a score has one.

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
    """Say whether the best method's score is evidence about the disease in new patients.

    The level rests on rankings alone, so no threshold or prevalence moves it.
    """
    best, design = record.best, record.design
    doubts = list(_doubts(record))
    classes = record.saved_model.classes if record.saved_model else record.classes
    subject = "The model" if record.saved_model else "The method"
    forced = [choice(subject, classes, best.detection is not None)] if classes else []
    if record.saved_model:
        scores = best.per_scan, best.per_patient, best.detection
        patients = min(best.per_patient.count, (record.test_cohort or record.cohort).patients)
        verdict = saved_model_verdict(
            *scores,
            record.saved_model,
            design.positive,
            patients,
            record.patients_estimated,
            doubts,
        )
        return replace(verdict, sentences=(*verdict.sentences, *forced))
    groupings = [best.per_scan, *(other.per_scan for other in best.other_splits)]
    level = _level(groupings, doubts) if best.valid_for_new_patients else "invalid"
    if best.within_sites and best.within_sites.low <= 0:
        level = "no evidence"
    where, is_number = _PLACES[design.measured_on], design.task == "regression"
    do = f"predict {design.target}" if is_number else "tell the classes apart"
    cause = "the brain" if is_number else "the disease"
    weakly = ", but only weakly" if best.per_scan.lead < _WEAK_LEAD else ""
    opening = {
        "invalid": "Split by image: this score is not valid for new patients.",
        "no evidence": f"No evidence that these scans {do}, {where}.",
        "doubtful": f"The score {where} is above chance, but may not come from {cause}.",
        "supported": f"The scans {do} in new patients {where}{weakly}.",
    }[level]
    sentences = (*_figures(record), *_added_value(record), *doubts, *_qualifications(record))
    return Verdict(_tone(level, best.detection), opening, (*sentences, *forced), level)


def model_verdict(record: EvaluationRecord, method: str) -> tuple[Level | None, list[str]]:
    """Give the level that a model trained by `method` keeps, and any doubt about its scans.

    The evaluation's verdict is on the scans alone, but a joint model may work without them.
    """
    result = record.result(method)
    if result.inputs == "scans":
        return evaluation_verdict(record).level, []
    doubt = "In training there was no evidence that the scans add anything to its clinical columns."
    doubts = [] if _scans_add(record) else [doubt]
    return _level([result.per_scan], doubts), doubts


def saved_model_verdict(
    per_scan: AnyScores,
    per_patient: AnyScores,
    detection: Detection | None,
    test: ExternalTest,
    positive: str | None,
    patients: int,
    estimated: bool,
    doubts: Sequence[str] = (),
) -> Verdict:
    """State a saved model's score on labelled scans, before the score that it came with.

    The number of `patients` counts each once, whereas `per_patient` does so for each label.
    """
    level, fell = _level([per_scan], doubts), False
    if patients < _MIN_PATIENTS:
        level = "no evidence"
    if detection and test.detection_only:
        opening = detection_summary(detection)
        sentences = []
        if not (detection.found and detection.cleared):
            sentences.append("Judging it takes scans both with and without a lesion.")
        elif level == "no evidence":
            sentences.append("That is no evidence that it beats guessing.")
        sentences.append(
            "No scored scan is labelled with one of its classes, so those are untested."
        )
    else:
        people = "estimated patients" if estimated else "patients"
        opening, sentences, fell = _external_scores(
            per_scan, per_patient, detection, test.own_score, level, positive, patients, people
        )
    if unknown := test.unknown_labels:
        counts = and_list([f"{count:,} labelled '{name}'" for name, count in unknown.items()])
        sentences.append(f"Not scored, since the model lacks their class: {counts}.")
    if test.trained_on:
        sentences.append(f"Not scored, since it was trained on them: {test.exclusions}.")
    sentences += [*doubts, "This holds only if it was trained on none of these patients."]
    tone = "warning" if fell and level == "supported" else _tone(level, detection)
    return Verdict(tone, f"On this external set, {opening}.", tuple(sentences), level)


def _external_scores(
    per_scan: AnyScores,
    per_patient: AnyScores,
    detection: Detection | None,
    own: Estimate | None,
    level: Level,
    positive: str | None,
    patients: int,
    people: str,
) -> tuple[str, list[str], bool]:
    """Give the headline's clause, the sentences after it, and whether the score fell from `own`."""
    score = per_scan.headline
    tested = f"On {count_scans(per_scan.count)} of {patients:,} {people}, it reached"
    sentences = [*_scores(tested, per_scan, per_patient, "scan"), *_recalls(per_patient, positive)]
    if isinstance(per_scan, RegressionScores):
        opening = f"the model's mean error is {amount(score.value)}"
        spell, fell = amount_with_interval, own is not None and score.low > own.high
    else:
        opening = f"the model's balanced accuracy is {percent(score.value)}"
        spell, fell = with_interval, own is not None and score.high < own.low
    if detection:
        opening += f" {_GIVEN_A_LESION}"
    opening += {
        "no evidence": ": no evidence that it beats guessing",
        "doubtful": ", but that may not come from the disease",
    }.get(level, "")
    if isinstance(per_scan, Scores) and len(per_scan.classes) == 1:
        opening = f"it recognised {percent(score.value)} of '{next(iter(per_scan.classes))}'"
        opening += ", given a lesion" if detection else ""
        sentences = ["One class alone is no evidence that it tells the classes apart."]
    elif patients < _MIN_PATIENTS:
        fell = False
        sentences = [f"With {patients} patient(s), that says little."]
    if own:
        at_home = f"the {spell(own)} per scan of its own cross-validation"
        sentences.append(
            f"That is clearly worse than {at_home}." if fell else f"Compare {at_home}."
        )
    if detection:
        opening += f"; {detection_summary(detection)}"
    return opening, sentences, fell


def _tone(level: Level, detection: Detection | None) -> Tone:
    """Colour a verdict by its level, but never as good if most lesions are missed or made up."""
    shares = (
        [each.value for each in (detection.found, detection.cleared) if each] if detection else []
    )
    return "warning" if level == "supported" and min(shares, default=1) < 0.5 else _TONES[level]


def _level(groupings: Sequence[AnyScores], doubts: Sequence[str]) -> Level:
    """Judge a score, which must rank above chance under every way of grouping the patients."""
    if not all(scores.ranks_above_chance for scores in groupings):
        return "no evidence"
    return "doubtful" if doubts else "supported"


def _scores(
    opening: str,
    per_scan: AnyScores,
    per_patient: AnyScores,
    unit: str,
    detection: Detection | None = None,
) -> Iterator[str]:
    """State the main figures, by patient first, after an `opening` such as "It reached"."""
    spell = percent if isinstance(per_patient, Scores) else amount
    metric = "a balanced accuracy" if isinstance(per_patient, Scores) else "a mean absolute error"
    score = per_patient.headline
    each = (
        ""
        if per_scan.count == per_patient.count
        else f" and {spell(per_scan.headline.value)} per {unit}"
    )
    if detection:
        each += f" {_GIVEN_A_LESION}; {detection_summary(detection)}"
    yield (
        f"{opening} {metric} of {spell(score.value)} per patient (95% interval "
        f"{spell(score.low)} to {spell(score.high)}){each}."
    )
    if isinstance(per_patient, RegressionScores):
        yield (
            f"The best constant gives {amount(per_patient.constant_mae)}. R² is "
            f"{per_patient.r2.value:.2f}, and {percent(per_patient.coverage.value)} lie within "
            "their 90% prediction interval."
        )
    else:
        yield f"Guessing gives {percent(per_patient.chance)}."
        if auc := per_patient.auc:
            yield f"The AUC per patient is {auc.value:.2f} ({auc.low:.2f}–{auc.high:.2f})."


def _recalls(scores: AnyScores, positive: str | None) -> Iterator[str]:
    """Of two classes, name the positive one with its rates, or else give the recall of each."""
    if isinstance(scores, RegressionScores):
        return
    if positive in scores.classes:
        yield (
            f"With '{positive}' as the positive class, the sensitivity is "
            f"{percent(scores.sensitivity.value)} and the specificity "
            f"{percent(scores.specificity.value)}."
        )
    elif len(scores.confusion) == 2:
        recalls = [f"{percent(own.recall.value)} for '{n}'" for n, own in scores.classes.items()]
        yield (
            f"Recall is {and_list(recalls)}. The names do not tell which is the disease, so no "
            "class is called positive: choose one with --positive."
        )


def _figures(record: EvaluationRecord) -> Iterator[str]:
    """State the best method's score, and any other scores that belong beside it."""
    best, people, unit = record.best, record.people, record.tested.unit
    tested = f"On {people} whom it had not seen"
    if not best.valid_for_new_patients:
        tested = "With scans of the same patients in training and test"
    location = f", {GIVEN_LOCATION}," if best.given_location else ""
    opening = f"{tested}, {best.method}{location} reached"
    yield from _scores(opening, best.per_scan, best.per_patient, unit, best.detection)
    yield from _recalls(best.per_patient, record.design.positive)
    if point := record.design.operating_point:
        yield f"The threshold was chosen for {point} in held-out training patients."
    if record.design.prevalence:
        yield "The prevalence given moves the probabilities, but not the AUC or this verdict."
    if best.within_sites and best.within_sites.low <= 0:
        yield "Within sites, its results follow the label no better than chance."
    others = {
        other.split_by: f"{headline(other.per_scan)} per {unit}" for other in best.other_splits
    }
    if "patient" in others:
        yield f"Split by {people[:-1]}, the score is {others['patient']}."
    elif not best.valid_for_new_patients:
        yield "There are too few patients for a score split by patient."
    if "merged" in others:
        yield f"With look-alike patients merged into larger groups, it is {others['merged']}."
    elif "estimated" in others:
        yield (
            "That is with look-alike patients merged into larger groups. Without merging, the "
            f"score is {others['estimated']}."
        )
    elif record.patients_estimated and not record.test_cohort:
        yield "The estimated patients are too few to be merged further as a check."
    if record.patients_estimated and best.valid_for_new_patients:
        yield "As patients were estimated, the score may still be too high."
    if isinstance(rest := best.without_rare_classes, Scores):
        rare = and_list([repr(name) for name in record.rare_classes])
        yield (
            f"Without the rare {rare}, the score is {headline(rest)} per {unit}, where guessing "
            f"gives {percent(rest.chance)}."
        )
    if best.permutation_p is not None:
        yield f"Against labels shuffled between patients, p = {best.permutation_p:.3g}."


def _scans_add(record: EvaluationRecord) -> bool:
    """Tell whether the joint model beats the clinical one per patient, by its whole interval."""
    gain = record.difference(f"{record.best.method}+clinical", "clinical")
    return gain.patient_auc.low > 0 if gain.patient_auc else gain.per_patient.high < 0


def _added_value(record: EvaluationRecord) -> Iterator[str]:
    """Say whether the scans add anything to the clinical columns."""
    if not record.design.clinical:
        return
    joint = f"{record.best.method}+clinical"
    gain = record.difference(joint, "clinical")
    alone, both = (record.result(name).per_patient for name in ("clinical", joint))
    if gain.patient_auc:
        figures = f"an AUC of {0.5 + alone.lead:.3f}, and with the scans {0.5 + both.lead:.3f}"
    else:
        errors = amount(alone.headline.value), amount(both.headline.value)
        figures = "a mean error of {}, and with the scans {}".format(*errors)
    yield (
        f"A model of {and_list(record.design.clinical)} alone has {figures}: a difference of "
        f"{signed(gain.patient_auc or gain.per_patient)}."
    )
    if _scans_add(record):
        yield "So the scans add to them."
    else:
        yield "So there is no evidence that the scans add anything."


def _doubts(record: EvaluationRecord) -> Iterator[str]:
    """Name each shortcut that rivals the best method, or that picks out a class."""
    if (site := record.design.held_out_by) and not record.best.within_sites:
        yield f"The label never varies within one '{site}', so the two cannot be told apart."
    for baseline in record.baselines:
        removed = baseline.kind == "covariate" and baseline.name in record.design.regressed_out
        if baseline.casts_doubt(record.best.per_scan) and not removed:
            classes = and_list([f"'{name}'" for name in baseline.revealed_classes])
            picks_out = f" and picks out {classes}" if classes else ""
            yield f"{capitalised(baseline.subject)} alone reaches {_bare(baseline)}{picks_out}."
            if baseline.difference:
                yield baseline.difference


def _bare(baseline: Baseline) -> str:
    score = baseline.per_patient.headline.value
    return percent(score) if isinstance(baseline.per_patient, Scores) else amount(score)


def _qualifications(record: EvaluationRecord) -> Iterator[str]:
    for baseline in record.baselines:
        if baseline.kind == "boxes":
            yield f"The boxes alone reach {_bare(baseline)}."
    if names := record.design.regressed_out:
        yield f"This is with {and_list([repr(name) for name in names])} regressed out."
    if record.design.harmonised:
        site = record.design.harmonised
        if site == record.design.held_out_by:
            yield "The training sites were harmonised, but each test site went in as it was."
        else:
            yield f"The features were harmonised by '{site}'."
    if record.best.optimistic:
        count = sum(result.inputs == "scans" for result in record.methods)
        yield f"As the best of {count} methods, its score is optimistic."
    if record.cohort.simulated:
        yield "The scans are simulated, so this says nothing about real patients."
    elif record.design.measured_on == "one source":
        yield "A score from one source says nothing of other hospitals."
