"""The page, its API and its errors, as one application."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from braincad.errors import InputError
from braincad.web.api import router
from braincad.web.guard import error_response, guarded
from braincad.web.workspace import Workspace


def make_app(workspace: Workspace) -> ASGIApp:
    """Every error reaches the page as {"error": a sentence}."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text
    app = FastAPI(openapi_url=None)  # the pages that describe an API load scripts from the internet
    app.state.workspace = workspace
    app.include_router(router)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))

    @app.exception_handler(InputError)
    def bad_input(_: Request, error: InputError) -> Response:
        return error_response(workspace.readable(str(error)), 400)

    @app.exception_handler(RequestValidationError)
    def bad_request(_: Request, error: RequestValidationError) -> Response:
        return error_response("The viewer did not understand the request. Reload the page.", 422)

    @app.exception_handler(Exception)
    def unexpected(_: Request, error: Exception) -> Response:
        text = f"Unexpected {type(error).__name__}: {error}. Add --debug for the traceback."
        return error_response(workspace.readable(text), 500)

    return guarded(app)
