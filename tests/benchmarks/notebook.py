"""In JupyterLab, with a real browser: what an open dashboard costs, and how long a run holds the kernel's loop."""

import json
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.benchmarks.measuring import duration, header, row, seconds_of, verdict
from tests.browser.jupyter import CHROMIUM, QUIET, Server, Window

STEPS = 10_000
SETUP = f"""
import asyncio, gc, sys, time
sys.path.append({str(Path(__file__).parents[2])!r})
from procnb import Process, Timeline
from tests.benchmarks import flows

timeline = Timeline("bench.duckdb")

def held(flow, *data, **options):
    options |= dict(context={{"n": 0, "messages": []}}, max_activations=None, timeline=timeline)
    run = flow.start(*data, breakpoints=["work"], **options)
    run.set_breakpoint("work", False)
    return run

async def timed(run):
    began = time.perf_counter()
    run.release()
    (await run).raise_for_status()
    return time.perf_counter() - began

async def longest_stall(run):
    gaps, marks, work = [], [], asyncio.ensure_future(timed(run))
    gc.callbacks.append(lambda phase, _: marks.append(time.perf_counter()))
    while not work.done():
        began, seen = time.perf_counter(), len(marks) // 2 * 2
        await asyncio.sleep(0.001)
        gap = time.perf_counter() - began
        gaps.append((gap, gap - sum(end - start for start, end in zip(marks[seen::2], marks[seen + 1 :: 2]))))
    gc.callbacks.pop()
    await work
    return [*map(max, zip(*gaps))]

async def echo(item):
    return item

def wide(**options):
    return Process("map").add_step("work", echo, map=True, **options).on_event("start", "work")
"""
BUSY = {
    "Loop of 10,000 steps": f"flows.counter({STEPS})",
    "Chat of 10,000 messages": f"flows.counter({STEPS}, chat='append')",
    "Map of 10,000 items": f"wide(), list(range({STEPS}))",
    "The same, `max_concurrency=100`": f"wide(max_concurrency=100), list(range({STEPS}))",
}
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
            stalls(notebook)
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


def stalls(notebook):
    header("Saved to a file", "Longest wait", "Less garbage collection", "With the dashboard open", "Less collection")
    for name, flow in BUSY.items():
        samples = [[measured(notebook, flow, "longest_stall", shown) for _ in range(3)] for shown in (0, 1)]
        row(name, *(duration(statistics.median(gaps)) for three in samples for gaps in zip(*three, strict=True)))


def big_thread(notebook):
    def show():
        notebook.run(2)
        expect(notebook.view(2).locator("tr[data-entry]")).to_have_count(10)

    notebook.python(BIG)
    notebook.frames.clear()
    took, sent = seconds_of(show), sum(notebook.frames)
    print(f"\nA thread of 100,000 entries and 50 branches is on screen in {duration(took)}, after {sent / 1e3:.0f} kB.")
