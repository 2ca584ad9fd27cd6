"""The one exception family for bad input."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that braincad cannot use. The message says what was found and what to do."""


class ScanError(InputError):
    """One scan or mask cannot be used, though the rest of its cohort may be fine."""


def listing(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """Join items for a message, counting those past `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest
