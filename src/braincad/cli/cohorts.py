"""The commands that take a labelled cohort: demo, check, evaluate, train and rerun.

They import the rest of braincad only once they run, so that --help is quick.
"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import braincad
from braincad.cli.console import (
    command_context,
    finding_lines,
    print_model,
    print_paragraph,
    print_table,
    tell_findings,
)
from braincad.cli.options import (
    MODEL_HELP,
    Clinical,
    Data,
    Harmonise,
    Out,
    Positive,
    Prevalence,
    Reading,
    Running,
    Sensitivity,
    SkipBad,
    Specificity,
    Task,
    Test,
    parse_prevalence,
)
from braincad.errors import InputError
from braincad.runtime.progress import say

if TYPE_CHECKING:
    from braincad.models.model import Model
    from braincad.report.records import EvaluationRecord
    from braincad.results.scores import Check, Evaluation

# Workers import this while the main process imports the rest and loads the table.
_WORKER_MODULE = "braincad.evaluation.fold"


def check(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="A table, folders or files, labelled or not.")
    ],
    *,
    out: Out = Path("braincad-check"),
    test: Test = None,
    task: Task = None,
    reading: Reading,
    running: Running,
) -> None:
    """See what is in the data, and what would spoil a score."""
    with command_context(running):
        from braincad.cohort.loading import load_any

        braincad.Check.check_folder(out)
        result = braincad.check(
            load_any(data, **asdict(reading)),
            test=braincad.load_cohort(test, defaults=asdict(reading)) if test else None,
            task=task,
            seed=running.seed,
            jobs=running.jobs,
        )
        _save_check(result, out, running)


def _save_check(result: "Check", out: Path, running: Running) -> None:
    report = result.save(out, jobs=running.jobs)
    cohort = result.record.cohort
    print_table(["", "Understood as", "To change it"], result.inferred)
    print_table(
        ["Class", "Scans", cohort.people.capitalize()],
        [(name, each.scans, each.patients) for name, each in cohort.classes.items()],
    )
    print(result.headline, *finding_lines(result.findings), sep="\n")
    print(f"Table: {out / 'scans.csv'}\nReport: {report}")


def evaluate(
    data: Data,
    *,
    out: Out,
    method: Annotated[
        list[str] | None,
        Option(metavar="M", help="Such as dwt+pca:components=20+rf. Repeat it to compare methods."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} It is not refitted.")
    ] = None,
    suite: Annotated[str | None, Option(metavar="S", help="A paper's comparison table.")] = None,
    folds: Annotated[int | None, Option(help="New outer folds; 5 by default.")] = None,
    repeats: Annotated[int | None, Option(help="Up to 5 by default, for small cohorts.")] = None,
    holdout: Annotated[float | None, Option(help="Test on this fraction of patients.")] = None,
    leave_one_out: Annotated[bool, Option("--leave-one-out", help="A fold a patient.")] = False,
    test: Test = None,
    hold_out_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Test on each of these sites in turn.")
    ] = None,
    split_by: Annotated[
        str, Option(metavar="UNIT", help="'image' reproduces the papers, and inflates the score.")
    ] = "patient",
    permutations: Annotated[int, Option(help="Reruns on shuffled labels, for a p-value.")] = 0,
    regress: Annotated[str | None, Option(metavar="A,B", help="Covariates to regress out.")] = None,
    task: Task = None,
    clinical: Clinical = None,
    harmonise: Harmonise = None,
    sensitivity: Sensitivity = None,
    specificity: Specificity = None,
    positive: Positive = None,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Measure how well the diagnosis, or a number, can be told in new patients."""
    reading = reading.keeping(clinical, harmonise, hold_out_by, regress)
    with command_context(running):
        from braincad.runtime.workers import starting_workers

        with starting_workers(_WORKER_MODULE, jobs=running.jobs):
            braincad.Evaluation.check_folder(out)
            trained = braincad.load_model(model) if model else None
            load_cohort = trained.load_cohort if trained else braincad.load_cohort
            cohort = load_cohort(data, **asdict(reading))
        result = braincad.evaluate(
            cohort,
            method or (),
            model=trained,
            suite=suite,
            folds=folds,
            repeats=repeats,
            holdout=holdout,
            leave_one_out=leave_one_out,
            test=braincad.load_cohort(test, defaults=asdict(reading)) if test else None,
            split_by=split_by,
            permutations=permutations,
            hold_out_by=hold_out_by,
            regress=regress or (),
            task=task,
            clinical=clinical or (),
            harmonise=harmonise,
            sensitivity=sensitivity,
            specificity=specificity,
            positive=positive,
            prevalence=parse_prevalence(prevalence),
            skip_bad=skip_bad,
            seed=running.seed,
            jobs=running.jobs,
        )
        _save_and_summarise(result, out, running)


def demo(*, out: Out = Path("braincad-demo"), running: Running) -> None:
    """Simulate a cohort, evaluate it and write the report, offline."""
    with command_context(running):
        braincad.Evaluation.check_folder(out)
        say(f"Simulating a cohort in {out / 'cohort'}")
        result = braincad.demo(out, seed=running.seed, jobs=running.jobs)
        _save_and_summarise(result, out, running)


def train(
    data: Data,
    *,
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.")],
    method: Annotated[str | None, Option(metavar="M", help="See `braincad methods`.")] = None,
    score: Annotated[
        bool, Option("--score", help="Cross-validate too, and keep the score in the model.")
    ] = False,
    task: Task = None,
    clinical: Clinical = None,
    harmonise: Harmonise = None,
    sensitivity: Sensitivity = None,
    specificity: Specificity = None,
    positive: Positive = None,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Train a model on a whole cohort, and save it."""
    reading = reading.keeping(clinical, harmonise)
    with command_context(running):
        from braincad.runtime.workers import starting_workers

        with starting_workers(_WORKER_MODULE, jobs=running.jobs):
            from braincad.models.catalogue import parse_method
            from braincad.models.model_file import check_model_path

            check_model_path(out)
            segments = method is not None and parse_method(method).segments
            cohort = braincad.load_cohort(data, **asdict(reading), labelled=not segments)
        model = braincad.train(
            cohort,
            method,
            score=score,
            task=task,
            clinical=clinical or (),
            harmonise=harmonise,
            sensitivity=sensitivity,
            specificity=specificity,
            positive=positive,
            prevalence=parse_prevalence(prevalence),
            skip_bad=skip_bad,
            seed=running.seed,
            jobs=running.jobs,
        )
        _save_model(model, out)


def _save_model(model: "Model", out: Path) -> None:
    from braincad.runtime.output import OutputFolder, write_file, writing_to
    from braincad.runtime.run_record import RUN_FILE

    model.save(out)
    if model.run:
        record = out.with_name(f"{out.name}.{RUN_FILE}")
        with writing_to(record):
            write_file(record, model.run.to_json(out.parent).encode())
    tell_findings(model.findings)
    print_model(model)
    if model.evaluation:
        name, text = model.evaluation.scans_file(out.parent, "train")
        OutputFolder(out.parent).write("train", {name: text}, tidy=False)
        print(f"Table: {out.parent / name}")
    print(f"Model: {out}")


def rerun(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of results, or a model file.")],
    *,
    out: Annotated[Path, Option(metavar="DIR2", help="Where to write the results, or the model.")],
    running: Running,
) -> None:
    """Repeat a run from its record, and name any input that has changed."""
    with command_context(running):
        if running.seed:
            raise InputError("A rerun takes the seed of its record. Leave out --seed.")
        if out.resolve() == folder.resolve():
            raise InputError(f"--out is {out}, which holds the run itself. Choose another folder.")
        result = braincad.rerun(folder, jobs=running.jobs)
        if isinstance(result, braincad.Model):
            _save_model(result, out)
        elif isinstance(result, braincad.Check):
            _save_check(result, out, running)
        elif isinstance(result, braincad.Evaluation):
            _save_and_summarise(result, out, running)
        else:
            report = result.save(out, jobs=running.jobs)
            tell_findings(result.findings)
            print(f"Report: {report}")
        for finding in result.findings:  # In full, and even with --quiet.
            if finding.topic == "rerun":
                print(finding.text, *finding.items, sep="\n    ")


def _print_detection(record: "EvaluationRecord") -> None:
    """Tabulate how well lesions were found, by the methods that can find none."""
    from braincad.report.wording import with_interval

    rows = [
        [result.method]
        + [
            with_interval(each) if each else ""
            for each in (own.found, own.right_overall, own.cleared)
        ]
        for result in record.methods
        if (own := result.detection)
    ]
    if rows:
        titles = [
            "Found, of those\nwith a lesion",
            "Right overall:\nfound and classed",
            "None found, of\nthose without",
        ]
        print_table(["Method", *titles], rows)


def _save_and_summarise(result: "Evaluation", out: Path, running: Running) -> None:
    from braincad.report.wording import headline

    report = result.save(out, jobs=running.jobs)
    record = result.record
    tell_findings(record.findings)
    person, unit = record.tested.people[:-1], record.tested.unit
    metric = "Balanced accuracy" if record.classes else "Mean absolute error"
    last = f"Accuracy\nper {unit}" if record.classes else f"R²\nper {person}"

    def row(name: str, scored: Any) -> list[str]:
        scans, patients = scored.per_scan, scored.per_patient
        third = f"{scans.accuracy.value:.1%}" if record.classes else f"{patients.r2.value:.2f}"
        return [name, headline(patients), headline(scans), third]

    rows = []
    for each in record.methods:
        rows.append(
            row("\n".join([each.method, *(f"({caveat})" for caveat in each.caveats)]), each)
        )
        rows += [row(f"  at {site.name}", site) for site in each.sites]
    if not record.detection_only:
        print_table(["Method", f"{metric}\nper {person}", f"{metric}\nper {unit}", last], rows)
    _print_detection(record)
    print_paragraph(repr(result))
    print(f"Report: {report}")
