"""What a model says of itself: what it gives and takes, what it was trained on, and any doubts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.report.answers import NO_LESION, NOT_RULED_OUT, choice, detection_summary
from braincad.report.records import GIVEN_LOCATION
from braincad.report.wording import amount_with_interval, and_list, percent, with_interval

if TYPE_CHECKING:
    from braincad.models.model import Model


def describe(model: "Model") -> str:
    """Describe a model in one paragraph, for a reader who did not train it."""
    return " ".join(sections(model).values())


def sections(model: "Model") -> dict[str, str]:
    """Give the same description as short paragraphs, by their titles."""
    card = [f"Its model card is {model.ready.card}, in braincad's manual."] if model.ready else []
    parts = {
        "What it can answer": _answers(model),
        "What it is for": _purpose(model),
        "How well it does": [*_record(model), *card],
        "Doubts": doubts(model),
    }
    return {title: text for title, sentences in parts.items() if (text := " ".join(sentences))}


def doubts(model: "Model") -> Iterator[str]:
    """Give every doubt from training, each in a sentence that says what to do about it."""
    origin = model.provenance
    if origin.verdict_level == "no evidence":
        yield "That is no evidence that it does better than guessing: do not use it."
    if origin.shortcuts:
        did = "told the classes apart" if model.classes else "predicted the label"
        yield (
            f"In training, {and_list(origin.shortcuts)} alone {did}, so it "
            "may have learned that and not the disease. Before you rely on it, score it on "
            "your own labelled scans with `braincad evaluate --model`."
        )
    if origin.patients_estimated and origin.per_scan:
        yield "As its patients were estimated, its score may be too high."
    if origin.simulated:
        yield "It has seen no real scan, so do not use it on patients."
    yield from origin.doubts


def _answers(model: "Model") -> Iterator[str]:
    """Say what it gives."""
    origin, subject = model.provenance, f"This {model.method} model"
    if model.ready:
        subject = f"The ready-trained model {model.ready.name}"
    location = f", {GIVEN_LOCATION}" if origin.given_location else ""
    if isinstance(task := model.task, ClassificationTask):
        yield choice(subject, model.classes, model.can_find_none, location)
        if task.positive:
            yield f"The positive class is '{task.positive}'."
        if task.operating_point:
            yield (
                f"It is called from a probability of {origin.threshold:.3f}, which "
                f"gave {task.operating_point} in held-out training patients."
            )
    elif model.target:
        yield f"{subject} predicts {model.target}{location}."
    elif model.can_find_none:
        yield f"{model.method} outlines lesions, or answers '{NO_LESION}'. {NOT_RULED_OUT}"
    else:
        yield f"{model.method} outlines lesions."


def _purpose(model: "Model") -> Iterator[str]:
    """Say what input it is for."""
    if model.provenance.purpose:
        yield model.provenance.purpose
    beside = f", in a table with the column(s) {and_list(model.columns)}" if model.columns else ""
    yield f"It takes {model.takes}{beside}."
    for each in model.fitted.covariates:
        if each.harmonises:
            yield f"Scans of a {each.name} that it has not seen are not harmonised."


def _record(model: "Model") -> Iterator[str]:
    """Say what it was trained on, and how it scored there and elsewhere."""
    origin = model.provenance
    scans = "simulated scans" if origin.simulated else "scans"
    people = "estimated patients" if origin.patients_estimated else "patients"
    yield f"It was trained on {origin.scans:,} {scans} of {origin.patients:,} {people}."
    if origin.per_scan and origin.per_patient:
        metric = "mean absolute error" if model.target else "balanced accuracy"
        spell = amount_with_interval if model.target else with_interval
        guess = f", where guessing gives {percent(1 / len(model.classes))}" if model.classes else ""
        found = ""
        if origin.detection:
            metric += " for the class, given a lesion,"
            found = f"; {detection_summary(origin.detection)}"
        yield (
            f"Its cross-validated {metric} was {spell(origin.per_patient)} per patient and "
            f"{spell(origin.per_scan)} per scan{guess}{found}."
        )
        if not origin.outside_scores:
            yield "That was at one source, and at other hospitals it may be far worse."
    elif isinstance(model.task, LabelTask) and not (model.ready or origin.outside_scores):
        yield "It holds no score: train with --score to measure one."
    if origin.outside_scores:
        yield origin.outside_scores
