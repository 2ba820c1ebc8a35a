"""In JupyterLab, with a real browser: what an open dashboard costs."""

import json
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.benchmarks.measuring import duration, header, row, seconds_of, verdict
from tests.browser.jupyter import CHROMIUM, QUIET, Server, Window

STEPS = 10_000
SETUP = f"""
import sys, time
import ipywidgets
sys.path.append({str(Path(__file__).parents[2])!r})
from procnb import Process, Timeline
from tests.benchmarks import flows

timeline = Timeline("bench.duckdb")

def held(flow, *data, **options):
    ipywidgets.Widget.close_all()  # with Out[], they would keep every earlier run for the collector to walk
    get_ipython().displayhook.flush()
    options |= dict(context={{"n": 0, "messages": []}}, max_activations=None, timeline=timeline)
    run = flow.start(*data, breakpoints=["work"], **options)
    run.set_breakpoint("work", False)
    return run

async def timed(run):
    began = time.perf_counter()
    run.release()
    (await run).raise_for_status()
    return time.perf_counter() - began
"""
BIG = """
from tests.benchmarks import stores
from pathlib import Path
stores.record(flows.counter(stores.LENGTH), Path("big.duckdb"))
"""


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        server = Server(Path(folder))
        try:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            notebook = Window(server, browser).open(SETUP, "run", "Timeline('big.duckdb').thread('big')")
            notebook.page.set_viewport_size({"width": 1400, "height": 900})
            notebook.run(0)
            dashboard_cost(notebook)
            big_thread(notebook)
        finally:
            server.stop()


def measured(notebook, flow, how, shown):
    notebook.python(f"run = await held({flow})")
    if shown:
        notebook.run(1)
        notebook.view(1).scroll_into_view_if_needed()
        expect(notebook.view(1).get_by_role("status")).to_contain_text("held")
    figure = json.loads(notebook.python(f"print(await {how}(run))"))
    if shown:
        expect(notebook.view(1).get_by_role("status")).to_contain_text("completed")
        notebook.clear(1)
    return figure


def dashboard_cost(notebook):
    pairs = [[measured(notebook, f"flows.counter({STEPS})", "timed", shown) for shown in (0, 1)] for _ in range(6)]
    alone, watched = (statistics.median(times) / STEPS for times in zip(*pairs[1:], strict=True))
    header("A step, saved to a file", "With the dashboard open", "Ratio", "Target")
    row(duration(alone), duration(watched), *verdict(watched / alone, 1.5))


def big_thread(notebook):
    def show():
        notebook.run(2)
        expect(notebook.view(2).locator("tr[data-entry]")).to_have_count(10)

    notebook.python(BIG)
    notebook.frames.clear()
    took, sent = seconds_of(show), sum(notebook.frames)
    print(f"\nA thread of 100,000 entries and 50 branches is on screen in {duration(took)}, after {sent / 1e3:.0f} kB.")
