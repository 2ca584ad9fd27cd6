"""The command line: a thin layer on the Python functions."""


def main() -> None:
    from braincad.cli.app import app

    app(prog_name="braincad")
