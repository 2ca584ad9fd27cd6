"""`braincad segment`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Option

import braincad
from braincad.cli.options import Out, Reading, Running, Scans, SkipBad
from braincad.cli.printing import print_paragraph, print_table
from braincad.cli.session import session, tell_findings

_LISTED = 20  # more scans than this are only summed up
_BOX = (
    "A box around the lesion: x is the column and y the row, from 0, upper ends excluded. "
    "In a volume add z0,z1; a box one slice thick grows through its neighbours."
)


def segment(
    scans: Scans,
    *,
    out: Out,
    box: Annotated[str | None, Option(metavar="x0,y0,x1,y1", help=_BOX)] = None,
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
    with session(running):
        from braincad.report.outlines import remarks
        from braincad.results.outlines import averages
        from braincad.study.segment import Segmentation

        Segmentation.check_folder(out)
        trained = braincad.load_model(model) if model else None
        if trained and not reading.series:
            reading = replace(reading, series=trained.record.series)
        result = braincad.segment(
            braincad.load_scans(scans, **asdict(reading)),
            box=box,
            point=point,
            model=trained,
            method=method,
            contrast=contrast,
            skip_bad=skip_bad,
            jobs=running.jobs,
        )
        report = result.save(out)

        tell_findings(result.findings)
        outlines = result.outlines
        if len(outlines) <= _LISTED:
            print_table(["Scan", "Outline"], [(o.entry.image, o.size_text) for o in outlines])
        if scores := averages(outlines):
            rows = [(s.measure, f"{s.mean:.3f}", f"{s.median:.3f}", s.scans) for s in scores]
            print_table(["Against the reference", "Mean", "Median", "Scans"], rows)
        print_paragraph(" ".join([repr(result), *remarks(outlines, result.method)]))
        print(f"Report: {report}")
