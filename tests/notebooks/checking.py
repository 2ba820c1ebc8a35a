"""nbval over a notebook, with what it cannot see by itself: a run that fails while no cell is looking."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell

from tests.notebooks.course import ROOT, code_cells, furnish, solution

LISTEN = """
import logging as _logging, procnb as _procnb
_logged = []
_logging.getLogger("procnb").addFilter(lambda record: not _logged.append(record.getMessage()))
"""
AUDIT = """
for _run in _procnb.runs():
    await _run
assert len(_logged) == {}, f"Runs failed in the background: {{_logged}}"
"""
UNCHECKED = "# NBVAL_IGNORE_OUTPUT\n"


def nbval(notebook, folder, *, passes=2, compare=True, env=None):
    """Run All `passes` times in one kernel, then the exercise's solution. Returns the finished pytest process."""
    cells = code_cells(notebook)
    meant = sum(output.get("name") == "stderr" for cell in cells for output in cell.outputs)
    cells = [copy.deepcopy(cell) for _ in range(passes) for cell in cells]
    for number, cell in enumerate(cells):
        cell.id, cell.source = f"cell-{number}", cell.source if compare else UNCHECKED + cell.source
    audit, answer = new_code_cell(AUDIT.format(passes * meant)), new_code_cell(UNCHECKED + solution(notebook))
    whole = nbformat.v4.new_notebook(cells=[new_code_cell(LISTEN), *cells, audit, answer], metadata=notebook.metadata)
    for cell in whole.cells:
        cell.execution_count = 1  # nbval does not compare a cell that was never run
    nbformat.write(whole, folder / "course.ipynb")
    options = ["--nbval", "--nbval-current-env", f"--nbval-sanitize-with={Path(__file__).with_name('sanitize.cfg')}"]
    plugins = ["-p", "nbval.plugin", "-p", "tests.notebooks.nbval_rules"]
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder / "ipython")}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-x", *plugins, *options, "course.ipynb"],
        cwd=furnish(folder),
        env={name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        | settings
        | (env or {}),
        capture_output=True,
        text=True,
    )
