"""What surrounds every command: progress, messages, and errors without tracebacks."""

import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from braincad.cli.options import Running
from braincad.errors import InputError, listing
from braincad.runtime.progress import say, show_progress

if TYPE_CHECKING:
    from braincad.cohort.cohort import Finding

_OUT_OF_MEMORY = (
    "Error: memory ran out, or a worker was killed. Each process holds a fold, so try a lower "
    "--jobs, or on a cluster larger workers. The run will resume from what it has finished."
)


@contextmanager
def session(running: Running) -> Iterator[None]:
    try:
        from braincad.runtime.cluster import use_scheduler

        if running.scheduler and running.jobs:
            raise InputError(
                "--jobs counts this machine's processes. With --scheduler, leave it out."
            )
        with show_progress(not running.quiet), use_scheduler(running.scheduler):
            yield
    except Exception as error:
        if running.debug or isinstance(error, BrokenPipeError):  # Typer ends a closed pipe quietly
            raise
        if isinstance(error, InputError):
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        if isinstance(error, MemoryError | BrokenExecutor):
            print(_OUT_OF_MEMORY, file=sys.stderr)
        else:
            print(f"Unexpected {type(error).__name__}: {error}", file=sys.stderr)
        print("Add --debug for the traceback.", file=sys.stderr)
        raise typer.Exit(1) from None


def finding_lines(findings: Iterable["Finding"]) -> list[str]:
    return [
        f"{found.severity.capitalize()}: {found.text}"
        + (f"\n    {listing(found.items, limit=3, separator='; ')}" if found.items else "")
        for found in findings
    ]


def tell_findings(findings: Iterable["Finding"]) -> None:
    for line in finding_lines(findings):
        say(line)
