"""The commands that take a cohort: `check`, `evaluate`, `train` and `demo`."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import CohortLike, ScansLike, load_any, load_cohort
from braincad.cohort.simulated import simulated_files
from braincad.cohort.targets import with_target
from braincad.errors import InputError, by_severity, look_up
from braincad.evaluation import outputs
from braincad.evaluation.comparison import audit, compare
from braincad.evaluation.preparation import prepare
from braincad.evaluation.protocol import Protocol, patient_unit
from braincad.evaluation.question import Question
from braincad.evaluation.saved_model import evaluate_saved_model
from braincad.evaluation.summary import summarise
from braincad.models.catalogue import DEFAULT_METHOD, SUITES, parse_method
from braincad.models.external_score import patient_hashes, short_hashes, shortened
from braincad.models.harmonised import site_column
from braincad.models.method import Method
from braincad.models.model import Model, load_model
from braincad.models.parts import Provenance
from braincad.models.recording import record_run
from braincad.models.tasks import ClassificationTask, LabelTask, Task
from braincad.qc import pictures as drawing
from braincad.qc.fingerprints import cohort_fingerprints
from braincad.qc.measurements import APPEARANCE
from braincad.qc.out_of_distribution import OutOfDistributionDetector
from braincad.qc.reading import unlabelled_scans, unusable_masks
from braincad.report.records import (
    Baseline,
    CheckRecord,
    MethodResult,
    Pictures,
)
from braincad.report.verdicts import model_verdict
from braincad.results.scores import Check, Evaluation
from braincad.runtime.output import OutputFolder
from braincad.runtime.workers import cores


def check(
    cohort: ScansLike,
    *,
    test: CohortLike | None = None,
    task: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Check:
    """Look for all that would spoil a score, without fitting any method.

    It finds unreadable files, duplicates, conflicting labels, patients on both sides of a split,
    and shortcuts. What `evaluate` would refuse is reported here as a finding. Scans without a
    label get every check that needs none.

    Parameters
    ----------
    cohort : path, DataFrame, Cohort, image or a list of these
        Anything that `load_cohort` or `load_scans` takes. Use those first to pass reading options.
    test : path, DataFrame or Cohort, optional
        A labelled external test set, to be checked for overlap with `cohort`.
    task : {"classification", "regression"}, optional
        By default, a column of numbers with over ten values is a regression.
    seed : int
        The seed of the folds on which shortcuts are scored.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    Check
        The ``findings``, what was ``inferred``, and the ``cohort`` as it was understood. ``save``
        writes a report and scans.csv.

    Raises
    ------
    InputError
        If the data cannot be loaded, or none of its scans can be read.
    """
    cohort = load_any(cohort)
    test = _load_test_set(test, cohort)
    run = record_run(check, locals())
    study = prepare(
        cohort,
        question=Question(task=task),
        test=test,
        exclude_overlap=False,
        read_unlabelled=True,
        skip_bad=True,
        seed=seed,
        jobs=jobs,
    )
    understood, preprocessor = study.as_read.in_table_order(), study.preprocessor()
    baselines, found = audit(study) if understood.labelled else ((), study.findings())
    found += [*unlabelled_scans(understood), *unusable_masks(study.as_read, jobs=jobs)]
    findings = by_severity(found)

    labelled = understood.has("label")
    shown = understood.with_columns(label=np.where(labelled, understood["label"], "no label"))
    counted = shown.take(~labelled | shown.table.index.isin(study.cohort.table.index))
    if understood.schema.numeric_label:
        counted, shown = study.cohort, _by_range(understood)
    return Check(
        run=run,
        findings=findings,
        record=CheckRecord(summarise(counted), findings, baselines),
        cohort=understood,
        preprocessing=preprocessor.space,
        positive=study.task.positive if isinstance(study.task, ClassificationTask) else None,
        pictures=Pictures(
            drawing.contact_sheet(shown, preprocessor, jobs=jobs),
            registrations=drawing.registration_gallery(understood, jobs=jobs),
        ),
    )


def evaluate(
    cohort: CohortLike,
    methods: str | Method | Sequence[str | Method] = (),
    *,
    model: Model | str | os.PathLike[str] | None = None,
    suite: str | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    holdout: float | None = None,
    leave_one_out: bool = False,
    test: CohortLike | None = None,
    hold_out_by: str | None = None,
    split_by: str = "patient",
    permutations: int = 0,
    regress: str | Sequence[str] = (),
    task: str | None = None,
    clinical: str | Sequence[str] = (),
    harmonise: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | None = None,
    prevalence: Mapping[str, float] | None = None,
    pictures: bool = True,
    skip_bad: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Evaluation:
    """Measure how well methods predict the label in patients whom they have not seen.

    Methods are scored by nested cross-validation over patients. The outer folds are those of the
    table's ``fold`` column, if it has one and no option below asks for others.

    Parameters
    ----------
    cohort : path, DataFrame or Cohort
        The labelled scans. Use `load_cohort` first to pass reading options.
    methods : str, Method or a list of these
        The methods to compare on the same folds, such as ``"dwt+pca+svm"`` or a result of
        `make_method`. By default, ``"auto"``.
    model : Model, path or str, optional
        A trained model, or the name of one of the `ready_models`, to score on `cohort` with no
        refit, in place of any method and folds. Scans whose label it lacks, copies of its training
        scans and other scans of those patients are counted apart.
    suite : str, optional
        The name of a paper's comparison table, whose methods are added.
    folds : int, optional
        The number of new outer folds. By default 5, or as many as the suite's paper used.
    repeats : int, optional
        How many times the folds are drawn. By default, up to 5 times for a small cohort.
    holdout : float, optional
        The fraction of patients to test on, in place of cross-validation.
    leave_one_out : bool
        Whether each patient is a fold.
    test : path, DataFrame or Cohort, optional
        An external test set, in place of cross-validation. Its scans that overlap `cohort` are
        left out.
    hold_out_by : str, optional
        A covariate, such as ``"site"``, each of whose values is the test set in turn.
    split_by : {"patient", "image"}
        What folds keep whole. A split by image reproduces the papers, and its score does not hold
        for new patients.
    permutations : int
        How many times each method is run again on labels that are shuffled between patients, for a
        p-value.
    regress : str or list of str
        Covariates, such as ``"age,site"``, to regress out of the scores inside each fold.
    task : {"classification", "regression"}, optional
        By default, a column of numbers with over ten values is a regression.
    clinical : str or list of str
        Covariates, such as ``"age,sex"``. The methods ``clinical`` and ``METHOD+clinical`` are then
        scored too, and the verdict says whether the scans add anything to them.
    harmonise : str, optional
        A covariate that names sites or scanners, between which ComBat harmonises the features.
    sensitivity, specificity : float, optional
        What the patient's result should reach, such as 0.9. Give one at most. The threshold for it
        is chosen on held-out training patients.
    positive : str, optional
        Of two classes, the one that sensitivity refers to. By default the names decide,
        and if they do not tell, no class is called positive.
    prevalence : dict, optional
        How common the probabilities take each class to be. By default, all are equally common.
    pictures : bool
        Whether to draw evidence maps and the report's pictures. Without them it is quicker.
    skip_bad : bool
        Whether to go on without the scans that cannot be used.
    seed : int
        The seed of every random choice.
    jobs : int, optional
        The number of processes. By default there is one for each core. It changes no result.

    Returns
    -------
    Evaluation
        The ``metrics``, and the tables ``predictions``, ``patients`` and ``comparison``. ``save``
        writes them beside a report.

    Raises
    ------
    InputError
        If the data cannot be loaded, if options contradict each other, or if no honest split
        exists, as when a class has a single patient.
    """
    if model is not None:
        refits = (methods, suite, folds, repeats, holdout, leave_one_out, permutations, regress)
        questions = (hold_out_by, task, clinical, harmonise, sensitivity, specificity, prevalence)
        if any(refits) or any(questions) or test is not None or split_by != "patient":
            raise InputError(
                "--model scores a saved model as it is. Leave out the options that choose methods, "
                "folds, columns, a threshold or a prevalence."
            )
        model = model if isinstance(model, Model) else load_model(model)
        cohort = model.load_cohort(cohort)
        run = record_run(evaluate, locals())
        result = evaluate_saved_model(
            model, cohort, positive=positive, draw=pictures, skip_bad=skip_bad, seed=seed, jobs=jobs
        )
        return replace(result, run=run)

    suite = look_up(suite, SUITES, "suite") if suite else None
    methods = _parse_methods(methods, suite)
    protocol = Protocol(
        folds=folds,
        repeats=repeats,
        holdout=holdout,
        leave_one_out=leave_one_out,
        external_test=test is not None,
        hold_out_by=hold_out_by,
        split_by=split_by,
        seed=seed,
        default_folds=SUITES[suite].folds if suite else Protocol.default_folds,
        max_default_repeats=_max_default_repeats(methods),
    )
    question = Question(
        task=task,
        positive=positive,
        prevalence=prevalence,
        sensitivity=sensitivity,
        specificity=specificity,
        clinical=clinical,
        harmonise=harmonise,
        hold_out_by=hold_out_by,
        regress=regress,
    )
    if permutations < 0:
        raise InputError(f"--permutations is {permutations}. Give 0 or more.")
    cohort = load_cohort(cohort)
    test = _load_test_set(test, cohort)
    run = record_run(evaluate, locals())

    started = time.perf_counter()
    study = prepare(cohort, methods, question, test=test, skip_bad=skip_bad, seed=seed, jobs=jobs)
    feature_seconds = time.perf_counter() - started

    comparison = compare(
        study,
        protocol,
        study.methods,
        confounds=study.confounds(regress),
        permutations=permutations,
        keep_fitted=pictures,
        jobs=jobs,
    )
    result = outputs.assemble(
        comparison,
        *comparison.shortcuts(),
        preprocessor=study.preprocessor(),
        suite=suite,
        test_name=test.name if test else None,
        feature_seconds=feature_seconds,
        draw=pictures,
        jobs=jobs,
    )
    return replace(result, run=run)


def train(
    cohort: CohortLike,
    method: str | Method | None = None,
    *,
    score: bool = False,
    task: str | None = None,
    clinical: str | Sequence[str] = (),
    harmonise: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | None = None,
    prevalence: Mapping[str, float] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Model:
    """Tune, fit and calibrate one method on a whole cohort.

    Parameters
    ----------
    cohort : path, DataFrame or Cohort
        The labelled scans. A method that segments can also be trained on masks with no labels.
    method : str or Method, optional
        Such as ``"dwt+pca+svm"``, or a result of `make_method`. By default, ``"auto"``.
    score : bool
        Whether to cross-validate it too, as `evaluate` does, and keep that score in the model.
    task : {"classification", "regression"}, optional
        By default, a column of numbers with over ten values is a regression.
    clinical : str or list of str
        Covariates, such as ``"age,sex"``. The model then joins them with the scans, and needs them
        to predict.
    harmonise : str, optional
        A covariate that names sites or scanners, between which ComBat harmonises the features.
    sensitivity, specificity : float, optional
        What the patient's result should reach, such as 0.9. Give one at most. The threshold for it
        is chosen on held-out training patients.
    positive : str, optional
        Of two classes, the one that counts as disease. By default the names decide, if they tell.
    prevalence : dict, optional
        How common the probabilities take each class to be. By default, all are equally common.
    skip_bad : bool
        Whether to go on without the scans that cannot be used.
    seed : int
        The seed of every random choice.
    jobs : int, optional
        The number of processes. By default there is one for each core. It changes no result.

    Returns
    -------
    Model
        It can ``predict`` new scans, and ``save`` itself to a file.

    Raises
    ------
    InputError
        If the data cannot be loaded, or a class has too few patients to be learned.

    Warns
    -----
    UserWarning
        Before any work, if the method runs your own estimator or function. Such a model can
        predict, but cannot be saved.
    """
    chosen = parse_method(DEFAULT_METHOD if method is None else method)
    protocol = Protocol(seed=seed, max_default_repeats=_max_default_repeats([chosen]))
    if not chosen.portable:
        warnings.warn(
            f"{chosen.name} runs your own code, so its model can predict but cannot be saved. For "
            "a model file, train it with braincad's stages.",
            stacklevel=2,
        )
    question = Question(
        task=task,
        positive=positive,
        prevalence=prevalence,
        sensitivity=sensitivity,
        specificity=specificity,
        clinical=clinical,
        harmonise=harmonise,
    )
    cohort = load_cohort(cohort, labelled=not chosen.segments)
    run = record_run(train, locals())
    started = time.perf_counter()
    study = prepare(
        cohort,
        [chosen],
        question,
        measurements=[APPEARANCE],
        skip_bad=skip_bad,
        seed=seed,
        jobs=jobs,
    )
    feature_seconds = time.perf_counter() - started

    chosen = study.methods[-1]  # It has every step that the options add.
    preprocessor = study.preprocessor()
    baselines: tuple[Baseline, ...] = ()
    findings, evaluation = study.findings(), None
    if score:
        comparison = compare(study, protocol, study.methods, jobs=jobs)
        baselines, findings = comparison.shortcuts()
        evaluation = outputs.assemble(
            comparison,
            baselines,
            findings,
            preprocessor=preprocessor,
            feature_seconds=feature_seconds,
            draw=False,
            jobs=jobs,
        )
    elif isinstance(study.task, LabelTask):
        study.task.check_learnable(study.targets, study.groups, patient_unit(study.cohort))
        baselines, findings = audit(study)
    own = evaluation.record.result(chosen.name) if evaluation else None
    # A column that the model was asked to use is no shortcut.
    predictors = set(chosen.covariates) - {site_column(study.methods)}
    shortcuts = [each for each in baselines if each.name not in predictors]

    level, doubts = model_verdict(evaluation.record, chosen.name) if evaluation else (None, [])

    training = replace(study.training_set(chosen, preprocessor), threads=cores(jobs))
    fitted, diagnostics, held_out = chosen.fit(training)
    appearances = np.stack(list(study.cohort["appearance"]))
    summary, given_boxes = summarise(study.cohort), study.is_given_boxes(chosen)
    return Model(
        method=chosen.name,
        task=study.task,
        n_contrasts=training.n_contrasts,
        contrasts=study.cohort.schema.contrasts,
        preprocessor=preprocessor,
        fitted=fitted,
        detector=OutOfDistributionDetector.fit(appearances, study.groups),
        series=cohort.schema.series,
        provenance=Provenance(
            scans=summary.scans,
            patients=summary.fold_groups if summary.unreliable_ids else summary.patients,
            patients_estimated=summary.patients_estimated,
            simulated=summary.simulated,
            pictures=summary.volumes < summary.scans,
            volumes=summary.volumes > 0,
            given_location=given_boxes,
            ignores_boxes=not given_boxes,
            segments=chosen.segments,
            shortcuts=tuple(each.subject for each in shortcuts if _is_suspect(each, own)),
            doubts=(*filter(None, (each.doubt for each in findings)), *doubts),
            verdict_level=level,
            patient_hashes=shortened(patient_hashes(study.cohort)),
            scan_hashes=short_hashes(study.cohort),
            fingerprints=cohort_fingerprints(study.cohort),
            seed=seed,
            chosen=dict(diagnostics.chosen),
            per_scan=own.per_scan.headline if own else None,
            per_patient=own.per_patient.headline if own else None,
            detection=own.detection if own else None,
            threshold=_threshold(study.task, held_out),
        ),
        findings=by_severity(findings),
        evaluation=evaluation,
        run=run,
    )


def demo(folder: str | os.PathLike[str], *, seed: int = 0, jobs: int | None = None) -> Evaluation:
    """Simulate a cohort of healthy, atrophic and tumour slices, and evaluate the default method.

    Parameters
    ----------
    folder : path
        The scans and their table, scans.csv, are written into its subfolder ``cohort``.
    seed : int
        The seed of the simulation and of the folds.
    jobs : int, optional
        The number of processes. By default there is one for each core.

    Returns
    -------
    Evaluation
        As from `evaluate`. It is not saved.

    Raises
    ------
    InputError
        If the folder cannot be written, or a file that is not braincad's is in the way.
    """
    scans = Path(folder, "cohort")
    OutputFolder(scans).write("demo", simulated_files(seed=seed))
    cohort = replace(load_cohort(scans / "scans.csv"), name="simulated cohort", simulated=True)
    return evaluate(cohort, seed=seed, jobs=jobs)


def _load_test_set(test: CohortLike | None, training: Cohort) -> Cohort | None:
    """Load a test set with the training set's options `label` and `merge`, if they fit it."""
    if test is None or isinstance(test, Cohort):
        return test
    label = training.schema.label if training.origin.option("label") else None
    merge = training.origin.option("merge")
    if label or merge:
        with suppress(InputError):
            return load_cohort(test, label=label, merge=merge)
    return load_cohort(test)


def _by_range(cohort: Cohort) -> Cohort:
    """Label the scans by the lower or upper half of their numbers, for a contact sheet."""
    values, name = cohort.table["label"].astype(float), cohort.schema.label or "label"
    median = values.median()
    labels = np.where(values <= median, f"{name} up to {median:g}", f"{name} above {median:g}")
    halved = cohort.with_columns(label=np.where(values.isna(), "no label", labels))
    return with_target(halved, "classification")


def _parse_methods(
    methods: str | Method | Sequence[str | Method], suite: str | None
) -> list[Method]:
    """Gather the methods that were asked for and those of the suite, each once."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = [methods]
    asked = list(methods)
    if suite:
        asked += SUITES[suite].cells.values()
    named: dict[str, Method] = {}
    for method in map(parse_method, asked or [DEFAULT_METHOD]):
        if named.setdefault(method.name, method) != method:
            raise InputError(
                f"Two different methods are called {method.name}. Give make_method a name for each."
            )
    return list(named.values())


def _max_default_repeats(methods: Sequence[Method]) -> int:
    """Allow no repeats by default for a method that segments, since its folds take minutes."""
    return 1 if any(method.segments for method in methods) else Protocol.max_default_repeats


def _threshold(task: Task, held_out: np.ndarray | None) -> float | None:
    """Give the threshold that a fit chose for an operating point, if it had one."""
    if held_out is None or not (isinstance(task, ClassificationTask) and task.operating_point):
        return None
    return float(task.columns(held_out)["threshold"][0])


def _is_suspect(baseline: Baseline, result: MethodResult | None) -> bool:
    """Tell whether a model may have learned a shortcut. Without a score, any that works counts."""
    return baseline.casts_doubt(result.per_scan if result else baseline.per_scan)
