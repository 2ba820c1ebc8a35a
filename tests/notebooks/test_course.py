import re
from itertools import pairwise, product

import pytest
from nbformat.v4 import new_code_cell, new_output

from tests.calls.server import counting_server
from tests.kernel.notebook import Notebook
from tests.notebooks.checking import nbval
from tests.notebooks.course import COURSE, WIDGET, code_cells, furnish, read


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_any_cell_twice_gives_the_stored_outputs_and_the_solution_works(path, tmp_path):
    done = nbval(read(path), tmp_path)
    assert done.returncode == 0, done.stdout


def test_there_are_at_most_twelve_and_each_leads_to_the_next():
    assert len(COURSE) <= 12
    for number, (path, following) in enumerate(pairwise(COURSE), 1):
        cells = read(path).cells
        assert cells[0].source.startswith(f"# {number}. ")
        assert cells[-1].source.endswith(f"({following.name})")


def test_the_approval_is_answered_both_ways_in_either_order(tmp_path):
    """The first answer is given on a fork or on the run itself, and the other on a fork at the question."""
    setup = [cell.source for cell in code_cells(read(COURSE[3]))[:3]]
    with Notebook(furnish(tmp_path)) as kernel:
        for first, on in product((True, False), ("run", "run.fork(at=question)")):
            for source in setup:
                kernel.run(source)
            printed = kernel.run(f"""
                for answer, make in (({first}, lambda: {on}), ({not first}, lambda: run.fork(at=question))):
                    (answered := make()).resume(answer)
                    print(answer, (await answered).result)
                print(payments)
            """)
            *answers, payments = printed.splitlines()
            assert sorted(answers) == [
                "False Sorry, that was not approved.",
                "True **Done.** The money is on its way back.",
            ]
            assert payments == "[('1042', 30)]"


def test_one_line_switches_to_a_real_model(tmp_path):
    notebook = read(COURSE[0])
    first = code_cells(notebook)[0]
    first.source = re.sub(r"shop\.stand_in\(\) .* For a real one: ", "", first.source)
    with counting_server() as server:
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        done = nbval(notebook, tmp_path, again=False, compare=False, env=env)
    assert done.returncode == 0, done.stdout
    assert [request["model"] for request in server.requests] == ["gpt-4o-mini"]


def with_only(*cells):
    notebook = read(COURSE[0])
    notebook.cells[:-1] = cells
    return notebook


def test_a_wrong_result_fails(tmp_path):
    printed = new_output("stream", name="stdout", text="41\n")
    done = nbval(with_only(new_code_cell("print(42)", outputs=[printed])), tmp_path, again=False)
    assert done.returncode == 1
    assert "Cell outputs differ" in done.stdout


def test_a_cell_that_pays_for_much_again_fails(tmp_path):
    ask = "client.chat.completions.create(model=model, messages=[{'role': 'user', 'content': 'Hello'}])"
    costly = f"import shop\nclient, model = shop.stand_in()\nfor _ in range(13):\n    {ask}"
    assert "paid for 13 calls" in nbval(with_only(new_code_cell(costly)), tmp_path).stdout


def test_a_run_that_fails_in_the_background_fails(tmp_path):
    start = "import procnb, time\nflow = procnb.Process('p').add_step('s', lambda: time.sleep(0.2) / 0)\n"
    start += "flow.on_event('start', 's').start()"
    done = nbval(with_only(new_code_cell(start)), tmp_path, again=False, compare=False)
    assert done.returncode == 1
    assert "Runs failed in the background: [\"Step 's' failed" in re.sub(r"\x1b\[[\d;]*m", "", done.stdout)


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_it_is_stored_with_a_picture_and_no_widget(path):
    notebook = read(path)
    kinds = {kind for cell in code_cells(notebook) for output in cell.outputs for kind in output.get("data", ())}
    assert "image/svg+xml" in kinds or "experiment" in path.stem
    assert WIDGET not in kinds
    assert "widgets" not in notebook.metadata
