"""A pause, a fork and a compare in other front ends. `.ci/versions` runs these, each in its own environment."""

import contextlib
import re
import subprocess
import sys
import textwrap
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.flows import PAUSED
from tests.browser.jupyter import CHROMIUM, PATIENCE, QUIET, SCREENSHOTS, Server, Window, write_notebook
from tests.browser.test_workbench import fork_answer_both_and_compare, panel
from tests.stores.servers import reserve


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def pause_fork_and_compare(page, name):
    view = page.locator(".pn-root:not([data-still-of] *)")
    expect(panel(view, "inspector")).to_contain_text("main #4", timeout=PATIENCE)
    expect(view.locator('[data-step="approve"]')).to_have_attribute("data-state", "paused")
    fork_answer_both_and_compare(view)
    page.screenshot(path=SCREENSHOTS / f"{name}.png")


@contextlib.contextmanager
def served(browser, folder, *command):
    """The page of a server on loopback. The browser can reach nothing else."""
    with reserve() as holder:
        port, log = holder.getsockname()[1], folder / "log"
    with log.open("w") as file:
        arguments = [sys.executable, "-m", *command, f"--port={port}"]
        process = subprocess.Popen(arguments, cwd=folder, stdout=file, stderr=file)
    try:
        while f":{port}" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        page, url = browser.new_page(viewport={"width": 1400, "height": 1800}), f"http://127.0.0.1:{port}/"
        page.route(re.compile(f"^(?!{url})http"), lambda route: route.abort())
        page.goto(url, timeout=PATIENCE)
        yield page
    finally:
        process.terminate()
        process.wait(30)


def test_voila(browser, tmp_path):
    write_notebook(tmp_path / "demo.ipynb", [PAUSED])
    with served(browser, tmp_path, "voila", "demo.ipynb", "--no-browser", "--Voila.ip=127.0.0.1") as page:
        pause_fork_and_compare(page, "voila")


def test_marimo(browser, tmp_path):
    cell = textwrap.indent(PAUSED, "    ")
    (tmp_path / "demo.py").write_text(f"import marimo\n\napp = marimo.App(width='full')\n\n@app.cell\ndef _():{cell}")
    with served(browser, tmp_path, "marimo", "run", "demo.py", "--headless", "--host=127.0.0.1") as page:
        pause_fork_and_compare(page, "marimo")


def test_colabs_versions(browser, tmp_path, request):
    server = Server(tmp_path, python=str(request.config.rootpath / ".venv-colab/bin/python"))
    try:
        notebook = Window(server, browser).open(PAUSED, "assert run.wait().why('tone').step[0] == 'draft'")
        notebook.run_all()
        assert notebook.python("import ipywidgets; print(ipywidgets.__version__)") == "7.7.1"
        pause_fork_and_compare(notebook.page, "colab")
    finally:
        server.stop()
