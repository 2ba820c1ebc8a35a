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

async def longest_stall(run):
    # While it runs; and afterwards, when the last entries are written and the collector catches up.
    gaps, work = {{True: [0], False: [0]}}, asyncio.ensure_future(timed(run))
    await asyncio.sleep(0)
    while not work.done():
        began, busy = time.perf_counter(), run.status == "running"
        await asyncio.sleep(0.001)
        gaps[busy].append(time.perf_counter() - began)
    await work
    began = time.perf_counter()
    gc.collect()
    return [max(gaps[True]), max(*gaps[False], time.perf_counter() - began)]

async def echo(item):
    return item

async def wait(item):
    return await asyncio.sleep(flows.NAP, item)

def wide(step=echo, **options):
    return Process("map").add_step("work", step, map=True, **options).on_event("start", "work")

def chain(length):
    flow, last = Process("chain").add_step("work", echo).on_event("start", "work"), "work"
    for name in map("s{{}}".format, range(1, length)):
        flow, last = flow.add_step(name, echo).on_event(f"{{last}}.done", name), name
    return flow

def nested():
    child = Process("child").add_step("one", echo).add_step("two", echo)
    child.on_event("start", "one").on_event("one.done", "two")
    flow = Process("map").add_step("work", echo).on_event("start", "work")
    return flow.add_process("each", child, on="work.done", map=True, output="two.done")
"""
BUSY = {
    "Loop of 20,000 steps": "flows.counter(20_000)",
    "Chat of 20,000 messages": "flows.counter(20_000, chat='append')",
    "Chain of 5,000 steps": "chain(5000), 0",
    "Map of 10,000 items": f"wide(), list(range({STEPS}))",
    "The same, `max_concurrency=100`": f"wide(max_concurrency=100), list(range({STEPS}))",
    "Map of 10,000 items that wait 50 ms": f"wide(wait), list(range({STEPS}))",
    "Map of 10,000 items, plain `def`": f"wide(lambda item: item), list(range({STEPS}))",
    "The same, waiting 50 ms": f"wide(lambda item: time.sleep(flows.NAP)), list(range({STEPS}))",
    "Map of 500 sub-processes": "nested(), list(range(500))",
    "Map of 10,000 sub-processes": f"nested(), list(range({STEPS}))",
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
    header("Saved to a file", "Longest wait (worst)", "With the dashboard open", "Target", "Afterwards")
    for name, flow in BUSY.items():
        samples = [[measured(notebook, flow, "longest_stall", shown) for _ in range(5)] for shown in (0, 1)]
        waits = [sorted(during for during, _ in five) for five in samples]
        missed = ", missed" if max(five[2] for five in waits) > 0.05 else ""
        after = statistics.median(after for five in samples for _, after in five)
        row(name, *(f"{duration(five[2])} ({duration(five[4])})" for five in waits), f"50 ms{missed}", duration(after))


def big_thread(notebook):
    def show():
        notebook.run(2)
        expect(notebook.view(2).locator("tr[data-entry]")).to_have_count(10)

    notebook.python(BIG)
    notebook.frames.clear()
    took, sent = seconds_of(show), sum(notebook.frames)
    print(f"\nA thread of 100,000 entries and 50 branches is on screen in {duration(took)}, after {sent / 1e3:.0f} kB.")
