"""Run notebooks and store their outputs: `python -m tests.notebooks.refresh [NOTEBOOK ...]`, by default all.

A saved widget reads "model not found" under a new kernel, and GitHub strips the styles from a view's HTML. So a view is
stored as its graph and its text.
"""

import sys
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

from tests.notebooks.course import COURSE, WIDGET, code_cells, furnish, read


def execute(notebook, folder):
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    return NotebookClient(notebook, timeout=600, **options).execute(cwd=furnish(folder))


def make_storable(notebook):
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in code_cells(notebook):
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        cell.outputs = [output for output in cell.outputs if output.get("data", {}).get("text/html") != ""]
        for output in cell.outputs:
            data = output.get("data", {})
            if WIDGET in data or "data-still-of" in data.get("text/html", ""):
                output.data = {
                    kind: output.data[kind] for kind in ("image/svg+xml", "text/plain") if kind in output.data
                }
                output.metadata = {}
    return notebook


if __name__ == "__main__":
    for path in sys.argv[1:] or COURSE:
        with TemporaryDirectory() as folder:
            nbformat.write(make_storable(execute(read(path), folder)), path)
        print(f"Refreshed {path}")
