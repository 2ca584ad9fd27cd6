"""Answer the viewer's own page, and no other that is open in the same browser."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_POSTED = 2**26  # bytes of JSON; the runs of a whole head take a hundredth of that

# Any port, since an SSH tunnel may change it. Other names could be rebound to loopback.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no scan stays behind in the browser's cache
}


def guarded(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope) if scope["type"] == "http" else None
        await (refusal or app)(scope, receive, send_with_headers)

    return answer


def error_response(text: str, status: int) -> JSONResponse:
    return JSONResponse({"error": text}, status)


def _refusal(scope: Scope) -> JSONResponse | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # An image or a link sends no Origin. A link may lead to the page, but to nothing else.
    from_elsewhere = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if (
        not _LOOPBACK.fullmatch(host)
        or headers.get("origin", f"http://{host}") != f"http://{host}"
        or (from_elsewhere and scope["path"] != "/")
    ):
        return error_response("The viewer answers only its own page, at 127.0.0.1.", 403)
    if scope["method"] == "POST" and (
        "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_POSTED
    ):
        return error_response(f"A request must state a length of at most {MOST_POSTED:,}.", 413)
    return None
