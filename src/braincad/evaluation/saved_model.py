"""Score a saved model on labelled scans, with no refit."""

import time
from dataclasses import replace

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding, InputError, listing
from braincad.evaluation import outputs
from braincad.evaluation.comparison import Comparison, MethodSummary, audit
from braincad.evaluation.cross_validation import CVResult, OutOfFold
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan, Protocol
from braincad.models.external_score import (
    can_score,
    no_score_remedy,
    select_scorable,
    with_folder_label,
)
from braincad.models.method import Output
from braincad.models.model import Model
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.results.scores import Evaluation
from braincad.stats.diagnostics import Diagnostics
from braincad.stats.splits import Split


def evaluate_saved_model(
    model: Model,
    cohort: Cohort,
    *,
    positive: str | None,
    draw: bool,
    skip_bad: bool,
    seed: int,
    jobs: int | None,
) -> Evaluation:
    """Treat `cohort` as the test side of one fold whose method is already fitted."""
    task = model.task
    if not isinstance(task, LabelTask):
        raise InputError("This model was trained on masks alone. Score it with `segment --model`.")
    if positive is not None:
        if not isinstance(task, ClassificationTask) or task.operating_point:
            raise InputError(
                "This model's results rest on how it was trained. Leave out --positive."
            )
        task = replace(task, positive=task.of(task.classes, positive=positive).positive)
    cohort = with_folder_label(model, cohort)
    if model.classes and not can_score(model, cohort):
        raise InputError(
            f"No label of {cohort.name} ({listing(cohort.classes)}) is a class of the model "
            f"({listing(model.classes)}). Match them with --merge, as in {no_score_remedy(model)}."
        )

    started = time.perf_counter()
    read, output = model.apply(cohort, skip_bad, jobs)
    seconds = time.perf_counter() - started
    scorable = select_scorable(replace(model, task=task), read, output, jobs=jobs)
    account = scorable.account
    if not len(scorable.cohort) and not account.trained_on:
        raise InputError(f"None of the scans of {cohort.name} that can score the model is usable.")
    if not len(scorable.cohort):
        raise InputError(
            f"All {account.trained_on:,} scans of {cohort.name} that could score the model are "
            f"excluded: {account.exclusions}. It was trained on these patients, so a score on them "
            "would mean nothing. Give other patients, or leave out --model to cross-validate a "
            "method."
        )

    def as_fold(task: LabelTask, tested: Cohort, output: Output) -> tuple[Study, Split, CVResult]:
        study = Study(tested, task, None, seed, scorable.grouped, False, {}, n_loaded=len(cohort))
        split = Split("test", np.arange(0), np.arange(len(tested)))
        run = CVResult(
            [OutOfFold.gather([split], [output])],
            dict(enumerate(output.masks)),
            {split.name: (model.preprocessor, model.fitted)},
            [Diagnostics(model.provenance.chosen)],
            training_seconds=0,
            prediction_seconds=seconds / len(read),
        )
        return study, split, run

    study, split, run = as_fold(*scorable.scored)
    whole, _, whole_run = as_fold(task, scorable.cohort, scorable.output)
    given_location, detection = model.provenance.given_location, scorable.detection
    comparison = Comparison(
        study,
        Protocol(seed=seed),
        Plan("saved model", [[split]], study.groups),
        [MethodSummary(model.method, [repr(model)], given_location, detection=detection)],
        [run],
        has_probabilities=not account.detection_only,
    )
    # Shortcuts are learned within the test set, which may lack some of the model's classes.
    classes = study.cohort.classes
    own_task = ClassificationTask.of(classes) if classes else task
    baselines, findings = audit(replace(study, task=own_task), learning=False)
    if (flags := whole.cohort["unfamiliar"]).any():
        text = f"{flags.sum():,} of {len(flags):,} scans are unlike the training scans."
        text += " They are scored like the others, and predictions.csv marks them as unfamiliar."
        findings.append(Finding("note", text, whole.cohort.names(flags)))
    return outputs.assemble(
        comparison,
        baselines,
        findings,
        preprocessor=model.preprocessor,
        saved_model=account,
        listed=(whole, [whole_run]),
        feature_seconds=seconds,
        draw=draw,
        jobs=jobs,
    )
