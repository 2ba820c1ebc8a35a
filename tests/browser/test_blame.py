"""A verdict's chart, its forks and its comparison; and Blame in an experiment's grid."""

from playwright.sync_api import expect

from tests.browser.flows import ROOT
from tests.browser.test_workbench import click, panel

DESK = f"""
import sys
sys.path.insert(0, {ROOT!r})
from procnb import Process, Timeline, tool
from tests.blame.agents import Model, all_ok

model, flow, timeline = Model(4, luck=0.7), Process("refund"), Timeline(prices={{"scripted": (30, 60)}})

@tool
def search(query):
    return f"<b>{{query}}</b>"

@flow.step(on="start")
async def agent(ticket):
    said = []
    for turn in range(8):
        said.append(await model(turn, said))
        if turn % 2 == 0:
            search(said[-1] + str(turn))
    return said
"""
BLAME = """
run = await flow.start("A1", timeline=timeline)
model.is_first_run = False
verdict = run.blame(all_ok, live=["search"], max_concurrency=1, progress=False)
verdict
"""
TRIAL = """
trial = await flow.experiment(["A1"], scorers={"fine": all_ok}, timeline=timeline, progress=False)
model.is_first_run, model.luck = False, 1
trial
"""


def test_a_verdict_fills_in_and_opens_its_forks_and_a_comparison(open_notebook):
    notebook = open_notebook(DESK, BLAME)
    notebook.run_all()
    view = notebook.view(1)
    expect(view).to_contain_text("The run could still succeed before call 6, and not after it.")
    place = view.get_by_role("region", name="The chosen place")
    expect(place).to_contain_text("scripted → bad")
    notebook.shot("blame", view)
    notebook.theme("JupyterLab Dark")
    notebook.shot("blame-dark", view)
    notebook.theme("JupyterLab Light")

    view.get_by_role("button", name="Call 7, search").click()
    expect(place).to_contain_text("<b>bad4</b>")
    view.get_by_role("button", name="Call 6, scripted").click()
    place.get_by_role("button", name="passed").first.click()
    expect(view.get_by_label("Branch in view")).to_contain_text("keep-6#")
    expect(panel(view, "conversation")).to_contain_text("<b>ok4</b>")
    notebook.shot("blame-fork", view)

    click(view, "Compare with a good fork")
    expect(panel(view, "compare")).to_contain_text("Their calls first differ at call 6")
    expect(panel(view, "compare").locator(".pn-match[aria-current]")).to_contain_text("call 6")
    notebook.shot("blame-compare", panel(view, "compare"))


def test_a_cell_of_the_grid_is_blamed_by_a_click(open_notebook):
    notebook = open_notebook(DESK, TRIAL)
    notebook.run_all()
    view = notebook.view(1)
    view.locator(".pn-chip").click()
    view.get_by_label("Most dollars").fill("a lot")
    click(view, "Blame")
    expect(view).to_contain_text("Give the most dollars as a number")
    view.get_by_label("Most dollars").fill("0.5")
    click(view, "Blame")
    expect(panel(view, "blame")).to_contain_text("Blame stopped before the tool ran")
    notebook.shot("blame-needs-live", panel(view, "blame"))
    expect(view.get_by_label("Most dollars")).to_have_value("0.5")
    view.get_by_label("Tools that may run").fill("search")
    click(view, "Blame")
    expect(panel(view, "blame")).to_contain_text("could still succeed before call 6")
    expect(panel(view, "script")).to_contain_text(
        "await trial.blame(0, 'default', 'fine', live=['search'], max_cost=0.5)"
    )
    notebook.shot("blame-grid", view)
