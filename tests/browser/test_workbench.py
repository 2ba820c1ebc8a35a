"""Branching, comparing, looking and debugging, by clicks and keys alone."""

import pytest
from playwright.sync_api import expect

from tests.browser.flows import PAUSED


def panel(view, name):
    return view.locator(f'[data-panel="{name}"]')


def click(view, name):
    view.get_by_role("button", name=name, exact=True).click()


def is_on(view, branch, status):
    expect(view.get_by_label("Branch in view")).to_have_value(branch)
    expect(view.get_by_role("status")).to_contain_text(status)
    expect(panel(view, "inspector").locator(".pn-title")).to_contain_text(f"{branch} #")


def fork_answer_both_and_compare(view):
    click(view, "Fork here")
    is_on(view, "fork", "paused")
    click(view, "No")
    is_on(view, "fork", "completed")
    view.get_by_label("Branch in view").select_option("main")
    is_on(view, "main", "paused")
    click(view, "Yes")
    expect(panel(view, "inspector")).to_contain_text("main #8")

    view.get_by_label("Compare with").select_option(label="fork")
    compared = panel(view, "compare")
    expect(compared).to_contain_text("They parted after main #4")
    expect(compared.locator("del")).to_have_text(["badly", "back"])
    expect(compared.locator("ins")).to_have_text(["well", "out"])


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_fork_answer_both_compare_edit_and_fork_again(open_notebook, app):
    notebook = open_notebook(PAUSED, app=app)
    notebook.run_all()
    view = notebook.view(0)
    expect(panel(view, "inspector")).to_contain_text("main #4")
    fork_answer_both_and_compare(view)
    notebook.shot(f"compare-{app}", view)
    click(view, "Close the comparison")

    panel(view, "branches").locator("[data-entry]", has_text="paused approve").click()
    expect(view.locator('[data-step="approve"]')).to_have_attribute("data-state", "paused")
    click(view, "Edit tone")
    view.get_by_label("New value").fill("warm")
    click(view, "Fork with this value")
    is_on(view, "edited", "paused")
    click(view, "Yes")
    expect(panel(view, "inspector")).to_contain_text("A note on tides, in a warm tone")
    assert notebook.python("print(run.context['published'])") == "A note on tides, in a plain tone"

    # The lines that it shows do the same again, but for the answer that the original run has had.
    lines = view.get_by_label("The same in Python").inner_text().splitlines()
    assert "run.resume(True); await run" in lines
    again = "\n".join(line for line in lines if not line.startswith("run.resume"))
    assert notebook.python(f"{again}\nprint(edited.context['published'], 'published' in fork.context)") == (
        "A note on tides, in a warm tone False"
    )


def test_one_selection_by_keys_in_two_views_and_in_python(open_notebook):
    parts = "import ipywidgets\nfrom procnb import views\ntable = views.HistoryTable(run)\n"
    parts += "ipywidgets.VBox([views.GraphView(run), table, views.BranchExplorer(run)])"
    notebook = open_notebook(PAUSED, "await run; run.resume(True); await run; before = run.thread.history()", parts)
    notebook.run_all()
    view, others = notebook.view(0), notebook.view(2)
    expect(view.locator("tr[data-entry]")).to_have_count(8)
    view.locator("tr[data-entry]").nth(3).focus()
    notebook.page.keyboard.press("ArrowDown")
    notebook.page.keyboard.press("Enter")
    expect(others.locator("tr[aria-current]")).to_contain_text("paused")
    expect(others.locator(".pn-knot[aria-current]")).to_contain_text("#4")
    expect(others.locator(".pn-knot[data-lit]")).to_have_count(4)
    expect(others.locator('[data-step="publish"]')).to_have_attribute("data-state", "waiting")
    expect(others.get_by_label("Time")).to_have_value("4")

    notebook.page.keyboard.press("ArrowLeft")
    notebook.page.keyboard.press("ArrowLeft")
    expect(panel(view, "inspector")).to_contain_text("drafting tides")
    expect(panel(view, "inspector").locator('.pn-change[data-change="added"]').first).to_be_visible()
    assert notebook.python("print(table.selection.entry.version)") == "2"
    others.get_by_label("Time").fill("7")
    expect(view.locator("tr[aria-current]")).to_contain_text("publish")

    view.locator('[data-step="approve"]').press("Enter")
    expect(others.locator("tr[data-entry]")).to_have_count(4)
    expect(view.locator(".pn-of-step .pn-knot")).to_have_count(2)
    view.get_by_label("Filter by step").select_option("")
    view.get_by_label("Search the history").press_sequentially("goes out")
    expect(view.locator("tr[data-entry]")).to_have_count(1)
    assert notebook.python("print(run.thread.history().equals(before), run.thread.position.version)") == "True 8"

    click(view, "Go to")
    expect(view.get_by_label("The same in Python")).to_contain_text("run.thread.goto(run.history()")
    assert notebook.python("print(run.thread.position.version)") == "7"
    expect(notebook.page.locator(".jp-Cell")).to_have_count(3)  # no key reached the notebook


BROKEN = """
from procnb import Process
flow, calls = Process("sums"), []

@flow.step(external="go")
def first(x: int):
    calls.append(x)
    return x

@flow.step(on=first)
def second(x):
    return x / 0

run = flow.start()
run
"""
FIXED = """
@flow.step(on=first)
def second(x):
    return x / 2
"""


def test_a_breakpoint_then_a_failure_then_a_rerun_with_new_code(open_notebook):
    notebook = open_notebook(BROKEN, FIXED)
    notebook.run(0)
    view = notebook.view(0)
    second = view.locator('[data-step="second"]')
    second.click()
    click(view, "Set breakpoint")
    expect(second).to_have_attribute("data-breakpoint", "")
    click(view, "Close the step")
    view.get_by_label("Data", exact=True).fill("8")
    click(view, "Send")
    expect(view.get_by_role("status")).to_contain_text("held")
    expect(second).to_contain_text("next")
    click(view, "Advance")
    expect(view.get_by_role("alert")).to_contain_text("ZeroDivisionError")

    notebook.run(1)
    expect(panel(view, "inspector")).to_contain_text("return x / 0")
    click(view, "Rerun this step")
    is_on(view, "rerun-second", "idle")
    view.get_by_label("Compare with").select_option(label="main")
    code = panel(view, "compare").locator(".pn-pair", has_text="code of second")
    expect(code.locator("del")).to_contain_text("x / 0")
    expect(code.locator("ins")).to_contain_text("x / 2")
    assert notebook.python("print(calls)") == "[8]"
    notebook.shot("rerun", view)


def test_a_timeline_opens_in_a_kernel_with_no_flow_code(open_notebook):
    writer = open_notebook(PAUSED + ";", "await run")
    writer.run_all()
    path = writer.python("import os; print(os.path.abspath('review.duckdb'))")
    notebook = open_notebook(
        f"from procnb import Timeline\nt = Timeline({path!r})\nt.thread('notes').save({{'a': 1}})\nt"
    )
    notebook.run_all()
    view = notebook.view(0)
    click(view, "demo")
    expect(view.locator('[data-step="approve"]')).to_have_attribute("data-state", "paused")
    expect(view).to_contain_text("Publish this?")
    expect(view.get_by_role("button", name="Fork here")).to_be_disabled()
    click(view, "‹ Threads")
    click(view, "notes")
    expect(panel(view, "inspector")).to_contain_text("Data")
    expect(view.locator("[data-step]")).to_have_count(0)
