"""A click does what was meant, once; and a view never looks more alive or more ready than it is."""

import nbformat
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser.flows import PUBLISH, REVIEW, START, TWICE
from tests.browser.test_workbench import click, is_on, panel


def double_click(notebook, button, gap):
    button.click(trial=True)
    box, mouse = button.bounding_box(), notebook.page.mouse
    mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for count in (1, 2):
        mouse.down(click_count=count)
        mouse.up(click_count=count)
        notebook.page.wait_for_timeout(gap)


def test_a_double_click_acts_once(open_notebook):
    notebook = open_notebook(TWICE)
    notebook.run_all()
    view = notebook.view(0)
    for n, gap in enumerate((60, 150, 250), 1):
        double_click(notebook, view.get_by_role("button", name="Yes"), gap)
        expect(panel(view, "pauses")).to_contain_text(f"Question {n}")
        view.get_by_label("Data", exact=True).fill("hello")
        double_click(notebook, view.get_by_role("button", name="Send"), gap)
        expect(view.get_by_label("Data", exact=True)).to_have_value("")
    assert notebook.python("await run; print(*map(len, run.context.values()))") == "3 3"
    double_click(notebook, view.get_by_role("button", name="Fork here"), 200)
    is_on(view, "fork", "paused")
    view.locator("tr[data-entry]", has_text="step_done").first.click()
    double_click(notebook, view.get_by_role("button", name="Rerun this step"), 200)
    expect(view).to_contain_text("In Python, this run is run.on_branch('rerun-hear')")
    assert notebook.python("await run.on_branch('rerun-hear'); print(len(run.thread.branches()))") == "3"


def test_the_sender_sends_what_was_typed(open_notebook):
    notebook = open_notebook(TWICE)
    notebook.run_all()
    view = notebook.view(0)
    box, texts = view.get_by_label("Data", exact=True), ["42", "true", "3.10", '"a phrase"']
    box.press("Enter")
    expect(view.get_by_role("alert")).to_contain_text("Fill this in")
    for text in texts:
        box.fill(text)
        box.press("Enter")
        expect(box).to_have_value("")
    box.fill("two")
    box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    box.press("Shift+Enter")
    box.press_sequentially("lines")
    box.press("Enter")
    expect(box).to_have_value("")
    assert notebook.python("await run; print(run.context['heard'])") == str([*texts, "two\nlines"])


def test_a_cell_replaces_what_it_defined_and_the_graph_follows(open_notebook):
    step = "@flow.step(on={event!r})\ndef {name}(x):\n    return {name!r}"
    step += "\n\nprint(flow.run().history().step.dropna().tolist())"
    notebook = open_notebook(
        "from procnb import Process\nflow = Process('f')", "flow", step.format(event="start", name="old")
    )
    notebook.run_all()
    graph, cell = notebook.view(1), notebook.page.locator(".jp-Cell").nth(2)
    expect(graph.locator("[data-step]")).to_contain_text(["old"])
    notebook.rewrite(2, step.format(event="start", name="new"))
    notebook.run(2)
    expect(cell).to_contain_text("['new']")
    expect(cell).to_contain_text("no longer defines the step 'old'")
    expect(graph.locator("[data-step]")).to_have_text(["newnew"])
    notebook.run(0)
    notebook.rewrite(2, step.format(event="strat", name="typo").partition("\n\n")[0])
    notebook.run(2)
    expect(graph.locator("[data-step]")).to_contain_text(["typo"])
    expect(graph).to_contain_text("Did you mean 'start'")
    expect(panel(graph, "header")).not_to_contain_text("ready")
    expect(cell).not_to_contain_text("no longer")


def test_an_edit_at_the_end_esc_a_saved_notebook_and_a_dead_kernel(open_notebook):
    notebook = open_notebook(REVIEW + PUBLISH + START)
    notebook.run_all()
    view = notebook.view(0)
    notebook.python("gate.set()")
    click(view, "Yes")
    expect(panel(view, "inspector")).to_contain_text("main #8")
    click(view, "Edit tone")
    view.get_by_label("New value").press("Escape")
    expect(view.get_by_label("New value")).to_have_count(0)

    saved = HTMLExporter().from_notebook_node(nbformat.read(notebook.save(), 4))[0]
    still = saved[saved.index('class="pn-root pn-still') :]
    assert 'data-status="completed"' in still
    assert "A note on tides, in a plain tone" in still
    assert "data-action" not in still

    click(view, "Edit tone")
    click(view, "Fork with this value")
    expect(view.get_by_role("note")).to_contain_text("No step ran")
    expect(view.get_by_text("kernel is gone")).to_be_hidden()
    notebook.restart()
    expect(view.get_by_text("kernel is gone")).to_be_visible()
    expect(view.get_by_role("button", name="Fork here")).to_be_hidden()


def test_a_reopened_notebook_shows_the_saved_form_of_a_run_that_was_live(open_notebook):
    notebook = open_notebook(REVIEW + PUBLISH + START)
    notebook.run_all()
    still = notebook.page.locator(".pn-still")
    notebook.python("gate.set()")
    expect(notebook.view(0)).to_contain_text("A note on tides")
    expect(still).to_contain_text("A note on tides")
    expect(still).to_be_hidden()

    notebook.reopen()
    expect(still).to_be_visible()
    expect(notebook.page.get_by_text("model not found")).to_have_count(1)


def test_a_reopened_notebook_shows_the_saved_form_of_a_run_that_had_ended_and_of_its_flow_and_thread(open_notebook):
    ended = """
from procnb import Process
flow = Process("f").add_step("greet", lambda name: f"Hello, {name}").on_event("start", "greet")
run = await flow.start("Ada")
run
"""
    notebook = open_notebook(ended, "run.thread", "flow")
    notebook.run_all()
    stills = notebook.page.locator(".pn-still")
    expect(stills).to_contain_text(["Hello, Ada", "Hello, Ada", "greet"])
    for cell in range(3):
        expect(notebook.view(cell)).to_be_visible()
        expect(stills.nth(cell)).to_be_hidden()

    notebook.reopen()
    for cell in range(3):
        expect(stills.nth(cell)).to_be_visible()
    notebook.shot("reopened", notebook.page.locator(".jp-Notebook .jp-Cell").first)
