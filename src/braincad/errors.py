"""What braincad tells users about their input: errors that stop a run, and findings that do not."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

Topic = Literal[
    "series",  # Which series or contrasts were chosen, and that others were not.
    "absent patients",  # Those who lack the chosen series.
    "pictures beside volumes",
    "class folders",
    "unused masks",
    "rerun",  # Whether inputs and versions are those of a recorded run.
]


class InputError(ValueError):
    """Input that braincad cannot use. The message says what was found and what to do."""


class ScanError(InputError):
    """One scan or mask cannot be used, though the rest of its cohort may be fine."""


class ConstantScanError(ScanError):
    """A file has one value throughout, which no scan may, though an empty mask does."""


@dataclass(frozen=True)
class Finding:
    """Something about the data that a reader of the results should know.

    Attributes
    ----------
    severity
        A ``serious`` finding would spoil a score, a ``warning`` might, and a ``note`` informs.
    text
        What was found and what to do about it, in plain sentences.
    items
        The files, rows or ids concerned.
    doubt
        What it means for whoever is given a model that was trained on this data, if anything. The
        model keeps this sentence, so it names no file and no patient.
    topic
        What it is about, for the few findings that code must tell apart.
    """

    severity: Literal["note", "warning", "serious"]
    text: str
    items: tuple[str, ...] = ()
    doubt: str = ""
    topic: Topic | None = None


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings with the most severe first, and drop repeats."""
    order = ["serious", "warning", "note"]
    return tuple(sorted(dict.fromkeys(findings), key=lambda found: order.index(found.severity)))


def listing(items: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    """Join items for a message, and only count those past the `limit`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest


def look_up(given: str, known: Collection[str], what: str) -> str:
    """Return the one of `known` that `given` spells in any case, or raise an error with a hint."""
    names = {name.lower(): name for name in known}
    wanted = given.strip().lower()
    if wanted in names:
        return names[wanted]
    near = difflib.get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {names[near[0]]}?" if near else ""
    raise InputError(f"Unknown {what} '{given}'.{hint} Choose from: {', '.join(known) or 'none'}.")
