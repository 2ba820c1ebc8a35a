"""The course's files, and the form in which they are stored."""

import re
import shutil
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
COURSE = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def furnish(folder):
    """Put the modules that the notebooks import in the folder that they run in."""
    for module in (ROOT / "notebooks").glob("*.py"):
        shutil.copy(module, folder)
    return folder


def read(path):
    return nbformat.read(path, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def solution(notebook):
    """The exercise's solution, which the last cell holds as Markdown."""
    (source,) = re.findall(r"```python\n(.*?)```", notebook.cells[-1].source, re.DOTALL)
    return source
