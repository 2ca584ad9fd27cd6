"""The terminal: progress and messages on stderr, summaries on stdout, errors without tracebacks."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from braincad.cli.options import Running
from braincad.errors import Finding, InputError, listing
from braincad.runtime.progress import say, show_progress

if TYPE_CHECKING:
    from braincad.models.model import Model
    from braincad.segmentation.metrics import MeasuredMask

MAX_LISTED = 20  # More scans or lesions than this are only summed up.

_OUT_OF_MEMORY = (
    "Error: memory ran out, or a worker was killed. Each process holds a fold, so try a lower "
    "--jobs, or on a cluster larger workers. The run will resume from what it has finished."
)


@contextmanager
def command_context(running: Running) -> Iterator[None]:
    """Set up progress and any cluster, and turn an error into a message and an exit code."""
    try:
        from braincad.runtime.workers import use_scheduler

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


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    """Write each finding with the first few of its items."""
    return [
        f"{found.severity.capitalize()}: {found.text}"
        + (f"\n    {listing(found.items, limit=3, separator='; ')}" if found.items else "")
        for found in findings
    ]


def tell_findings(findings: Iterable[Finding]) -> None:
    """Show findings on stderr, unless the user asked for quiet."""
    for line in finding_lines(findings):
        say(line)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, which is not wrapped if it goes to a file."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # In Text, brackets are not markup.
    Console(width=None if sys.stdout.isatty() else 160).print(table, "")


def print_paragraph(text: str, indent: str = "") -> None:
    """Print text, wrapped if it goes to a terminal."""
    if sys.stdout.isatty():
        width = min(100, shutil.get_terminal_size().columns) - len(indent)
        text = textwrap.fill(text, width, break_on_hyphens=False)
    print(textwrap.indent(text, indent))


def print_model(model: "Model") -> None:
    """Describe a model, under a heading for each question that its user may have."""
    from braincad.models.description import sections

    for title, text in sections(model).items():
        print(title)
        print_paragraph(text, indent="  ")
    print()


def print_lesions(masks: Sequence["MeasuredMask"]) -> None:
    """List the size and place of each lesion, if they are few."""
    from braincad.report.masks import lesion_table

    headings, lesions = lesion_table(masks)
    if 0 < len(lesions) <= MAX_LISTED:
        print_table(headings, lesions)
