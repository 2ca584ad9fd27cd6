"""Run the viewer on the loopback interface until it is told to stop."""

import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvicorn
from threadpoolctl import threadpool_limits

from braincad.cohort.cohort import Cohort
from braincad.errors import InputError
from braincad.runtime.output import OutputFolder
from braincad.web.app import make_app
from braincad.web.display import warm_up
from braincad.web.workspace import Workspace

if TYPE_CHECKING:
    from braincad.study.model import Model

HOST = "127.0.0.1"
USUAL_PORT = 8642


def serve(
    out: Path,
    *,
    model: "Model | None" = None,
    cohort: Cohort | None = None,
    reading: Mapping[str, Any] | None = None,
    port: int | None = None,
    debug: bool = False,
    ready: Callable[[str], None] = print,
) -> None:
    """`ready` is given the address once the first box will be as fast as any other."""
    OutputFolder(out).check(())
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="braincad-") as scratch:
        workspace = Workspace(Path(scratch), out, model=model, cohort=cohort, reading=reading)
        server = make_server(workspace, debug=debug)
        warm_up()
        # One BLAS thread, as in the other commands: more are slower on a busy machine.
        with threadpool_limits(1, "blas"), _stopping(server):
            ready(f"http://{HOST}:{listener.getsockname()[1]}/")
            server.run([listener])


def make_server(workspace: Workspace, *, debug: bool = False) -> uvicorn.Server:
    config = uvicorn.Config(
        make_app(workspace),
        interface="asgi3",
        log_level="info" if debug else "critical",  # errors are shown on the page
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


def listen(port: int | None) -> socket.socket:
    """A socket on `port`. With none: on the usual port, or any other if that is taken."""
    if port is None:
        with suppress(InputError):
            return listen(USUAL_PORT)
    try:
        listener = socket.create_server((HOST, port or 0))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port, or give none."
        ) from error
    # Else a short answer may wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _stopping(server: uvicorn.Server) -> Iterator[None]:
    """Make Ctrl-C, termination and a closed terminal all end in a return, which removes uploads."""
    numbers = [n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    before = [signal.signal(n, lambda *_: setattr(server, "should_exit", True)) for n in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
