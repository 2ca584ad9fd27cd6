"""The viewer's web server, which listens on the loopback interface and answers only its page."""

import mimetypes
import re
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from braincad.cohort.cohort import Cohort
from braincad.errors import InputError
from braincad.runtime.output import OutputFolder
from braincad.runtime.threads import one_thread
from braincad.web.display import warm_up
from braincad.web.listening import HOST, listen
from braincad.web.routes import router
from braincad.web.workspace import Workspace

if TYPE_CHECKING:
    from braincad.models.model import Model

_MAX_POST_BYTES = 2**26  # The runs of a whole head take a hundredth of this.
# Any port will do, since an SSH tunnel may change it. Other names would allow DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # No scan stays behind in the browser's cache.
}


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
    """Serve a `Workspace` until a signal stops it, and give `ready` the address after warm-up."""
    OutputFolder(out).check(())
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="braincad-") as scratch:
        workspace = Workspace(Path(scratch), out, model=model, cohort=cohort, reading=reading)
        server = make_server(workspace, debug=debug)
        warm_up()
        # One BLAS thread, as in the other commands: more are slower on a busy machine.
        with one_thread("blas"), _stop_on_signals(server):
            ready(f"http://{HOST}:{listener.getsockname()[1]}/")
            server.run([listener])


def make_server(workspace: Workspace, *, debug: bool = False) -> uvicorn.Server:
    """Configure a server for `workspace`. It logs only with `debug`, as the page shows errors."""
    config = uvicorn.Config(
        make_app(workspace),
        interface="asgi3",
        log_level="info" if debug else "critical",
        loop="asyncio",  # uvloop would accept connections without asking the listener.
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=600,  # Finding who owns a new connection takes some milliseconds.
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


def make_app(workspace: Workspace) -> ASGIApp:
    """Join the page and its API in one application, which reports errors as {"error": text}."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text.
    app = FastAPI(openapi_url=None)  # FastAPI's documentation loads scripts from the internet.
    app.state.workspace = workspace
    app.include_router(router)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))

    @app.exception_handler(InputError)
    def bad_input(_: Request, error: InputError) -> Response:
        return _error(workspace.readable(str(error)), 400)

    @app.exception_handler(RequestValidationError)
    def bad_request(_: Request, error: RequestValidationError) -> Response:
        return _error("The viewer did not understand the request. Reload the page.", 422)

    @app.exception_handler(Exception)
    def unexpected(_: Request, error: Exception) -> Response:
        text = f"Unexpected {type(error).__name__}: {error}. Add --debug for the traceback."
        return _error(workspace.readable(text), 500)

    return _secured(app)


def _secured(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that every request is checked, and every response has the security headers."""

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        refusal = _refusal(scope) if scope["type"] == "http" else None
        await (refusal or app)(scope, receive, send_with_headers)

    return respond


def _refusal(scope: Scope) -> Response | None:
    """Return an error if a request comes from another site or may be too long, or else None."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # An image or a link sends no Origin. A link may lead to the page, but to nothing else.
    cross_site = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if (
        not _LOOPBACK.fullmatch(host)
        or headers.get("origin", f"http://{host}") != f"http://{host}"
        or (cross_site and scope["path"] != "/")
    ):
        return _error("The viewer answers only its own page, at 127.0.0.1.", 403)
    if scope["method"] == "POST" and (
        "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_POST_BYTES
    ):
        return _error(f"A request must state a length of at most {_MAX_POST_BYTES:,}.", 413)
    return None


def _error(text: str, status: int) -> Response:
    return JSONResponse({"error": text}, status)


@contextmanager
def _stop_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """Make Ctrl-C, termination and hang-up stop the server cleanly, so that uploads are removed."""
    previous = {
        number: signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        for number in signal.Signals
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP.
        and signal.getsignal(number) != signal.SIG_IGN  # nohup relies on it staying ignored.
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
