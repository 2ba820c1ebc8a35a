import functools

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.jupyter import CHROMIUM, PATIENCE, QUIET, Server, Window

expect.set_options(timeout=PATIENCE / 2)


# Not for the whole session: while Playwright is open, this thread looks as if it ran an event loop.
@pytest.fixture(scope="package")
def window_of(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("No browser: put chromium on PATH, or set CHROMIUM to one.")
    server = Server(tmp_path_factory.mktemp("jupyter"))
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            yield functools.cache(lambda app: Window(server, browser, app))
    finally:
        server.stop()


@pytest.fixture
def open_notebook(window_of):
    """Opens a notebook of the given cells. Afterwards: nothing left the machine, and no view's script failed."""
    used = set()

    def open_one(*cells, app="lab"):
        used.add(window_of(app))
        return window_of(app).open(*cells)

    yield open_one
    for window in used:
        window.close()
        assert [url for url in window.requests if not url.startswith((window.server.url, "blob:", "data:"))] == []
        assert [error for error in window.errors if "blob:" in error] == []
        assert "rate exceeded" not in window.server.log.read_text()
