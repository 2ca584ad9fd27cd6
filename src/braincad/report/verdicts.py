"""Verdicts: what the figures amount to, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from braincad.errors import Finding
from braincad.report.records import GIVEN_LOCATION, EvaluationRecord, ExternalTest
from braincad.report.wording import and_list, capitalised, count_scans, percent, with_interval
from braincad.stats.classification import Scores

Level = Literal["supported", "doubtful", "no evidence", "invalid"]
Tone = Literal["good", "note", "warning", "serious"]

_WEAK_AUC = 0.7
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

    The level rests on AUCs alone, so no threshold or prevalence moves it.
    """
    best, positive = record.best, record.design.positive
    doubts = list(_doubts(record))
    if record.saved_model:
        estimated = record.patients_estimated
        return saved_model_verdict(
            best.per_scan, best.per_patient, record.saved_model, positive, estimated, doubts
        )
    where = "on an external test set" if record.test_cohort else "at one source"
    groupings = [best.per_scan, *(other.per_scan for other in best.other_splits)]
    level = _level(groupings, doubts) if best.valid_for_new_patients else "invalid"
    headline = {
        "invalid": "Split by image: this score is not valid for new patients.",
        "no evidence": f"No evidence that these scans tell the classes apart, {where}.",
        "doubtful": f"The score {where} is above chance, but may not come from the disease.",
        "supported": (
            f"The scans tell the classes apart in new patients {where}{_weakly(best.per_scan)}."
        ),
    }[level]
    sentences = (*_figures(record), *doubts, *_qualifications(record))
    return Verdict(_TONES[level], headline, sentences, level)


def saved_model_verdict(
    per_scan: Scores,
    per_patient: Scores,
    test: ExternalTest,
    positive: str | None,
    estimated: bool,
    doubts: Sequence[str] = (),
) -> Verdict:
    """State a saved model's score on labelled scans, before the score that it came with."""
    level, accuracy = _level([per_scan], doubts), per_scan.balanced_accuracy
    people = "estimated patients" if estimated else "patients"
    if len(per_scan.classes) == 1:
        [name] = per_scan.classes
        headline = f"On this external set, it recognised {percent(accuracy.value)} of '{name}'."
        sentences = ["One class alone is no evidence that it tells the classes apart."]
    else:
        headline = (
            f"On this external set, the model's balanced accuracy is {percent(accuracy.value)}"
        )
        headline += {
            "no evidence": ": no evidence that it tells the classes apart.",
            "doubtful": ", but that may not come from the disease.",
        }.get(level, ".")
        tested = f"On {count_scans(per_scan.count)} of {per_patient.count:,} {people}, it reached"
        sentences = [*_scores(tested, per_scan, per_patient), *_recalls(per_scan, positive)]
    fell = test.own_score is not None and accuracy.high < test.own_score.low
    if test.own_score:
        own = f"the {with_interval(test.own_score)} of its own cross-validation"
        sentences.append(f"That is clearly below {own}." if fell else f"Compare {own}.")
    if unknown := test.unknown_labels:
        counts = and_list([f"{count:,} labelled '{name}'" for name, count in unknown.items()])
        sentences.append(f"Not scored, since the model lacks their class: {counts}.")
    if test.trained_on:
        sentences.append(
            f"Not scored, since it was trained on their patients: {test.trained_on:,}."
        )
    sentences += [*doubts, "This holds only if it was trained on none of these patients."]
    tone = "warning" if fell and level == "supported" else _TONES[level]
    return Verdict(tone, headline, tuple(sentences), level)


def _level(groupings: Sequence[Scores], doubts: Sequence[str]) -> Level:
    """Judge a score, which must rank above chance under every way of grouping the patients."""
    if not all(scores.ranks_above_chance for scores in groupings):
        return "no evidence"
    return "doubtful" if doubts else "supported"


def _weakly(scores: Scores) -> str:
    return ", but only weakly" if scores.auc and scores.auc.value < _WEAK_AUC else ""


def _scores(opening: str, per_scan: Scores, per_patient: Scores, aside: str = "") -> Iterator[str]:
    """State the balanced accuracy and the AUC, after an `opening` such as "It reached"."""
    accuracy = per_scan.balanced_accuracy
    yield (
        f"{opening} a balanced accuracy of {percent(accuracy.value)} per scan (95% interval "
        f"{percent(accuracy.low)} to {percent(accuracy.high)}) and "
        f"{percent(per_patient.balanced_accuracy.value)} per patient{aside}. "
        f"Guessing gives {percent(per_scan.chance)}."
    )
    if auc := per_scan.auc:
        yield f"The AUC per scan is {auc.value:.2f} ({auc.low:.2f}–{auc.high:.2f})."


def _recalls(scores: Scores, positive: str | None) -> Iterator[str]:
    """Of two classes, name the positive one with its rates, or else give the recall of each."""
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
    best, people = record.best, record.people
    tested = f"On {people} whom it had not seen"
    if not best.valid_for_new_patients:
        tested = "With scans of the same patients in training and test"
    location = f", {GIVEN_LOCATION}" if best.given_location else ""
    yield from _scores(
        f"{tested}, {best.method} reached", best.per_scan, best.per_patient, location
    )
    yield from _recalls(best.per_scan, record.design.positive)
    if record.design.prevalence:
        yield "The prevalence given moves which class is called, but not the AUC or this verdict."
    others = {other.split_by: other.per_scan.balanced_accuracy for other in best.other_splits}
    if "patient" in others:
        yield f"Split by {people[:-1]}, the score is {with_interval(others['patient'])}."
    elif not best.valid_for_new_patients:
        yield "There are too few patients in some class for a score split by patient."
    if "merged" in others:
        merged = with_interval(others["merged"])
        yield f"With look-alike patients merged into larger groups, the score is {merged}."
    elif "estimated" in others:
        yield (
            "That is with look-alike patients merged into larger groups. Without merging, the "
            f"score is {with_interval(others['estimated'])}."
        )
    elif record.patients_estimated and not record.test_cohort:
        yield "The estimated patients are too few to be merged further as a check."
    if record.patients_estimated and best.valid_for_new_patients:
        yield "As patients were estimated, the score may still be too high."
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
    for baseline in record.baselines:
        removed = baseline.kind == "covariate" and baseline.name in record.design.regressed_out
        if baseline.casts_doubt(record.best.per_scan) and not removed:
            alone = percent(baseline.per_scan.balanced_accuracy.value)
            classes = and_list([f"'{name}'" for name in baseline.revealed_classes])
            picks_out = f" and picks out {classes}" if classes else ""
            yield f"{capitalised(baseline.subject)} alone reaches {alone}{picks_out}."
            if baseline.difference:
                yield baseline.difference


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
    elif not record.test_cohort:
        yield "A score from one source says nothing of other hospitals."
