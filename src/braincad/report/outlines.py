"""The report of outlines."""

from collections.abc import Sequence

from markupsafe import Markup

from braincad.cohort.cohort import Finding
from braincad.imaging.outlining.choices import METHODS
from braincad.report.overlay import COLOURS, overlay
from braincad.report.page import render
from braincad.report.pictures import spread
from braincad.results.outlines import POOR_DICE, Outline, averages

_WORST = 32
_TYPICAL = 8


def outline_report(outlines: Sequence[Outline], method: str, findings: Sequence[Finding]) -> str:
    return render(
        "outlines.html",
        count=len(outlines),
        method=method,
        about=METHODS.get(method, "a model that learned from masks"),
        headline=headline(outlines),
        remarks=remarks(outlines, method),
        findings=findings,
        section=_section(outlines, _WORST, "h2"),
    )


def outline_section(outlines: Sequence[Outline], method: str) -> Markup:
    """For the report of a method that classifies too. Empty if it draws no outlines."""
    if not outlines:
        return Markup()
    summary = " ".join([headline(outlines), *remarks(outlines, method)])
    return Markup("<p>{}</p>").format(summary) + _section(outlines, _TYPICAL, "h3")


def _section(outlines: Sequence[Outline], shown: int, heading: str) -> Markup:
    ranked = sorted(outlines, key=lambda outline: outline.rank)
    worst, rest = ranked[:shown], ranked[shown:]
    typical = [rest[index] for index in spread(len(rest), _TYPICAL + 1)[len(rest) > _TYPICAL :]]
    return Markup(
        render(
            "outline_section.html",
            count=len(outlines),
            heading=heading,
            averages=averages(outlines),
            referenced=any(outline.overlap for outline in outlines),
            prompted=any(outline.prompt for outline in outlines),
            volumes=any(outline.mask.shape[2] > 1 for outline in outlines),
            colours=COLOURS,
            worst=[(outline, overlay(outline)) for outline in worst],
            typical=[(outline, overlay(outline)) for outline in typical],
        )
    )


def headline(outlines: Sequence[Outline]) -> str:
    if scores := averages(outlines):
        given = any(outline.prompt for outline in outlines if outline.dice is not None)
        how = "given the lesion's location" if given else "with no prompt"
        return f"Mean Dice {scores[0].mean:.3f} over {_scans(scores[0].scans)}, {how}."
    found = sum(outline.voxels > 0 for outline in outlines)
    return f"Outlined {found:,} of {_scans(len(outlines))}." if found else "No lesion found."


def remarks(outlines: Sequence[Outline], method: str) -> list[str]:
    """What the headline leaves out."""
    poor = sum(outline.dice < POOR_DICE for outline in outlines if outline.dice is not None)
    empty = sum(not outline.voxels for outline in outlines)
    healthy = [outline for outline in outlines if outline.lesion_free]
    false = sum(outline.voxels > 0 for outline in healthy)
    said = {
        f"Dice is below {POOR_DICE} in {_scans(poor)}.": poor,
        f"No lesion was found in {_scans(empty)}, which does not rule one out.": empty,
        f"False outlines: {false:,} of {_scans(len(healthy))} with an empty reference.": healthy,
        "With no prompt, the search looks for one bright region, as on FLAIR. It misses dark "
        "lesions and can mark healthy tissue: a box does much better.": method in METHODS
        and any(outline.prompt is None for outline in outlines),
    }
    return [text for text, applies in said.items() if applies]


def _scans(count: int) -> str:
    return f"{count:,} scan{'s' * (count != 1)}"
