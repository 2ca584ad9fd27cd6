"""Score a saved model on labelled scans, with no refit."""

import time
from dataclasses import replace

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.errors import InputError, listing
from braincad.evaluation import outputs
from braincad.evaluation.comparison import Comparison, MethodSummary, audit
from braincad.evaluation.cross_validation import CVResult, OutOfFold
from braincad.evaluation.preparation import Study
from braincad.evaluation.protocol import Plan, Protocol
from braincad.models.external_score import match_labels, select_scorable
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
    if isinstance(task, ClassificationTask) and not any(
        match_labels(cohort["label"], task.classes)
    ):
        raise InputError(
            f"No label of {cohort.name} ({listing(cohort.classes)}) is a class of the model "
            f"({listing(task.classes)}). Match them with --merge, as in "
            "--merge 'CLASS=LABEL'."
        )

    started = time.perf_counter()
    read, output = model.apply(cohort, skip_bad, jobs)
    seconds = time.perf_counter() - started
    scorable = select_scorable(model, read)
    tested, positions = scorable.cohort, scorable.positions
    if not len(tested):
        raise InputError(
            f"The model was trained on these patients of {cohort.name}, so a score on them would "
            "mean nothing. Give other patients, or leave out --model to cross-validate its method."
        )

    study = Study(
        tested,
        task,
        None,
        seed,
        scorable.grouped,
        False,
        excluded_from_test={},
        n_loaded=len(cohort),
    )
    split = Split("test", np.arange(0), np.arange(len(tested)))
    run = CVResult(
        [OutOfFold.gather([split], [output.values[positions]])],
        dict(enumerate(output.masks[at] for at in positions)) if output.masks else {},
        {split.name: (model.preprocessor, model.fitted)},
        [Diagnostics(model.provenance.chosen)],
        training_seconds=0,
        prediction_seconds=seconds / len(read),
    )
    comparison = Comparison(
        study,
        Protocol(seed=seed),
        Plan("saved model", [[split]], study.groups),
        [MethodSummary(model.method, [repr(model)], model.provenance.given_location)],
        [run],
    )
    # Shortcuts are learned within the test set, which may lack some of the model's classes.
    own_task = ClassificationTask.of(tested.classes) if tested.classes else task
    baselines, findings = audit(replace(study, task=own_task), learning=False)
    return outputs.assemble(
        comparison,
        baselines,
        findings,
        preprocessor=model.preprocessor,
        saved_model=scorable.account,
        feature_seconds=seconds,
        draw=draw,
        jobs=jobs,
    )
