"""The main paths in Firefox, through its own Marionette protocol. Playwright drives only its own build of Firefox."""

import shutil
import socket
import subprocess

import pytest
from marionette_driver import By, Wait, errors, keys
from marionette_driver.marionette import Marionette

from tests.browser.flows import AGENT, HOSTILE, TWICE
from tests.browser.jupyter import KERNEL, PATIENCE, SCREENSHOTS, Server

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


class Firefox:
    def __init__(self, driver, server):
        self.driver, self.server = driver, server

    def until(self, condition):
        ignored = [errors.NoSuchElementException, errors.StaleElementException, errors.ElementClickInterceptedException]
        return Wait(self.driver, timeout=PATIENCE / 1000, ignored_exceptions=ignored).until(lambda _: condition())

    def script(self, source):
        return self.driver.execute_script(source, sandbox=None)

    def run(self, cell):
        self.path = self.server.notebook([cell])
        self.driver.navigate(f"{self.server.url}notebooks/{self.path}?token={self.server.token}")
        self.until(lambda: self.script(f"return {KERNEL}?.status === 'idle'"))
        self.script("window.jupyterapp.commands.execute('notebook:run-all-cells')")

    def find(self, selector):
        return self.until(
            lambda: self.driver.find_element(By.CSS_SELECTOR, f".pn-root:not([data-still-of] *) {selector}")
        )

    def shows(self, panel, text):
        self.until(lambda: text in self.find(f"[data-panel={panel}]").get_property("textContent"))

    def double_click(self, selector, gap):
        self.until(lambda: not self.script("return document.querySelector('[data-shielded]')"))
        self.script(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=self.find(selector)).click().pause(gap).click().perform()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if FIREFOX is None:
        pytest.skip("No Firefox on PATH.")
    server, profile = Server(tmp_path_factory.mktemp("jupyter")), tmp_path_factory.mktemp("profile")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"marionette.port": port, "network.dns.disabled": "true", "dom.disable_beforeunload": "true"}
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {value});\n' for name, value in settings.items()))
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        driver = Marionette("127.0.0.1", port, startup_timeout=PATIENCE / 1000)
        driver.start_session()
        driver.set_window_rect(width=1366, height=900)
        yield Firefox(driver, server)
    finally:
        process.terminate()
        process.wait(30)
        server.stop()


def test_double_clicks_and_typed_text(firefox):
    firefox.run(TWICE)
    for n, gap in enumerate((60, 250)):
        firefox.shows("pauses", f"Question {n}")
        firefox.double_click(".pn-card .pn-primary", gap)
    firefox.find(".pn-sender textarea").send_keys("3.10", keys.Keys.ENTER)
    firefox.shows("inspector", "3.10")
    firefox.shows("pauses", "Question 2")
    firefox.double_click("[data-action=fork]", 150)
    firefox.shows("branches", "2 branches")


def test_an_agent_and_its_exported_page(firefox):
    firefox.run(AGENT + EXPORT)
    firefox.find(".pn-sender textarea").send_keys(HOSTILE, keys.Keys.ENTER)
    firefox.shows("pauses", "Refund 30 euros?")
    firefox.double_click(".pn-card .pn-primary", 100)
    firefox.shows("conversation", "The refund is approved")
    (SCREENSHOTS / "firefox.png").write_bytes(firefox.driver.screenshot(format="binary", full=False))
    assert firefox.script("return window.ran") is None
    path = (firefox.server.folder / firefox.path).with_name("page.html")
    firefox.until(path.exists)
    firefox.driver.navigate(path.as_uri())
    firefox.shows("conversation", "<img src=x")
    firefox.until(lambda: firefox.find("tr[data-entry]:last-child td").click() is None)
    firefox.shows("inspector", "main #1")
    assert firefox.script("return window.ran") is None


EXPORT = """
run.subscribe(lambda note: note.data == "idle" and run.thread.export_html("page.html"))
run
"""
