"""Progress bars on stderr, for whoever asks to see them."""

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
    """Show a progress bar for each long step taken inside this block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def say(message: str) -> None:
    if _shown.get():
        print(message, file=sys.stderr)


def track(items: Iterable[Item], title: str | None, total: int) -> Iterable[Item]:
    if title is None or not _shown.get():
        return items
    from rich import console, progress

    stderr = console.Console(stderr=True)
    label = f"{title:<22}"
    return progress.track(_quietly(items), label, total, console=stderr, refresh_per_second=4)


def _quietly(items: Iterable[Item]) -> Iterator[Item]:
    """The work that makes each item shows no bar of its own."""
    source = iter(items)
    while True:
        with show_progress(False):
            following = list(islice(source, 1))
        if not following:
            return
        yield following[0]
