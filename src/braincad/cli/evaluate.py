"""`braincad evaluate` and `braincad demo`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import braincad
from braincad.cli.options import Data, Out, Prevalence, Reading, Running, SkipBad, Test, shares
from braincad.cli.printing import print_paragraph, print_table
from braincad.cli.session import session, tell_findings
from braincad.runtime.progress import say

if TYPE_CHECKING:
    from braincad.study.evaluation import Evaluation


def evaluate(
    data: Data,
    *,
    out: Out,
    method: Annotated[
        list[str] | None,
        Option(metavar="M", help="Such as dwt+pca:components=20+rf. Repeat it to compare methods."),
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
    positive: Annotated[str | None, Option(metavar="CLASS", help="Of two, the disease.")] = None,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Measure how well the diagnosis can be told in new patients."""
    with session(running):
        from braincad.runtime.workers import starting_workers

        with starting_workers("braincad.study.crossval", jobs=running.jobs):
            _check_folder(out)
            cohort = braincad.load_cohort(data, **asdict(reading))
        result = braincad.evaluate(
            cohort,
            method or (),
            suite=suite,
            folds=folds,
            repeats=repeats,
            holdout=holdout,
            leave_one_out=leave_one_out,
            test=braincad.load_cohort(test, **asdict(reading)) if test else None,
            split_by=split_by,
            permutations=permutations,
            regress=regress or (),
            positive=positive,
            prevalence=shares(prevalence),
            skip_bad=skip_bad,
            seed=running.seed,
            jobs=running.jobs,
        )
        _finish(result, out)


def demo(*, out: Out = Path("braincad-demo"), running: Running) -> None:
    """Simulate a cohort, evaluate it and write the report, offline."""
    with session(running):
        _check_folder(out)
        say(f"Simulating a cohort in {out / 'cohort'}")
        _finish(braincad.demo(out, seed=running.seed, jobs=running.jobs), out)


def _check_folder(out: Path) -> None:
    from braincad.study.evaluation import Evaluation

    Evaluation.check_folder(out)


def _finish(result: "Evaluation", out: Path) -> None:
    from braincad.report.wording import percent, with_interval

    report = result.save(out)
    record = result.record
    tell_findings(record.findings)
    people = record.people[:-1]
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
