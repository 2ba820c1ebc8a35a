"""A real Jupyter server on loopback, and a notebook in it, driven through Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

SCREENSHOTS = Path(__file__).with_name("screenshots")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"]
PATIENCE = 60_000  # ms; a loaded CI machine is slow
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


def write_notebook(path, cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell.strip()) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)


class Server:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.token, self.log = folder / "notebooks", secrets.token_hex(8), folder / "server.log"
        self.folder.mkdir()
        (folder / "app").mkdir()
        homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
        homes += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
        env = os.environ | {name: str(folder / name) for name in homes}
        self._runtime = tempfile.TemporaryDirectory()  # `folder` may be too long a path for a kernel's sockets
        env["JUPYTER_RUNTIME_DIR"] = self._runtime.name
        env["PATH"] = f"{Path(python).parent}{os.pathsep}{env['PATH']}"
        self._settings = folder / "JUPYTERLAB_SETTINGS_DIR"
        for plugin, values in SETTINGS.items():
            self.set(plugin, values)
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={self.token}"),
            *("--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"),
            *("--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
            *("--LabApp.extension_manager=readonly", "--KernelManager.transport=ipc"),
        ]
        with self.log.open("w") as log:
            command = [python, "-m", "jupyterlab", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        self.url = self._address(Path(self._runtime.name))

    def _address(self, runtime):
        deadline = time.monotonic() + PATIENCE / 1000
        while time.monotonic() < deadline and self.process.poll() is None:
            if "is running at" in self.log.read_text():
                return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            time.sleep(0.1)
        raise RuntimeError(f"Jupyter did not start:\n{self.log.read_text()}")

    def notebook(self, cells):
        path = f"n{secrets.token_hex(3)}/demo.ipynb"
        (self.folder / path).parent.mkdir()
        write_notebook(self.folder / path, cells)
        return path

    def set(self, plugin, values):
        path = self._settings / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    def stop(self):
        self.process.terminate()
        self.process.wait(30)
        self._runtime.cleanup()


class Window:
    """A page of JupyterLab ("lab") or Notebook 7 ("notebook"), with one notebook open at a time."""

    def __init__(self, server, browser, app="lab"):
        self.server, self.app = server, app
        self.page = page = browser.new_page(reduced_motion="reduce")  # with no GPU, a pulse takes a whole core
        page.set_default_timeout(PATIENCE)
        self.requests, self.errors, self.frames = [], [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error.stack)))
        page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: self.frames.append(len(frame))))

    def open(self, *cells):
        """A new notebook, in a new folder and kernel. Loading JupyterLab is slow, so that is done only once."""
        self.path = path = self.server.notebook(cells)
        self.close()
        self.page.set_viewport_size({"width": 1400, "height": 1800})
        if self.app == "lab" and self.page.url != "about:blank":
            self._on_panel("await app.commands.execute('docmanager:open', {path: argument})", path)
        else:
            route = "lab/tree" if self.app == "lab" else "notebooks"
            self.page.goto(f"{self.server.url}{route}/{path}?token={self.server.token}")
        self.page.wait_for_function(f"() => {KERNEL}?.status === 'idle'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        if self.app == "lab":
            self._on_panel("app.shell.collapseLeft()")
        return self

    def close(self):
        if self.page.evaluate(f"() => Boolean({KERNEL})"):
            self._on_panel("await panel.sessionContext.shutdown(); panel.model.dirty = false; panel.dispose()")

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

    def rewrite(self, index, source):
        self._on_panel(f"panel.model.cells.get({index}).sharedModel.setSource(argument)", source.strip())

    def restart(self):
        self._on_panel("await panel.sessionContext.restartKernel()")

    def save(self):
        self._on_panel("await panel.context.save()")
        return self.server.folder / self.path

    def reopen(self):
        """Save and close the notebook, and open it under a new kernel."""
        self.save()
        self.close()
        self._on_panel("await app.commands.execute('docmanager:open', {path: argument})", self.path)
        self.page.wait_for_function(f"() => {KERNEL}?.status === 'idle'")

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
        return self.page.locator(".jp-Notebook .jp-Cell").nth(cell).locator(".pn-root:not([data-still-of] *)")

    def theme(self, name):
        self._on_panel("await app.commands.execute('apputils:change-theme', {theme: argument})", name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def shot(self, name, view):
        SCREENSHOTS.mkdir(exist_ok=True)
        view.evaluate("(root) => root.scrollIntoView({block: 'nearest'})")
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png", clip=view.bounding_box(), animations="disabled")
