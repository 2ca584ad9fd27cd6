"""The command `segment`. It imports the rest of braincad only once it runs."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import braincad
from braincad.cli.console import (
    MAX_LISTED,
    command_context,
    print_lesions,
    print_paragraph,
    print_table,
    tell_findings,
)
from braincad.cli.options import Out, Reading, Running, Scans, SkipBad

_BOX_HELP = (
    "A box around the lesion: x is the column and y the row, from 0, upper ends excluded. "
    "In a volume add z0,z1; a box one slice thick grows through its neighbours. "
    "Repeat it for several lesions."
)


def segment(
    scans: Scans,
    *,
    out: Out,
    box: Annotated[list[str] | None, Option(metavar="x0,y0,x1,y1", help=_BOX_HELP)] = None,
    point: Annotated[
        list[str] | None,
        Option(metavar="x,y", help="A point in the lesion. In a volume add z. Repeat for several."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="tumours, or a file trained with --method lesion-guided.",
        ),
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
        from braincad.report.masks import mask_verdict
        from braincad.segmentation.metrics import averages

        braincad.Segmentation.check_folder(out)
        trained = braincad.load_model(model) if model else None
        load_scans = trained.load_scans if trained else braincad.load_scans
        result = braincad.segment(
            load_scans(scans, **asdict(reading)),
            box=box or None,
            point=point or None,
            model=trained,
            method=method,
            contrast=contrast,
            skip_bad=skip_bad,
            jobs=running.jobs,
        )
        report = result.save(out, jobs=running.jobs)

        tell_findings(result.findings)
        masks = result.measured_masks
        if len(masks) <= MAX_LISTED:
            print_table(["Scan", "Outline"], [(each.image, each.size_text) for each in masks])
        print_lesions(masks)
        if scores := averages(masks):
            rows = [(s.measure, f"{s.mean:.3f}", f"{s.median:.3f}", s.scans) for s in scores]
            print_table(["Against the reference", "Mean", "Median", "Scans"], rows)
        print_paragraph(str(mask_verdict(masks, result.method)))
        print(f"Report: {report}")
