"""The commands, in the order of --help."""

from typing import Annotated

import typer

from braincad.cli.cache import cache
from braincad.cli.check import check
from braincad.cli.evaluate import demo, evaluate
from braincad.cli.methods import methods
from braincad.cli.models import predict, train
from braincad.cli.options import spread_groups
from braincad.cli.segment import segment
from braincad.cli.serve import serve
from braincad.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for command in (demo, check, evaluate, train, predict, segment, methods, serve, cache):
    app.command()(spread_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"braincad {VERSION}")
        raise typer.Exit


@app.callback()
def _braincad(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Computer-aided diagnosis from brain MRI, with scores that hold on new patients."""
