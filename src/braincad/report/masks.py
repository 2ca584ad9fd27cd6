"""What the masks of a run amount to, in plain words."""

from collections.abc import Iterator, Sequence

from braincad.report.records import GIVEN_LOCATION
from braincad.report.verdicts import Verdict
from braincad.report.wording import count_scans
from braincad.segmentation.metrics import POOR_DICE, MeasuredMask, averages
from braincad.segmentation.prompts import METHODS


def mask_verdict(masks: Sequence[MeasuredMask], method: str) -> Verdict:
    """Sum up the masks that `method` drew, by their Dice if there are references."""
    n_found = sum(each.mask.count > 0 for each in masks)
    if scores := averages(masks):
        prompted = any(each.prompt for each in masks if each.dice is not None)
        how = GIVEN_LOCATION if prompted else "with no prompt"
        headline = f"Mean Dice {scores[0].mean:.3f} over {count_scans(scores[0].scans)}, {how}."
    elif n_found:
        headline = f"Outlined {n_found:,} of {count_scans(len(masks))}."
    else:
        headline = "No lesion found."
    return Verdict("note", headline, tuple(_mask_remarks(masks, method)))


def _mask_remarks(masks: Sequence[MeasuredMask], method: str) -> Iterator[str]:
    if n_poor := sum(each.dice < POOR_DICE for each in masks if each.dice is not None):
        yield f"Dice is below {POOR_DICE} in {count_scans(n_poor)}."
    if n_empty := sum(each.mask.count == 0 for each in masks):
        yield f"No lesion was found in {count_scans(n_empty)}, which does not rule one out."
    if lesion_free := [each for each in masks if each.lesion_free]:
        n_false = sum(each.mask.count > 0 for each in lesion_free)
        yield (
            f"False outlines: {n_false:,} of {count_scans(len(lesion_free))} with an empty "
            "reference."
        )
    if method in METHODS and any(each.prompt is None for each in masks):
        yield (
            "With no prompt, the search looks for one bright region, as on FLAIR. It misses dark "
            "lesions and can mark healthy tissue: a box does much better."
        )
