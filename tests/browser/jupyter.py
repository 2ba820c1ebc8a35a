"""A real Jupyter server on loopback, and a notebook in it, driven through Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat

SCREENSHOTS = Path(__file__).with_name("screenshots")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"]
PATIENCE = 60_000  # ms; a loaded CI machine is slow
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none", "kernelShutdown": True},
}


class Server:
    def __init__(self, folder):
        self.folder, self.token, self.log = folder / "notebooks", secrets.token_hex(8), folder / "server.log"
        self.folder.mkdir()
        (folder / "app").mkdir()
        homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        homes += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
        env = os.environ | {name: str(folder / name) for name in homes}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        self._settings = folder / "JUPYTERLAB_SETTINGS_DIR"
        for plugin, values in SETTINGS.items():
            self.set(plugin, values)
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={self.token}"),
            *("--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"),
            *("--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
            "--LabApp.extension_manager=readonly",
        ]
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "jupyterlab", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        self.url = self._address(folder / "JUPYTER_RUNTIME_DIR")

    def _address(self, runtime):
        deadline = time.monotonic() + PATIENCE / 1000
        while time.monotonic() < deadline and self.process.poll() is None:
            if "is running at" in self.log.read_text():
                return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            time.sleep(0.1)
        raise RuntimeError(f"Jupyter did not start:\n{self.log.read_text()}")

    def set(self, plugin, values):
        path = self._settings / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


class Notebook:
    def __init__(self, page):
        self.page = page
        self.requests, self.errors, self.frames = [], [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error.stack)))
        page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: self.frames.append(len(frame))))

    def _on_panel(self, body, argument=None):
        script = f"async (argument) => {{ const app = window.jupyterapp, panel = app.shell.currentWidget; {body} }}"
        return self.page.evaluate(script, argument)

    def run_all(self):
        self._on_panel("await app.commands.execute('notebook:run-all-cells')")
        self._check()

    def run(self, index, times=1):
        each = f"for (let i = 0; i < {times}; i++) await app.commands.execute('notebook:run-cell')"
        self._on_panel(f"panel.content.activeCellIndex = {index}; {each}")
        self._check()

    def clear(self, index):
        self._on_panel("panel.model.cells.get(argument).outputs.clear()", index)

    def python(self, code):
        """Run code in the notebook's kernel, outside any cell, and return what it printed."""
        said = self._on_panel(
            """const future = panel.sessionContext.session.kernel.requestExecute({code: argument});
            let text = "";
            future.onIOPub = (message) => { text += message.content.text ?? ""; };
            const reply = (await future.done).content;
            return {text, error: reply.traceback?.join("\\n")};""",
            code,
        )
        assert not said["error"], said["error"]
        return said["text"].strip()

    def _check(self):
        outputs = self._on_panel("return panel.model.toJSON().cells.flatMap((cell) => cell.outputs ?? [])")
        errors = [f"{o['ename']}: {o['evalue']}" for o in outputs if o["output_type"] == "error"]
        assert not errors, errors

    def view(self, cell):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(cell).locator(".pn-root")

    def theme(self, name):
        self._on_panel("await app.commands.execute('apputils:change-theme', {theme: argument})", name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def shot(self, name, view):
        SCREENSHOTS.mkdir(exist_ok=True)
        view.screenshot(path=SCREENSHOTS / f"{name}.png", animations="disabled")


@contextmanager
def opened(server, browser, cells, app="lab"):
    name = f"n{secrets.token_hex(3)}"
    (server.folder / name).mkdir()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    document = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(cell.strip()) for cell in cells], metadata=kernel
    )
    nbformat.write(document, server.folder / name / "demo.ipynb")
    context = browser.new_context(viewport={"width": 1400, "height": 2200})
    context.set_default_timeout(PATIENCE)
    server.set("@jupyterlab/apputils-extension:themes", {"theme": "JupyterLab Light"})
    notebook = Notebook(context.new_page())
    route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
    try:
        notebook.page.goto(f"{server.url}{route}/{name}/demo.ipynb?token={server.token}")
        notebook.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        notebook.page.wait_for_selector("#jupyterlab-splash", state="detached")
        if app == "lab":
            notebook._on_panel("app.shell.collapseLeft()")
        yield notebook
        notebook._on_panel("await panel.sessionContext.shutdown()")
    finally:
        context.close()
