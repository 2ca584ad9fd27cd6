"""The command `serve`. It imports the rest of braincad only once it runs."""

import threading
import webbrowser
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import braincad
from braincad.cli.console import command_context, tell_findings
from braincad.cli.options import MODEL_HELP, Reading, Running
from braincad.errors import InputError
from braincad.runtime.progress import say


def serve(
    file: Annotated[str | None, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    *,
    scans: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="A table, folder or file to step through. Repeatable."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for saved masks.")] = Path(
        "braincad-outlines"
    ),
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="8642, or a free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    reading: Reading,
    running: Running,
) -> None:
    """View scans in the browser, see a model's finding, and draw or correct outlines."""

    def announce(address: str) -> None:
        print(f"Viewer: {address}", flush=True)
        say(f"Masks are saved in {out}. Press Ctrl-C to stop.")
        if browser:  # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with command_context(running):
        if not (find_spec("fastapi") and find_spec("uvicorn")):
            raise InputError(
                'The viewer needs the web extra. In braincad\'s folder, run: pip install ".[web]"'
            )
        from braincad.web import server

        model = braincad.load_model(file) if file else None
        load_scans = model.load_scans if model else braincad.load_scans
        cohort = load_scans(scans, **asdict(reading)) if scans else None
        tell_findings(cohort.findings if cohort else ())
        server.serve(
            out,
            model=model,
            cohort=cohort,
            reading=asdict(reading),
            port=port,
            debug=running.debug,
            ready=announce,
        )
