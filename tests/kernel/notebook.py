"""A real kernel of this Python, driven as a notebook drives it.

Every kernel in the tests listens on Unix sockets. Jupyter picks a kernel's TCP ports a second before the kernel binds
them, and if a test in another process takes one meanwhile, the kernel dies.
"""

import os
import re
import sys
import tempfile
import textwrap
from collections import defaultdict
from dataclasses import dataclass

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

PATIENCE = 90  # seconds; only a hang takes this long
IMPORTS = "import asyncio, sys, threading, time, procnb; from procnb import Pause, Process, Terminate, Timeline"


@dataclass
class Cell:
    id: str = ""
    status: str = ""
    text: str = ""  # stdout and stderr, as they came
    error: str = ""
    idle: bool = False


class Notebook:
    def __init__(self, folder):
        self._sockets = tempfile.TemporaryDirectory()  # `folder` may be too long a path for one
        self.manager = KernelManager(connection_file=f"{self._sockets.name}/kernel.json", transport="ipc")
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        # ipykernel behaves differently when it sees that pytest is running.
        env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        self.manager.start_kernel(cwd=str(folder), env=env | {"IPYTHONDIR": str(folder / "ipython")})
        self._connect()

    def _connect(self):
        self.cells = defaultdict(Cell)  # a new client uses the same message ids again
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        self.run(IMPORTS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()

    def restart(self):
        """With no warning to the kernel, as in a crash."""
        self.client.stop_channels()
        self.manager.restart_kernel(now=True)
        self._connect()

    def interrupt(self):
        self.manager.interrupt_kernel()

    def queue(self, code):
        id = self.client.execute(textwrap.dedent(code), stop_on_error=False)
        self.cells[id].id = id
        return self.cells[id]

    def finish(self, cell):
        self.watch(lambda: cell.idle)
        while not cell.status:
            reply = self.client.get_shell_msg(timeout=PATIENCE)
            self.cells[reply["parent_header"]["msg_id"]].status = reply["content"]["status"]
        return cell

    def run(self, code):
        """Run a cell that must succeed, and return what it printed."""
        cell = self.finish(self.queue(code))
        assert cell.status == "ok", cell.text + cell.error
        return cell.text

    def watch(self, seen):
        """Take in output until `seen()` is true."""
        while not seen():
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            cell, content = self.cells[message["parent_header"].get("msg_id")], message["content"]
            if message["msg_type"] == "stream":
                cell.text += content["text"]
            elif message["msg_type"] == "error":
                cell.error += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif message["msg_type"] == "status":
                cell.idle = content["execution_state"] == "idle"
