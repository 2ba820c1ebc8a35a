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
import shop as _shop
_paid, _script = [], _shop.script
_shop.script = lambda request: _paid.append(request) or _script(request)
"""
CHEAP = "assert len(_paid) <= 12, f'Running the cell again paid for {len(_paid)} calls'"  # a cell may start a new run
AUDIT = """
for _run in _procnb.runs():
    await _run
assert len(_logged) == {}, f"Runs failed in the background: {{_logged}}"
"""
UNCHECKED = "# NBVAL_IGNORE_OUTPUT\n"


def nbval(notebook, folder, *, again=True, compare=True, env=None):
    """Run All, then the exercise's solution, in one kernel. Returns the finished pytest process.

    With `again`, a second Run All runs each cell twice, the solution runs twice, and then each cell runs once more,
    from the last to the first. The tag `counts-on` marks an output that rightly changes then, such as a fork's name.
    """
    stored = code_cells(notebook)
    cells = [cell if compare else _unchecked(cell.source) for cell in stored]
    for cell in stored if again else ():
        repeated = _unchecked(cell.source) if "counts-on" in cell.metadata.get("tags", ()) else cell
        cells += [repeated, new_code_cell("_paid.clear()"), repeated, new_code_cell(CHEAP)]
    meant = sum(output.get("name") == "stderr" for cell in stored for output in cell.outputs) * (3 if again else 1)
    cells += [new_code_cell(AUDIT.format(meant)), _unchecked(solution(notebook))]
    if again:
        cells += map(_unchecked, [solution(notebook), *(cell.source for cell in reversed(stored))])
    cells = [copy.deepcopy(cell) for cell in (new_code_cell(LISTEN), *cells)]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    whole = nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata)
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


def _unchecked(source):
    return new_code_cell(UNCHECKED + source)
