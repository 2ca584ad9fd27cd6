"""Progress bars and messages on stderr, which are shown only on request."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

_shown = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Show a progress bar on stderr for each long step taken inside this block.

    Parameters
    ----------
    shown
        Pass False to hide the bars again within an enclosing block that shows them.
    """
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def say(message: str) -> None:
    """Print a message, if progress is shown."""
    if _shown.get():
        print(message, file=sys.stderr)


def track(items: Iterable[Item], title: str | None, total: int) -> Iterable[Item]:
    """Pass `items` through a progress bar, if they have a `title` and progress is shown."""
    if title is None or not _shown.get():
        return items
    from rich import console, progress

    stderr = console.Console(stderr=True)
    label = f"{title:<22}"
    return progress.track(_quietly(items), label, total, console=stderr, refresh_per_second=4)


def _quietly(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, hiding the bars of the work that produces each of them."""
    source = iter(items)
    while True:
        with show_progress(False):
            following = list(islice(source, 1))
        if not following:
            return
        yield following[0]
