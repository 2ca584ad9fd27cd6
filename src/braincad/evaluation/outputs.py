"""Turn cross-validation's results into what users get: tables, masks, maps and pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.errors import Finding, by_severity
from braincad.evaluation.comparison import Comparison
from braincad.evaluation.cross_validation import CVResult, OutOfFold
from braincad.evaluation.preparation import Study
from braincad.evaluation.summary import participant_flow, summarise
from braincad.models.catalogue import SUITES
from braincad.models.evidence import COSTLY_MAPS, EvidenceMap, MapRequest, evidence_maps
from braincad.models.harmonised import site_column
from braincad.models.predictions import answer_columns, measure_masks, prediction_tables
from braincad.models.tasks import ClassificationTask
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc import pictures
from braincad.report.records import (
    NOT_VALID,
    Baseline,
    Card,
    Design,
    EvaluationRecord,
    Explanations,
    ExternalTest,
    MethodResult,
    Pictures,
    Place,
)
from braincad.report.wording import slug
from braincad.results.scores import Evaluation
from braincad.runtime.run_record import versions
from braincad.segmentation.metrics import MeasuredMask, averages

_MAX_MISTAKES = 12
_CLASS_MAP_SCANS = 48  # The mean maps of all classes together rest on about this many scans.


def assemble(
    comparison: Comparison,
    baselines: tuple[Baseline, ...],
    findings: Sequence[Finding],
    *,
    preprocessor: Preprocessor,
    suite: str | None = None,
    test_name: str | None = None,
    saved_model: ExternalTest | None = None,
    listed: tuple[Study, Sequence[CVResult]] | None = None,
    feature_seconds: float,
    draw: bool,
    jobs: int | None,
) -> Evaluation:
    """Make the plain results, so that the fitted methods can be dropped.

    `test_name` is that of an external test set. Unless `draw` is set, the results have no pictures
    and no maps. The tables, counts and masks are those of `listed`, if a saved model was tested on
    more scans than have one of its classes.
    """
    study, runs = listed or (comparison.study, comparison.runs)
    task = comparison.study.task
    classes = task.classes if isinstance(task, ClassificationTask) else ()
    masks = [_measured_masks(study, run, jobs) for run in runs]
    in_test = study.in_external_test
    test_cohort = replace(study.cohort.take(in_test), name=test_name) if test_name else None
    record = EvaluationRecord(
        cohort=summarise(study.cohort.take(~in_test)),
        test_cohort=summarise(test_cohort) if test_cohort else None,
        excluded_from_test=study.excluded_from_test,
        saved_model=saved_model,
        classes=list(classes),
        flow=participant_flow(study),
        rare_classes=[classes[code] for code in comparison.study.rare_strata],
        findings=by_severity([*findings, *_unseen_sites(comparison)]),
        design=_design(comparison, external=bool(test_name or saved_model)),
        preprocessing=preprocessor.space,
        suite=suite,
        methods=[
            replace(result, outline_scores={each.measure: each.mean for each in averages(own)})
            for result, own in zip(comparison.results, masks, strict=True)
        ],
        differences=comparison.differences(),
        baselines=baselines,
        feature_seconds=feature_seconds,
        versions=versions(),
    )
    predictions, patients = _long_tables(study, record.methods, runs)
    segmenter = int(np.argmax([len(own) for own in masks]))  # The first method that gave masks.
    evaluation = Evaluation(
        findings=record.findings,
        pictures=Pictures(),
        method=record.methods[segmenter].method,
        measured_masks=masks[segmenter],
        predictions=predictions,
        patients=patients,
        cohort=study.as_read.in_table_order().without_measurements(),
        record=record,
        suite=SUITES[suite] if suite else None,
    )
    if not draw:
        return evaluation

    explanations, maps = {}, {}
    # A model's maps speak for its classes, and so say nothing where none of those was scored.
    explained = [] if record.detection_only else comparison.runs
    for result, run in zip(record.methods, explained, strict=False):
        if result is record.best or (result in record.detailed and result.inputs == "scans"):
            explanations[result.method], means = _explain(comparison.study, run, preprocessor, jobs)
        if result is record.best:
            for number, (name, mean) in enumerate(means.items(), start=1):
                if volume := mean.in_mni():
                    maps[f"class-{number}-{slug(name)}"] = volume
    tested, _ = _in_table_order(study, runs[0].repeats[0])
    selects = any("selected" in result.folds[0].details for result in record.methods)
    drawn = Pictures(
        explanations=explanations,
        mean_image=pictures.mean_image(tested, preprocessor) if selects else None,
        registrations=pictures.registration_gallery(study.cohort, jobs=jobs),
        masks=pictures.mask_gallery(tested.entries, masks[segmenter]),
    )
    return replace(evaluation, pictures=drawn, maps=maps)


def _design(comparison: Comparison, *, external: bool) -> Design:
    plan, protocol, study = comparison.plan, comparison.protocol, comparison.study
    measured_on: Place = "held-out sites" if plan.held_out_by else "one source"
    clinical = next((each.covariates for each in study.methods if each.inputs == "clinical"), ())
    design = Design(
        scheme=plan.scheme,
        measured_on="an external set" if external else measured_on,
        split_by=protocol.split_by,
        folds=len(plan.repeats[0]),
        repeats=len(plan.repeats),
        holdout=protocol.holdout,
        held_out_by=plan.held_out_by,
        permutations=comparison.permutations,
        regressed_out=list(comparison.confounds),
        harmonised=site_column(study.methods),
        clinical=list(clinical),
        label=study.cohort.schema.label,
        label_origin=study.cohort.schema.label_origin,
        where=list(study.cohort.origin.option("where") or ()),
        merge=list(study.cohort.origin.option("merge") or ()),
        seed=protocol.seed,
    )
    if not isinstance(task := study.task, ClassificationTask):
        return replace(design, task="regression")
    priors = dict(zip(task.classes, task.priors, strict=True))
    return replace(
        design,
        positive=task.positive,
        prevalence=priors if len(set(task.priors)) > 1 else None,
        operating_point=task.operating_point,
    )


def _unseen_sites(comparison: Comparison) -> Iterator[Finding]:
    """Report the test scans that ComBat left as they were, as training lacked their site."""
    if (column := site_column(comparison.study.methods)) is None:
        return
    cohort = comparison.study.cohort
    sites, unseen = cohort.covariates[column].fillna("").to_numpy(str), np.zeros(len(cohort), bool)
    for split in comparison.plan.repeats[0]:
        unseen[split.test] = ~np.isin(sites[split.test], sites[split.train])
    if (unseen := unseen | (sites == "")).any():
        yield Finding(
            "note",
            f"{unseen.sum():,} scans were tested without harmonisation, since their '{column}' is "
            "blank or was not in training. ComBat learns nothing from test scans, so these went in "
            "as they were, as they would with a saved model.",
        )


def _measured_masks(study: Study, run: CVResult, jobs: int | None) -> list[MeasuredMask]:
    """Measure the masks of the first repeat, in the table's order. Most methods give none."""
    if not run.masks:
        return []
    tested, repeat = _in_table_order(study, run.repeats[0])
    return measure_masks(tested, [run.masks[scan] for scan in repeat.scans], jobs=jobs)


def _in_table_order(study: Study, repeat: OutOfFold) -> tuple[Cohort, OutOfFold]:
    """Give the scans that one repeat tested, and its predictions, as the user's table has them."""
    repeat = repeat.take(np.argsort(study.cohort.table.index[repeat.scans]))
    return study.cohort.take(repeat.scans), repeat


def _long_tables(
    study: Study, results: Sequence[MethodResult], runs: Sequence[CVResult]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make predictions.csv and patients.csv, with the rows of every method and repeat."""
    tables = []
    for result, run in zip(results, runs, strict=True):
        for number, repeat in enumerate(run.repeats, start=1):
            tested, repeat = _in_table_order(study, repeat)
            tables.append(
                prediction_tables(
                    tested,
                    study.label_task,
                    repeat.outputs,
                    repeat.no_lesion,
                    method=result.method,
                    repeat=number,
                    folds=repeat.folds,
                    unfamiliar=tested["unfamiliar"] if "unfamiliar" in tested.table else None,
                    note=None if result.valid_for_new_patients else NOT_VALID,
                )
            )
    by_scan, by_patient = zip(*tables, strict=True)
    return pd.concat(by_scan, ignore_index=True), pd.concat(by_patient, ignore_index=True)


def _explain(
    study: Study, run: CVResult, preprocessor: Preprocessor, jobs: int | None
) -> tuple[Explanations, dict[str, EvidenceMap]]:
    """Picture a method's worst mistakes, and average its evidence for each class.

    Each scan is explained by the fit of the fold that tested it. A mistake whose fit was not kept
    is shown without a map, and so is a scan in which no lesion was found. The mean maps are
    returned as arrays too, by class.
    """
    tested, (scans, folds, outputs, no_lesion) = _in_table_order(study, run.repeats[0])
    task, targets = study.label_task, study.targets[scans]
    explainable = np.isin(folds, list(run.fitted)) & ~no_lesion
    costly = any(fitted.costly for _, fitted in run.fitted.values())

    errors, decided = task.errors(targets, outputs), task.decide(outputs)
    mistakes = _best_of_each_patient(tested, errors, errors > 0)[:_MAX_MISTAKES]
    mapped = [at for at in mistakes[: COSTLY_MAPS if costly else None] if explainable[at]]
    wanted = [(at, decided[at]) for at in mapped]

    groups = list(task.map_groups(targets, outputs))
    n_each = COSTLY_MAPS if costly else max(COSTLY_MAPS, _CLASS_MAP_SCANS // len(groups))
    sizes = {}
    for group in groups:
        own = _best_of_each_patient(tested, group.merits, group.members & explainable)
        wanted += [(own[at], group.score) for at in pictures.evenly_spaced(len(own), n_each)]
        sizes[group.name] = min(len(own), n_each)

    sources = tested.boxed_sources
    requests = [MapRequest(*run.fitted[folds[at]], *sources[at], int(code)) for at, code in wanted]
    maps = evidence_maps(requests, jobs=jobs)
    own_maps = {at: next(maps) for at in mapped}
    heatmaps = {at: each.heatmap() for at, each in own_maps.items()}
    named = {at: {"structures": each.named_structures()} for at, each in own_maps.items()}
    means = {name: EvidenceMap.mean(list(islice(maps, n))) for name, n in sizes.items() if n}
    next(maps, None)  # This lets the workers' queue end.

    labels = task.labels(tested["label"])
    table = tested.table.filter(["image", "unfamiliar"])
    table = table.assign(label=labels, **answer_columns(task, outputs, no_lesion))
    cards = [
        Card(
            row | named.get(at, {}),
            heatmaps.get(at) or pictures.thumbnail(preprocessor, sources[at][0]),
        )
        for at, row in zip(mistakes, table.iloc[mistakes].to_dict("records"), strict=True)
    ]
    class_maps = {name: mean.heatmap() for name, mean in means.items()}
    structures = {name: mean.named_structures() for name, mean in means.items()}
    return Explanations(class_maps, cards, structures), means


def _best_of_each_patient(cohort: Cohort, merits: np.ndarray, eligible: np.ndarray) -> list[int]:
    """Pick each patient's eligible scan of highest merit, and list the highest of all first."""
    order = np.argsort(-merits, kind="stable")
    order = order[eligible[order]]
    return order[~pd.Series(cohort["patient"][order]).duplicated()].tolist()
