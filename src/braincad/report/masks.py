"""What the masks of a run amount to, in plain words."""

from collections.abc import Iterator, Sequence

from braincad.report.records import GIVEN_LOCATION
from braincad.report.verdicts import Verdict
from braincad.report.wording import count_scans
from braincad.segmentation.metrics import POOR_DICE, MeasuredMask, averages
from braincad.segmentation.prompts import METHODS


def mask_verdict(masks: Sequence[MeasuredMask], method: str) -> Verdict:
    """Sum up the masks that `method` drew, by their Dice if there are references."""
    n_found = len({each.image for each in masks if each.mask.count})
    n_lesions = sum(len(each.lesions) for each in masks)
    n_scans = len({each.image for each in masks})  # A table may give a scan several rows.
    if scores := averages(masks):
        prompted = any(each.prompts for each in masks if each.dice is not None)
        how = GIVEN_LOCATION if prompted else "with no prompt"
        n_scored = scores[0].scans
        over = count_scans(n_scored) if n_scans == len(masks) else f"{n_scored:,} outlines"
        headline = f"Mean Dice {scores[0].mean:.3f} over {over}, {how}."
    elif n_found:
        lesions = f", with {n_lesions:,} lesions" if n_lesions > n_found else ""
        headline = f"Outlined {n_found:,} of {count_scans(n_scans)}{lesions}."
    else:
        headline = "No lesion found. That does not rule out disease."
    return Verdict("note", headline, tuple(_mask_remarks(masks, method)))


def _mask_remarks(masks: Sequence[MeasuredMask], method: str) -> Iterator[str]:
    if n_poor := sum(each.dice < POOR_DICE for each in masks if each.dice is not None):
        yield f"Dice is below {POOR_DICE} in {count_scans(n_poor)}."
    n_empty = sum(each.mask.count == 0 for each in masks)
    if n_empty and (n_empty < len(masks) or averages(masks)):  # Or else the headline says it.
        yield f"No lesion was found in {count_scans(n_empty)}, which does not rule out disease."
    if lesion_free := [each for each in masks if each.lesion_free]:
        n_false = sum(each.mask.count > 0 for each in lesion_free)
        yield (
            f"False outlines: {n_false:,} of {count_scans(len(lesion_free))} with an empty "
            "reference."
        )
    if method in METHODS and not all(each.prompts for each in masks):
        yield (
            "With no prompt, the search looks for one bright region, as on FLAIR. It misses dark "
            "lesions and can mark healthy tissue: a box does much better."
        )
    if any(each.seg for each in masks):
        yield "The DICOM SEG files in masks/ carry the patients' identity, as their scans do."
    if problems := [each.seg_problem for each in masks if each.seg_problem]:
        yield f"No DICOM SEG could be made for {count_scans(len(problems))}: {problems[0]}"


def lesion_table(masks: Sequence[MeasuredMask]) -> tuple[list[str], list[list[str]]]:
    """Give the headings and a row for each lesion, without a column that is known for none."""
    rows = [
        {
            "Scan": each.image,
            "Lesion": str(lesion.number),
            "Size": each.with_unit(lesion.mask.size),
            "Longest diameter": f"{lesion.diameter:.1f} {each.length_unit}",
            "Side": lesion.side,
            "Region": lesion.region,
            "Centre": ",".join(map(str, lesion.centre)),
        }
        for each in masks
        for lesion in each.lesions
    ]
    headings = [name for name in rows[0] if any(row[name] for row in rows)] if rows else []
    return headings, [[row[name] or "not known" for name in headings] for row in rows]
