"""The commands that take any scans, labelled or not: predict, segment, features and serve.

They import the rest of braincad only once they run, so that --help is quick.
"""

import threading
import webbrowser
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import braincad
from braincad.cli.console import command_context, print_paragraph, print_table, tell_findings
from braincad.cli.options import Out, Reading, Running, Scans, SkipBad
from braincad.errors import InputError
from braincad.runtime.progress import say

_MAX_LISTED = 20  # More scans than this are only summed up.
_BOX_HELP = (
    "A box around the lesion: x is the column and y the row, from 0, upper ends excluded. "
    "In a volume add z0,z1; a box one slice thick grows through its neighbours."
)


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
        if len(rows) > _MAX_LISTED:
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
    probability = row[f"p_{row['predicted']}"]
    flag = "unfamiliar" if row["unfamiliar"] else ""
    return [row["image"], row["predicted"], f"{probability:.0%}", flag]


def segment(
    scans: Scans,
    *,
    out: Out,
    box: Annotated[str | None, Option(metavar="x0,y0,x1,y1", help=_BOX_HELP)] = None,
    point: Annotated[
        str | None, Option(metavar="x,y", help="A point in the lesion. In a volume add z.")
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="A model trained with --method lesion-guided.")
    ] = None,
    method: Annotated[str, Option(metavar="M", help="auto, lgdf, otsu or fcm.")] = "auto",
    contrast: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Which of a scan's contrasts; by default, the clearest."),
    ] = None,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Outline lesions from a box, a point, a table's boxes, a model, or no prompt."""
    with command_context(running):
        from braincad.report.verdicts import mask_verdict
        from braincad.segmentation.metrics import averages

        braincad.Segmentation.check_folder(out)
        trained = braincad.load_model(model) if model else None
        load_scans = trained.load_scans if trained else braincad.load_scans
        result = braincad.segment(
            load_scans(scans, **asdict(reading)),
            box=box,
            point=point,
            model=trained,
            method=method,
            contrast=contrast,
            skip_bad=skip_bad,
            jobs=running.jobs,
        )
        report = result.save(out, jobs=running.jobs)

        tell_findings(result.findings)
        masks = result.measured_masks
        if len(masks) <= _MAX_LISTED:
            print_table(["Scan", "Outline"], [(each.image, each.size_text) for each in masks])
        if scores := averages(masks):
            rows = [(s.measure, f"{s.mean:.3f}", f"{s.median:.3f}", s.scans) for s in scores]
            print_table(["Against the reference", "Mean", "Median", "Scans"], rows)
        print_paragraph(str(mask_verdict(masks, result.method)))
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
        print(f"{len(table):,} rows and {table.shape[1]:,} columns.\nTable: {out}")


def serve(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A model saved by `braincad train`.")
    ] = None,
    *,
    scans: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="A table, folder or file to step through. Repeatable."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for saved masks.")] = Path(
        "braincad-outlines"
    ),
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="8642, or a free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    reading: Reading,
    running: Running,
) -> None:
    """View scans in the browser, see a model's finding, and draw or correct outlines."""

    def announce(address: str) -> None:
        print(f"Viewer: {address}", flush=True)
        say(f"Masks are saved in {out}. Press Ctrl-C to stop.")
        if browser:  # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with command_context(running):
        if not (find_spec("fastapi") and find_spec("uvicorn")):
            raise InputError(
                'The viewer needs the web extra. In braincad\'s folder, run: pip install ".[web]"'
            )
        from braincad.web import server

        model = braincad.load_model(file) if file else None
        load_scans = model.load_scans if model else braincad.load_scans
        cohort = load_scans(scans, **asdict(reading)) if scans else None
        tell_findings(cohort.findings if cohort else ())
        server.serve(
            out,
            model=model,
            cohort=cohort,
            reading=asdict(reading),
            port=port,
            debug=running.debug,
            ready=announce,
        )
