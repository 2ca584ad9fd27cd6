"""The one exception family for bad input, and the parts of its messages."""

import difflib
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Input that braincad cannot use. The message says what was found and what to do."""


class ScanError(InputError):
    """One scan or mask cannot be used, though the rest of its cohort may be fine."""


def listing(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """Join items for a message, counting those past `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def look_up(given: str, known: Collection[str], what: str) -> str:
    """The one of `known` that `given` spells, in any case."""
    names = {name.lower(): name for name in known}
    wanted = given.strip().lower()
    if wanted in names:
        return names[wanted]
    near = difflib.get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {names[near[0]]}?" if near else ""
    raise InputError(f"Unknown {what} '{given}'.{hint} Choose from: {', '.join(known) or 'none'}.")
