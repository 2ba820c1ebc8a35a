"""Build, see, run, pause, click, history."""

import pytest
from playwright.sync_api import expect

from tests.browser.flows import KITCHEN, PUBLISH, REVIEW, START


def node(view, step):
    return view.locator(f'[data-step="{step}"]')


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_the_opening_example(open_notebook, app):
    notebook = open_notebook(REVIEW + "flow", PUBLISH, START, app=app)
    graph, view = notebook.view(0), notebook.view(2)
    notebook.run(0)
    expect(graph.locator("[data-step]")).to_have_count(2)
    expect(graph).to_contain_text("approved")
    notebook.run(1)
    expect(node(graph, "publish")).to_be_visible()

    notebook.run(2)
    expect(node(view, "draft")).to_have_attribute("data-state", "running")
    expect(node(view, "approve")).to_have_attribute("data-state", "waiting")
    expect(view.get_by_role("log")).to_contain_text("drafting tides")
    notebook.python("gate.set()")
    expect(node(view, "approve")).to_have_attribute("data-state", "paused")
    expect(node(view, "draft")).to_contain_text("done ×1")
    expect(view.get_by_role("form", name="Pause at approve")).to_contain_text("A note on tides")
    expect(view.locator("tr[data-entry]")).to_have_count(4)
    notebook.shot(f"paused-{app}", view)

    view.get_by_role("button", name="Yes").click()
    expect(view.get_by_role("status")).to_contain_text("completed")
    expect(node(view, "publish")).to_have_attribute("data-state", "done")
    expect(view.locator("tr[data-entry]")).to_have_count(8)
    shown = [row.get_attribute("data-entry") for row in view.locator("tr[data-entry]").all()]
    in_the_file = "import duckdb\nwith duckdb.connect('review.duckdb', read_only=True) as db:\n"
    in_the_file += "    print(*[id for id, in db.sql('SELECT id FROM entries ORDER BY seq DESC').fetchall()])"
    assert notebook.python(in_the_file).split() == shown
    assert notebook.python("print(run.context['published'])") == "A note on tides, in a plain tone"


def test_forms_the_sender_tracebacks_and_stop(open_notebook):
    notebook = open_notebook(KITCHEN)
    notebook.run_all()
    view = notebook.view(0)
    form, log = view.get_by_role("form", name="Pause at ask"), view.get_by_role("log")
    expect(form).to_contain_text("[120, 240, 360, 480]")
    expect(log).to_contain_text('raise ValueError("no potatoes")')
    expect(log).to_contain_text("partial")
    expect(node(view, "sides")).to_have_attribute("data-state", "failed")
    expect(node(view, "each/fry")).to_contain_text("×4")

    form.get_by_label("count").fill("three")
    form.get_by_role("button", name="Resume").click()
    expect(form.locator("[data-field=count]").get_by_role("alert")).to_contain_text(
        "must be a whole number, not 'three'"
    )

    form.get_by_label("note").press_sequentially("no salt, ")
    notebook.python("run.send('more', 'peas')")
    expect(node(view, "serve")).to_have_attribute("data-state", "done")
    notebook.page.keyboard.type("please")  # the focus and the text outlived the redraws
    expect(form.get_by_label("note")).to_have_value("no salt, please")

    for text in ('{"kind": "beans"}', "mushy peas"):
        view.get_by_label("Read as JSON").set_checked(text[0] == "{")
        view.get_by_label("Data", exact=True).fill(text)
        view.get_by_role("button", name="Send").click()
        expect(view.get_by_label("Data", exact=True)).to_have_value("")
    form.get_by_label("count").fill("3")
    form.get_by_label("dish").select_option(label="hake")
    form.get_by_role("button", name="Resume").click()
    expect(view.get_by_role("status")).to_contain_text("idle")
    assert notebook.python("print(run.context['sides'])") == "['peas', {'kind': 'beans'}, 'mushy peas']"
    answer = (
        "print(run.thread.timeline.sql(\"SELECT answer->>'note' FROM activations WHERE answer NOT NULL\").iat[0, 0])"
    )
    assert notebook.python(answer) == "no salt, please"

    view.get_by_role("button", name="Stop").click()
    expect(view.get_by_role("status")).to_contain_text("stopped")
    expect(view.get_by_role("button", name="Send")).to_have_count(0)
