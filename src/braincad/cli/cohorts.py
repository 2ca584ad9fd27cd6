"""The commands that take a labelled cohort: demo, check, evaluate and train.

They import the rest of braincad only once they run, so that --help is quick.
"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import braincad
from braincad.cli.console import (
    command_context,
    finding_lines,
    print_paragraph,
    print_table,
    tell_findings,
)
from braincad.cli.options import (
    Data,
    Out,
    Positive,
    Prevalence,
    Reading,
    Running,
    SkipBad,
    Test,
    parse_prevalence,
)
from braincad.runtime.progress import say

if TYPE_CHECKING:
    from braincad.results.scores import Evaluation

# Workers import this while the main process imports the rest and loads the table.
_WORKER_MODULE = "braincad.evaluation.fold"


def check(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="A table, folders or files, labelled or not.")
    ],
    *,
    out: Out = Path("braincad-check"),
    test: Test = None,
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
            seed=running.seed,
            jobs=running.jobs,
        )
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
        Path | None, Option(metavar="FILE", help="Score this saved model, with no refit.")
    ] = None,
    suite: Annotated[str | None, Option(metavar="S", help="A paper's comparison table.")] = None,
    folds: Annotated[int | None, Option(help="New outer folds; 5 by default.")] = None,
    repeats: Annotated[int | None, Option(help="Up to 5 by default, for small cohorts.")] = None,
    holdout: Annotated[float | None, Option(help="Test on this fraction of patients.")] = None,
    leave_one_out: Annotated[bool, Option("--leave-one-out", help="A fold a patient.")] = False,
    test: Test = None,
    split_by: Annotated[
        str, Option(metavar="UNIT", help="'image' reproduces the papers, and inflates the score.")
    ] = "patient",
    permutations: Annotated[int, Option(help="Reruns on shuffled labels, for a p-value.")] = 0,
    regress: Annotated[str | None, Option(metavar="A,B", help="Covariates to regress out.")] = None,
    positive: Positive = None,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Measure how well the diagnosis can be told in new patients."""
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
            regress=regress or (),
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
    positive: Positive = None,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Train a model on a whole cohort, and save it."""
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
            positive=positive,
            prevalence=parse_prevalence(prevalence),
            skip_bad=skip_bad,
            seed=running.seed,
            jobs=running.jobs,
        )
        model.save(out)
        tell_findings(model.findings)
        print_paragraph(repr(model))
        if model.evaluation:
            from braincad.runtime.output import OutputFolder

            name, text = model.evaluation.scans_file(out.parent, "train")
            OutputFolder(out.parent).write("train", {name: text}, tidy=False)
            print(f"Table: {out.parent / name}")
        print(f"Model: {out}")


def _save_and_summarise(result: "Evaluation", out: Path, running: Running) -> None:
    from braincad.report.wording import percent, with_interval

    report = result.save(out, jobs=running.jobs)
    record = result.record
    tell_findings(record.findings)
    people = (record.test_cohort or record.cohort).people[:-1]
    print_table(
        [
            "Method",
            "Balanced accuracy\nper scan",
            f"Balanced accuracy\nper {people}",
            "Accuracy\nper scan",
        ],
        [
            [
                "\n".join([each.method, *(f"({caveat})" for caveat in each.caveats)]),
                with_interval(each.per_scan.balanced_accuracy),
                with_interval(each.per_patient.balanced_accuracy),
                percent(each.per_scan.accuracy.value),
            ]
            for each in record.methods
        ],
    )
    print_paragraph(repr(result))
    print(f"Report: {report}")
