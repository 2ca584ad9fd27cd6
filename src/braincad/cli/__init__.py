"""The command line: a thin layer on the Python functions."""

import gc
import io
import sys


def main() -> None:
    """Run the program."""
    gc.set_threshold(100_000)  # At the default, imports set off many sweeps that free nothing.
    from braincad.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A label may not fit the terminal's encoding.
    try:
        app(prog_name="braincad")
    finally:
        gc.freeze()  # This spares a last sweep of every object as the process ends.
