"""The commands that take any scans, labelled or not: predict and features.

They import the rest of braincad only once they run, so that --help is quick.
"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import braincad
from braincad.cli.console import command_context, print_paragraph, print_table, tell_findings
from braincad.cli.options import Out, Reading, Running, Scans, SkipBad
from braincad.errors import InputError
from braincad.runtime.progress import say

_MAX_LISTED = 20  # More scans than this are only summed up.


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
    with command_context(running):
        braincad.Prediction.check_folder(out)
        model = braincad.load_model(file)
        cohort = model.load_scans(scans, **asdict(reading))
        result = model.predict(cohort, maps=maps, skip_bad=skip_bad, jobs=running.jobs)
        report = result.save(out, jobs=running.jobs)

        tell_findings(result.findings)
        if result.verdict:
            print_paragraph(f"{result.verdict}\n")
        rows = result.predictions.to_dict("records")
        flagged = Counter(row["predicted"] for row in rows if row["unfamiliar"])
        if model.target:
            titles = ["Scan", f"Predicted {model.target}", "90% interval", ""]
            print_table(titles, map(_prediction_line, rows[:_MAX_LISTED]))
            if len(rows) > _MAX_LISTED:
                print(f"These are {_MAX_LISTED} of {len(rows):,}; predictions.csv has them all.")
        elif len(rows) > _MAX_LISTED:
            counts = Counter(row["predicted"] for row in rows)
            summary = [(name, counts[name], flagged[name]) for name in model.classes]
            print_table(["Predicted", "Scans", "Unfamiliar"], summary)
        else:
            print_table(["Scan", "Predicted", "Probability", ""], map(_prediction_line, rows))
        if flagged:
            print(f"{flagged.total()} scan(s) are unlike the training scans: do not trust these.")
        print_paragraph(repr(model))
        print(f"Report: {report}")


def _prediction_line(row: dict) -> list[str]:
    from braincad.report.wording import amount

    flag = "unfamiliar" if row["unfamiliar"] else ""
    if "lower" in row:
        interval = f"{amount(row['lower'])} to {amount(row['upper'])}"
        return [row["image"], amount(row["predicted"]), interval, flag]
    probability = row[f"p_{row['predicted']}"]
    return [row["image"], row["predicted"], f"{probability:.0%}", flag]


def features(
    scans: Scans,
    *,
    features: Annotated[
        str, Option(metavar="NAME", help="Such as dwt or pixels:size=32. See `braincad methods`.")
    ],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to write.")],
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Write the features of scans as a table, for your own analysis."""
    with command_context(running):
        from braincad.runtime.output import OutputFolder, csv_text

        if out.suffix.lower() != ".csv":
            raise InputError(f"--out is {out}. Name a file that ends in .csv.")
        folder = OutputFolder(out.parent)
        folder.check([out.name], "features")
        cohort = braincad.load_scans(scans, **asdict(reading))
        table = braincad.extract_features(cohort, features, skip_bad=skip_bad, jobs=running.jobs)
        folder.write("features", {out.name: csv_text(table)}, tidy=False)

        tell_findings(table.attrs["findings"])
        if table.attrs["preprocessing"] == "native":
            say("The pictures share one atlas space, so they were not cropped.")
        print(f"{len(table):,} row(s) and {table.shape[1]:,} columns.\nTable: {out}")
