"""Themes and widths, awkward text, floods of steps, and cells that are run again and again."""

import re

from playwright.sync_api import expect

from tests.browser.flows import KITCHEN

# What sticks out of the view, leaving aside whatever is inside a box that scrolls or ends in an ellipsis.
CLIPPED = """(root) => {
  const frame = root.getBoundingClientRect();
  const contained = (node) => {
    for (let up = node.parentElement; up !== root; up = up.parentElement) {
      const style = getComputedStyle(up);
      if (style.overflowX === "auto" || style.textOverflow === "ellipsis") return true;
    }
    return false;
  };
  const out = [...root.querySelectorAll(".pn-panel *")].filter((node) => {
    const box = node.getBoundingClientRect();
    return box.width && (box.right > frame.right + 1 || box.left < frame.left - 1) && !contained(node);
  });
  const right = (shape) => shape.getBBox().x + shape.getBBox().width;
  const spilt = [...root.querySelectorAll(".pn-node")].filter((node) =>
    [...node.querySelectorAll("text")].some((text) => right(text) > right(node.querySelector("rect"))));
  const found = [...out, ...spilt].map((node) => node.outerHTML.slice(0, 120));
  return frame.right > innerWidth ? [...found, "the frame"] : found;
}"""
UNLABELLED = """(root) =>
  [...root.querySelectorAll("button, input:not([type=hidden]), select, textarea, [role=button]")]
  .filter((node) => !node.ariaLabel && !node.labels?.length)
  .filter((node) => !(node.matches("button") && /[\\p{L}\\d]/u.test(node.textContent)))
  .map((node) => node.outerHTML)"""


def test_both_themes_at_both_widths(open_notebook):
    compare = "await run\nother = await run.fork('a second try', context={'note': 'word ' * 40})\n"
    compare += "from procnb.views import Dashboard\n_ = Dashboard(run).compare(other, run.history().id.iloc[-3])"
    notebook = open_notebook(KITCHEN, compare)
    notebook.run_all()
    view = notebook.view(0)
    expect(view).to_contain_text("context.note")
    assert view.evaluate(UNLABELLED) == []
    backgrounds = set()
    for theme in ("Dark", "Light"):
        notebook.theme(f"JupyterLab {theme}")
        backgrounds.add(view.evaluate("(root) => getComputedStyle(root).backgroundColor"))
        for width in (800, 1400):
            notebook.page.set_viewport_size({"width": width, "height": 2600})
            notebook.shot(f"{theme.lower()}-{width}", view)
            assert view.evaluate(CLIPPED) == []
    assert len(backgrounds) == 2


NASTY = r"""<img src=x onerror="ran=1"> 'a' \N\ b:c 潮汐"""
AWKWARD = f"""
import pandas as pd
from procnb import Pause, Process, tool
NASTY = {NASTY!r}
flow = Process(NASTY)

@tool
def echo(text):
    return text

@flow.step(on="start", external=NASTY, name=NASTY, state={{NASTY: NASTY}})
def step(text, ctx):
    print(text)
    ctx.stream(echo(text))
    ctx[NASTY] = [{{"role": NASTY, "content": NASTY}}]
    ctx["frame"] = pd.DataFrame({{NASTY: [NASTY]}})
    return Pause(NASTY, data={{NASTY: NASTY}}, expects=[NASTY, "other"])

@flow.step(on=step)
def fail(text):
    raise ValueError(text)

first = await flow.start(NASTY, thread=NASTY)
run = await first.fork(NASTY, context={{NASTY: NASTY}})
run
"""


def test_awkward_text_stays_text(open_notebook):
    still = "from IPython.display import HTML\nHTML(run._repr_mimebundle_()[0]['text/html'])"
    notebook = open_notebook(AWKWARD, "flow", "run.thread.timeline", still)
    notebook.run_all()
    view = notebook.view(0)
    view.get_by_role("radio", name=NASTY, exact=True).check()
    view.get_by_role("button", name="Resume").click()
    expect(view.get_by_role("alert")).to_contain_text(NASTY)
    view.locator("[data-step]").first.click()
    expect(view.get_by_label("Filter by step")).to_have_value(NASTY)
    view.locator("tr[data-entry]").last.click()
    expect(view.locator("tr[data-entry]").last).to_have_attribute("aria-current", "true")
    view.get_by_label("Compare with").select_option(index=3)
    for name in ("header", "conversation", "canvas", "history", "branches", "inspector", "compare", "timing"):
        expect(view.locator(f'[data-panel="{name}"]')).to_contain_text(NASTY)
    assert view.locator("[data-step]").first.get_attribute("data-step") == NASTY
    for cell in (1, 2, 3):
        expect(notebook.view(cell)).to_contain_text(NASTY)
    notebook.shot("awkward", view)
    assert notebook.page.locator(".pn-root img").count() == 0
    assert notebook.page.evaluate("window.ran") is None


FLOOD = """
import asyncio
from procnb import Process, Timeline, any_of
flow, gate = Process("flood"), asyncio.Event()

@flow.step(on=any_of("start", "again"))
async def tick(n, ctx):
    await gate.wait()
    print(n)
    ctx["n"] = n
    if n < 10_000:
        ctx.emit("again", n + 1)

run = flow.start(1, timeline=Timeline("flood.duckdb"))
run
"""


def test_ten_thousand_steps_end_on_the_final_state(open_notebook):
    notebook = open_notebook(FLOOD)
    notebook.run_all()
    view = notebook.view(0)
    expect(view.locator('[data-step="tick"]')).to_have_attribute("data-state", "running")
    notebook.frames.clear()
    notebook.python("gate.set()")
    expect(view.locator('[data-step="tick"]')).to_contain_text("done ×10000", timeout=120_000)
    expect(view.get_by_role("status")).to_contain_text("completed")
    expect(view.locator("tr[data-entry]").first).to_contain_text("10002")
    expect(view.get_by_role("log")).to_contain_text("10000")
    assert len(notebook.frames) < 2500
    assert max(notebook.frames) < 100_000


BIG = """
import asyncio
from procnb import Process
flow, gate = Process("long"), asyncio.Event()

@flow.step(on="start", map=True)
async def s0(item):
    if item >= 37:
        await gate.wait()

for i in range(1, 40):
    flow.add_step(f"s{i}", lambda x: x).on_event(f"s{i - 1}.done", f"s{i}")
run = flow.start(list(range(100)))
run
"""
COUNT = "import ipywidgets; print(len(ipywidgets.widgets.widget._instances), len(run._driver.subscribers.watchers))"


def test_a_big_graph_pans_and_zooms_and_showing_it_again_piles_nothing_up(open_notebook):
    notebook = open_notebook(BIG, "run")
    notebook.run_all()
    view = notebook.view(0)
    viewport, last = view.locator(".pn-viewport"), view.locator('[data-step="s39"]')
    expect(view.locator('[data-step="s0"]')).to_contain_text("37/100")
    notebook.page.set_viewport_size({"width": 1000, "height": 700})
    expect(view.locator(".pn-svg")).to_have_attribute("width", re.compile(r"^[4-7]\d\d$"))
    viewport.evaluate("(box) => { box.scrollIntoView(); box.scrollTop = 0; }")
    box = viewport.bounding_box()
    notebook.page.mouse.move(box["x"] + 4, box["y"] + 200)
    notebook.page.mouse.down()
    notebook.page.mouse.move(box["x"] + 4, box["y"] + 170, steps=4)
    notebook.page.mouse.up()
    assert viewport.evaluate("(box) => box.scrollTop") == 30
    width = last.bounding_box()["width"]
    view.get_by_role("button", name="Zoom in").click()
    assert last.bounding_box()["width"] > width * 1.2
    view.get_by_role("button", name="Fit the graph").click()
    assert last.bounding_box()["y"] < box["y"] + box["height"]

    notebook.page.set_viewport_size({"width": 800, "height": 300})  # less to paint
    before = notebook.python(COUNT)
    notebook.run(1, times=100)
    assert notebook.python(COUNT) == before
    notebook.python("gate.set()")
    for cell in (0, 1):
        expect(notebook.view(cell).get_by_role("status")).to_contain_text("completed")
