"""How a model's answers are worded, in the terminal, in reports and in the viewer alike."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from braincad.cohort.label_meanings import is_named_healthy
from braincad.report.wording import amount, and_list, count_scans, with_interval
from braincad.stats.detection import Detection

NO_LESION = "no lesion found"
NOT_RULED_OUT = f"'{NO_LESION.capitalize()}' does not rule out disease."
UNFAMILIAR = "unfamiliar"

# Of scans like those of training, a few in a hundred are flagged. With this many, the rest of the
# batch is probably of the same foreign kind, and was only missed.
_MIN_BATCH_SHARE, _MIN_BATCH_SCANS = 0.25, 2

Row = Mapping[str, Any]  # Of predictions.csv.


def choice(subject: str, classes: Sequence[str], can_find_none: bool, given: str = "") -> str:
    """Say among which classes the `subject` must choose, and what follows from that.

    A name is only a hint, so the words are true even if a class that is not named so is healthy.
    """
    first = f"answers '{NO_LESION}', or else " if can_find_none else ""
    what = "anything that looks like a lesion" if can_find_none else "every scan"
    forced = f"must give one of them to {what}, even if the scan"
    if any(map(is_named_healthy, classes)):
        forced = f"It {forced} shows another disease."
    else:
        forced = (
            f"None of these is named healthy, and it {forced} is healthy or shows another disease."
        )
    caveat = f" {NOT_RULED_OUT}" if can_find_none else ""
    return f"{subject} {first}chooses among {and_list(classes)}{given}. {forced}{caveat}"


def detection_clauses(detection: Detection) -> Iterator[str]:
    """State each share that was measured, as a clause that follows "it"."""
    if found := detection.found:
        among = count_scans(detection.with_lesion)
        yield f"found a lesion in {with_interval(found)} of {among} with one"
    if right := detection.right_overall:
        yield f"was right overall in {with_interval(right)}, counting '{NO_LESION}' as wrong"
    if cleared := detection.cleared:
        among = count_scans(detection.without_lesion)
        none = "none" if detection.found else "no lesion"
        yield f"found {none} in {with_interval(cleared)} of {among} without one"


def detection_summary(detection: Detection) -> str:
    """State all the shares in one clause, as in "it found a lesion in ..., and found none in"."""
    *first, last = detection_clauses(detection)
    return f"it {', '.join(first)}, and {last}" if first else f"it {last}"


def is_unfamiliar_batch(flags: np.ndarray) -> bool:
    """Tell whether so many scans are unfamiliar that the others cannot be trusted either."""
    return bool(flags.sum() >= max(_MIN_BATCH_SCANS, _MIN_BATCH_SHARE * len(flags)))


def unfamiliar_warning(flags: np.ndarray) -> str:
    """Warn of the scans that are flagged as unfamiliar, or give nothing if none is."""
    if not flags.any():
        return ""
    if len(flags) == 1:
        return "This scan is unlike the training scans: do not trust its result."
    unlike = f"{flags.sum():,} of {len(flags):,} scans are unlike the training scans"
    if flags.all() or not is_unfamiliar_batch(flags):
        return f"{unlike}: do not trust their results."
    return (
        f"{unlike}. That is so many that the whole batch is in doubt: do not trust any of its "
        f"results, not even for the {count_scans(int((~flags).sum()))} not flagged."
    )


def answer(row: Row) -> str:
    """Write a scan's class with its probability, its number with its interval, or `NO_LESION`."""
    predicted = row["predicted"]
    if "lower" in row:
        return f"{amount(predicted)} ({amount(row['lower'])} to {amount(row['upper'])})"
    if predicted == NO_LESION:
        return NO_LESION
    return f"{predicted} ({row[f'p_{predicted}']:.0%})"


def answer_lines(rows: Sequence[Row]) -> list[tuple[str, str, str]]:
    """Give each scan's name, what its result leads with, and any remark on that."""
    in_doubt = is_unfamiliar_batch(np.array([row["unfamiliar"] for row in rows]))
    lines = []
    for row in rows:
        if row["unfamiliar"]:
            lines.append((row["image"], UNFAMILIAR, f"do not trust its guess: {answer(row)}"))
        else:
            lines.append((row["image"], answer(row), "the batch is in doubt" if in_doubt else ""))
    return lines


def answer_counts(
    rows: Sequence[Row], classes: Sequence[str], can_find_none: bool
) -> dict[str, int]:
    """Count the scans by what their results lead with, so that an unfamiliar one has no class."""
    counts = Counter(row["predicted"] for row in rows if not row["unfamiliar"])
    flagged = {UNFAMILIAR: len(rows) - counts.total()} if counts.total() < len(rows) else {}
    answers = [NO_LESION, *classes] if can_find_none else classes
    return flagged | {name: counts[name] for name in answers}
