"""The command `measure`. It imports the rest of braincad only once it runs."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import braincad
from braincad.cli.console import (
    MAX_LISTED,
    command_context,
    print_paragraph,
    print_table,
    tell_findings,
)
from braincad.cli.options import Out, Reading, Running, Scans, SkipBad

_LISTED = ("brain", "grey_matter", "ventricles", "left_hippocampus", "right_hippocampus")


def measure(
    scans: Scans,
    *,
    out: Out,
    controls: Annotated[
        list[str] | None,
        Option(metavar="TEST", help="Give z-scores against these rows: 'CDR=0'. Repeatable."),
    ] = None,
    adjust: Annotated[
        str | None,
        Option(metavar="A,B", help="What z-scores are adjusted for; age and sex by default."),
    ] = None,
    corrected: Annotated[
        bool, Option("--corrected", help="Also write each head without its shading.")
    ] = False,
    brain_masks: Annotated[
        bool, Option("--brain-masks", help="Also write each head's brain mask.")
    ] = False,
    transforms: Annotated[
        bool, Option("--transforms", help="Also write each head's affine to MNI space.")
    ] = False,
    skip_bad: SkipBad = False,
    reading: Reading,
    running: Running,
) -> None:
    """Measure the volumes of 38 brain structures in T1 heads, with no labels or training."""
    with command_context(running):
        from braincad.api.anatomy import load_heads
        from braincad.segmentation.anatomy_structures import title_of

        braincad.Measurements.check_folder(out)
        result = braincad.measure(
            load_heads(scans, **asdict(reading)),
            controls=controls,
            adjust=adjust,
            corrected=corrected,
            brain_masks=brain_masks,
            transforms=transforms,
            skip_bad=skip_bad,
            jobs=running.jobs,
        )
        report = result.save(out, jobs=running.jobs)

        tell_findings(result.findings)
        measured = [head for head in result.heads if head.volumes]
        if 0 < len(measured) <= MAX_LISTED:
            rows = [
                (head.image, *(_cell(head.volumes.get(n)) for n in _LISTED)) for head in measured
            ]
            print_table(["Volumes in mL", *(title_of(name).capitalize() for name in _LISTED)], rows)
        print_paragraph(str(result.verdict))
        print(f"Report: {report}")


def _cell(volume: float | None) -> str:
    return "withheld" if volume is None else f"{volume:.1f}"
