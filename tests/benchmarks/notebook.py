"""In JupyterLab, with a real browser: what an open dashboard costs, and how long a run holds the kernel's loop."""

import json
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.benchmarks.measuring import duration, header, row, seconds_of, verdict
from tests.benchmarks.waits import Wait
from tests.browser.jupyter import CHROMIUM, QUIET, Server, Window

STEPS = 10_000
LIMIT = 0.05  # seconds
SETUP = f"""
import asyncio, gc, sys, time
import ipywidgets
sys.path.append({str(Path(__file__).parents[2])!r})
from procnb import Process, Timeline
from tests.benchmarks import flows
from tests.benchmarks.measuring import seconds_of
from tests.benchmarks.waits import longest_wait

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
    # Until it has settled; and afterwards, when the views and the collector catch up.
    during, after = await longest_wait(timed(run)), await longest_wait(asyncio.sleep(0.3))
    return [list(during), max(after.whole, seconds_of(gc.collect))]

async def without_procnb():
    until = time.perf_counter() + 2
    while time.perf_counter() < until:
        compute(await asyncio.sleep(0))

def compute(item):
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass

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
    "Map of 2,000 items, plain `def`, computing 1 ms": "wide(compute), list(range(2000))",
    "Map of 500 sub-processes": "nested(), list(range(500))",
    "Map of 10,000 sub-processes": f"nested(), list(range({STEPS}))",
    "Chain of 20 steps that pass on a 1 MB chat": "chain(20), [flows.message() for _ in range(5000)]",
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
    def spread(waits):
        return f"{duration(statistics.median(wait.whole for wait in waits))} ({duration(max(waits).whole)})"

    header("Saved to a file", "Longest wait (worst)", "With the dashboard open", "Target", "Afterwards")
    seen, control = [], []
    for name, flow in BUSY.items():
        samples = [[measured(notebook, flow, "longest_stall", shown) for _ in range(5)] for shown in (0, 1)]
        alone, watched = ([Wait(*during) for during, _ in five] for five in samples)
        missed = ", missed" if max(*alone, *watched).whole > LIMIT else ""
        after = statistics.median(after for five in samples for _, after in five)
        row(name, spread(alone), spread(watched), duration(LIMIT) + missed, duration(after))
        seen += [(wait, name) for wait in alone] + [(wait, f"{name}, with the dashboard") for wait in watched]
        control.append(Wait(*json.loads(notebook.python("print(list(await longest_wait(without_procnb())))"))))
    row("No procnb: a task that computes for 2 s, 1 ms at a time", spread(control), "", "", "")

    seen = sorted([*seen, *((wait, "No procnb") for wait in control)], reverse=True)
    header("In ms", "Wait", "Loop works", "Other threads work", "Collections", "Loop lacks a core", "Host takes")
    for wait, name in seen[: max(3, sum(wait.whole > LIMIT for wait, _ in seen))]:
        row(name, *(f"{round(part * 1000)}" for part in wait))


def big_thread(notebook):
    def show():
        notebook.run(2)
        expect(notebook.view(2).locator("tr[data-entry]")).to_have_count(10)

    notebook.python(BIG)
    notebook.frames.clear()
    took, sent = seconds_of(show), sum(notebook.frames)
    print(f"\nA thread of 100,000 entries and 50 branches is on screen in {duration(took)}, after {sent / 1e3:.0f} kB.")
