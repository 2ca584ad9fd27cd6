"""The commands that take any scans, labelled or not: predict and features.

They import the rest of braincad only once they run, so that --help is quick.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import braincad
from braincad.cli.console import (
    command_context,
    print_lesions,
    print_model,
    print_paragraph,
    print_table,
    tell_findings,
)
from braincad.cli.options import MODEL_HELP, Out, Reading, Running, Scans, SkipBad
from braincad.errors import InputError
from braincad.io.formats import split_name
from braincad.runtime.progress import say

_MANY_FILES = 100


def predict(
    file: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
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
    """Apply a saved or ready-trained model to new scans."""
    with command_context(running):
        from braincad.runtime.workers import starting_workers

        # A few images need no workers. For a folder or a table, they start while the model opens.
        few = len(scans) < _MANY_FILES and all(split_name(each.name)[1] for each in scans)
        with starting_workers("braincad.qc.measurements", jobs=1 if few else running.jobs):
            braincad.Prediction.check_folder(out)
            model = braincad.load_model(file)
            cohort = model.load_scans(scans, **asdict(reading))
        result = model.predict(cohort, maps=maps, skip_bad=skip_bad, jobs=running.jobs)
        report = result.save(out, jobs=running.jobs)

        tell_findings(result.findings)
        for paragraph in filter(None, (result.warning, result.verdict)):
            print_paragraph(str(paragraph))
            print()
        print_table(*result.listing())
        print_lesions(result.measured_masks)
        if result.caveat:
            print_paragraph(result.caveat)
            print()
        print_model(model)
        print(f"Report: {report}")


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
