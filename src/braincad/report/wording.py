"""How numbers and lists are written, on pages and in the terminal alike."""

import re
from collections.abc import Sequence

from braincad.validation.intervals import Estimate


def percent(share: float) -> str:
    return f"{share:.1%}"


def with_interval(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})"


def in_points(difference: Estimate) -> str:
    value, low, high = (100 * each for each in (difference.value, difference.low, difference.high))
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def and_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def slug(text: str) -> str:
    """A piece of a file name that every system takes."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text)[:60].strip("-")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
