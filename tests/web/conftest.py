import os
import shutil
import threading
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from braincad import load_scans, train
from braincad.web.server import listen, make_app, make_server
from braincad.web.workspace import Workspace


@pytest.fixture(scope="session")
def model(simulated):
    return train(simulated, "dwt+pca+svm", jobs=1)


@pytest.fixture
def workspace(tmp_path):
    """Makes a workspace on some files, folders or tables. It saves into tmp_path/out."""

    def make(*scans, **options):
        cohort = load_scans(scans) if scans else None
        return Workspace(tmp_path / "scratch", tmp_path / "out", cohort=cohort, **options)

    return make


@pytest.fixture
def connect(workspace):
    """Makes a client of the API."""

    def make(*scans, **options):
        app = make_app(workspace(*scans, **options))
        return TestClient(app, "http://127.0.0.1:8642", raise_server_exceptions=False)

    return make


def installed(*names):
    """Find a program by any of its names. Without it, a test is skipped, or in CI fails."""
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH.")


@pytest.fixture(scope="module")
def window():
    """A window of Chromium. Tests open tabs in it, since a new window takes a second."""
    from playwright.sync_api import sync_playwright

    program = installed("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        context = browser.new_context(viewport={"width": 1366, "height": 680})
        context.new_page()  # The window would close with its last tab.
        yield context


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    from viewer_firefox import firefox_tab

    programs = installed("firefox-esr", "firefox"), installed("Xvfb")
    with firefox_tab(*programs, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def served(workspace):
    """Serves a workspace until the test ends, and gives the address of its page."""

    def serve(*scans, **options):
        listener, server = listen(0), make_server(workspace(*scans, **options))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        return address

    with ExitStack() as cleanup:
        yield serve


@pytest.fixture
def visit(window, served):
    """Serves a workspace and opens its page, which must raise nothing and ask no other host."""
    faults = []

    def open_page(*scans, **options):
        address, page = served(*scans, **options), cleanup.enter_context(window.new_page())
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(address) or faults.append(asked))
        page.goto(address)
        return page

    with ExitStack() as cleanup:
        yield open_page
    assert not faults
