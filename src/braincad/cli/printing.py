"""Summaries on stdout."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # as Text, brackets are not markup
    Console(width=None if sys.stdout.isatty() else 160).print(table, "")


def print_paragraph(text: str) -> None:
    width = min(100, shutil.get_terminal_size().columns)
    print(textwrap.fill(text, width, break_on_hyphens=False) if sys.stdout.isatty() else text)
