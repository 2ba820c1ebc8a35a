import re

import pytest
from nbformat.v4 import new_code_cell, new_output

from tests.agent.scripted_model import scripted_model
from tests.notebooks.checking import nbval
from tests.notebooks.course import COURSE, REAL_MODEL, SCRIPTED, WIDGET, code_cells, read


@pytest.mark.parametrize("path", SCRIPTED, ids=lambda path: path.stem)
def test_run_all_twice_gives_the_stored_outputs_and_the_solution_works(path, tmp_path):
    done = nbval(read(path), tmp_path)
    assert done.returncode == 0, done.stdout


def test_the_real_model_notebook_through_an_endpoint(tmp_path):
    with scripted_model() as server:
        server.script = [(["A blue ", "teapot."], []), (["Blue."], [])]
        done = nbval(
            read(REAL_MODEL), tmp_path, compare=False, env={"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": "m"}
        )
    assert done.returncode == 0, done.stdout
    assert [message["content"] for message in server.requests[-1][1:]] == ["A blue teapot.", "Make it more cheerful."]


def with_only(*cells):
    notebook = read(SCRIPTED[0])
    notebook.cells[:-1] = cells
    return notebook


def test_a_wrong_result_fails(tmp_path):
    printed = new_output("stream", name="stdout", text="41\n")
    done = nbval(with_only(new_code_cell("print(42)", outputs=[printed])), tmp_path, passes=1)
    assert done.returncode == 1
    assert "Cell outputs differ" in done.stdout


def test_a_run_that_fails_in_the_background_fails(tmp_path):
    start = "import procnb, time\nflow = procnb.Process('p').add_step('s', lambda: time.sleep(0.2) / 0)\n"
    start += "flow.on_event('start', 's').start()"
    done = nbval(with_only(new_code_cell(start)), tmp_path, passes=1, compare=False)
    assert done.returncode == 1
    assert "Runs failed in the background: [\"Step 's' failed" in re.sub(r"\x1b\[[\d;]*m", "", done.stdout)


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_it_is_stored_with_a_picture_and_no_widget(path):
    notebook = read(path)
    kinds = {kind for cell in code_cells(notebook) for output in cell.outputs for kind in output.get("data", ())}
    assert "image/svg+xml" in kinds
    assert WIDGET not in kinds
    assert "widgets" not in notebook.metadata
