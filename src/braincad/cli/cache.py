"""`braincad cache`."""

from typing import Annotated

from typer import Option

from braincad.cli.options import Running
from braincad.cli.session import session


def cache(clear: Annotated[bool, Option("--clear", help="Empty it first.")] = False) -> None:
    """Show where the cache lies and how large it is."""
    with session(Running()):
        from braincad.runtime.cache import Cache, size_limit
        from braincad.runtime.scratch import remove_scratch

        store = Cache()
        if clear:
            store.shrink(0)
            remove_scratch(store.folder)
        print(f"{store.folder}: {store.size() / 1e9:.2f} GB of at most {size_limit() / 1e9:g} GB")
