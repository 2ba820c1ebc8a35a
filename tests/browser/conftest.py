from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.jupyter import CHROMIUM, PATIENCE, QUIET, Server, opened

expect.set_options(timeout=PATIENCE / 2)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("No browser: put chromium on PATH, or set CHROMIUM to one.")
    started = Server(tmp_path_factory.mktemp("jupyter"))
    yield started
    started.stop()


@pytest.fixture
def open_notebook(server):
    """Opens a notebook of the given cells. Afterwards: nothing left the machine, and no view's script failed."""
    notebooks = []
    # Not for the whole session: while Playwright is open, this thread looks as if it ran an event loop.
    with sync_playwright() as playwright, ExitStack() as stack:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)

        def open_one(*cells, app="lab"):
            notebooks.append(stack.enter_context(opened(server, browser, cells, app)))
            return notebooks[-1]

        yield open_one
    for notebook in notebooks:
        assert [url for url in notebook.requests if not url.startswith((server.url, "blob:", "data:"))] == []
        assert [error for error in notebook.errors if "blob:" in error] == []
    assert "rate exceeded" not in server.log.read_text()
