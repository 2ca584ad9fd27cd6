"""`braincad train` and `braincad predict`."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import braincad
from braincad.cli.options import Data, Out, Prevalence, Reading, Running, Scans, SkipBad, shares
from braincad.cli.printing import print_paragraph, print_table
from braincad.cli.session import session, tell_findings

_LISTED = 20  # more scans than this are counted by class


def train(
    data: Data,
    *,
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.")],
    method: Annotated[str | None, Option(metavar="M", help="See `braincad methods`.")] = None,
    score: Annotated[
        bool, Option("--score", help="Cross-validate too, and keep the score in the model.")
    ] = False,
    prevalence: Prevalence = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Train a model on a whole cohort, and save it."""
    with session(running):
        from braincad.runtime.workers import starting_workers

        with starting_workers("braincad.study.train", jobs=running.jobs):
            from braincad.methods.catalogue import parse_method
            from braincad.methods.model_file import check_model_path

            check_model_path(out)
            outlines = method is not None and parse_method(method).outlines
            cohort = braincad.load_cohort(data, **asdict(reading), labelled=not outlines)
        model = braincad.train(
            cohort,
            method,
            score=score,
            prevalence=shares(prevalence),
            skip_bad=skip_bad,
            seed=running.seed,
            jobs=running.jobs,
        )
        model.save(out)
        tell_findings(model.findings)
        print_paragraph(repr(model))
        print(f"Model: {out}")


def predict(
    file: Annotated[Path, Argument(metavar="FILE", help="A model saved by `braincad train`.")],
    scans: Scans,
    *,
    out: Out,
    maps: Annotated[
        bool, Option("--maps", help="Save a map for every picture; volumes always get one.")
    ] = False,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Apply a saved model to new scans."""
    with session(running):
        from braincad.study.prediction import Prediction

        Prediction.check_folder(out)
        model = braincad.load_model(file)
        reading = replace(reading, series=reading.series or model.record.series)
        cohort = braincad.load_scans(scans, **asdict(reading))
        result = model.predict(cohort, maps=maps, skip_bad=skip_bad, jobs=running.jobs)
        report = result.save(out)

        tell_findings(result.findings)
        rows = result.predicted.scan_rows()
        strange = Counter(row["predicted"] for row in rows if row["unfamiliar"])
        if len(rows) > _LISTED:
            counts = Counter(row["predicted"] for row in rows)
            summary = [(name, counts[name], strange[name]) for name in model.classes]
            print_table(["Predicted", "Scans", "Unfamiliar"], summary)
        else:
            print_table(["Scan", "Predicted", "Probability", ""], map(_line, rows))
        if strange:
            print(f"{strange.total()} scan(s) are unlike the training scans: do not trust these.")
        print_paragraph(repr(model))
        print(f"Report: {report}")


def _line(row: dict) -> list[str]:
    probability = row[f"p_{row['predicted']}"]
    return [row["image"], row["predicted"], f"{probability:.0%}", "unfamiliar" * row["unfamiliar"]]
