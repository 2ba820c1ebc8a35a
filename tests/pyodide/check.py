"""A flow and its dashboard with no threads. run.mjs runs this in Pyodide."""

import asyncio
import html
import json
import re
import sys

from procnb import Pause, Process, ask, testing, views


async def shows(view, panel, text):
    for _ in range(200):
        if text in getattr(view, f"_p_{panel}"):
            return
        await asyncio.sleep(0.05)
    raise AssertionError(f"No {text!r} in {getattr(view, f'_p_{panel}')}")


def act(view, action, argument, value=None):
    view._heard(None, {"action": action, "arg": argument, "value": value}, None)


def answer(view, value):
    argument = re.search(r'data-arg="([^"]*)"', view._p_pauses)[1]
    act(view, "resume", json.loads(html.unescape(argument)), {"answer": value})


async def main():
    assert sys.platform == "emscripten"
    flow, client = Process("review"), testing.stand_in(lambda request: "A note", asynchronous=True)

    @flow.step(on="start")
    async def draft(topic):
        reply = await client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": topic}])
        return reply.choices[0].message.content if await ask("Go on?", expects=bool) else None

    @flow.step(on=draft)
    def approve(text):
        return Pause("Publish this?", data=text, expects=bool)

    run = await flow.start("tides")
    assert "text/html" in run._repr_mimebundle_()[0]
    view = views.Dashboard(run)
    act(view, "shown", "page")
    await shows(view, "pauses", "Go on?")
    await shows(view, "conversation", "A note")
    act(view, "fork", run.thread.latest().id)
    await shows(view, "branches", "2 branches")
    answer(view, "true")
    await shows(view, "pauses", "Publish this?")
    answer(view, "false")
    await shows(view, "header", "completed")
    fork = run.on_branch("fork")
    assert (fork.result, fork.usage.reused, run.status) == (False, 1, "paused")
    view.compare(run, fork)
    await shows(view, "compare", "is an ancestor")
    await shows(view, "canvas", "Graphviz")
