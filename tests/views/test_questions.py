"""Where a question stands in the conversation, and what its wait is in the timing."""

import asyncio
import re
import time

import pytest

from procnb import Process, ask, clock, tool, views
from procnb.inspect.calls import CallLog
from procnb.inspect.records import CallRecord
from procnb.render.timing import Bar, chart
from tests.views.shown import words
from tests.views.test_what_happened import talk

EVENTS = r"⚙ pay|may have happened|other arguments|you answered \w+|→ paid \d"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("skip", "answer", "result"), [(True, "Skip", 1), (False, "Run", 2)])
def test_the_question_about_a_repeat_comes_before_the_call(is_async, skip, answer, result):
    pay, amounts = tool(once=True)(_paying()), iter([1, 2, 2])

    def plain(ctx):
        pay(next(amounts))
        assert ctx.attempt > 1

    async def on_the_loop(ctx):
        plain(ctx)

    flow = Process("f").add_step("step", on_the_loop if is_async else plain, retries=1, backoff=0)
    run = flow.on_event("start", "step").run()
    run.resume(skip)
    assert re.findall(EVENTS, talk(run.wait())) == [
        *("⚙ pay", "→ paid 1", "other arguments", f"you answered {answer}", "⚙ pay", f"→ paid {result}")
    ]


def _paying():
    def pay(amount):
        return f"paid {amount}"

    return pay


def test_a_call_that_was_cut_off_stays_before_the_question_and_its_result_after():
    hangs = iter([True, False]).__next__

    @tool(once=True)
    async def pay(amount):
        if hangs():
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        return f"paid {amount}"

    async def step():
        await asyncio.gather(pay(1), return_exceptions=True)
        await pay(1)

    run = Process("f").add_step("step", step).on_event("start", "step").run()
    run.resume(False)
    assert re.findall(EVENTS, talk(run.wait())) == [
        "⚙ pay",
        "may have happened",
        "you answered Run",
        "⚙ pay",
        "→ paid 1",
    ]


@pytest.mark.parametrize("ending", ["resume", "stop"])
def test_an_hour_at_a_question_is_a_wait_and_no_work(monkeypatch, ending):
    async def step():
        await ask("Go on?")

    run = Process("f").add_step("step", step).on_event("start", "step").run()
    monkeypatch.setattr(clock, "now", lambda: time.time() + 3600)
    getattr(run, ending)()
    shown = views.Dashboard(run.wait())._p_timing
    assert re.search(r"s of work; steps waited 60 min for answers; hatched waits are shortened from 60 min", shown)
    assert re.search(r'title="step: \w+, [\d.]+ m?s of work, 60 min waiting"', shown)


def test_a_wait_is_drawn_short_and_a_model_call_during_it_is_work():
    log, bar = CallLog(), Bar(0, 110_000, "step", "done", "entry", ["call"], [(2, 106)])
    log.outlines["call"] = CallRecord("done", 1, 5000, "model", "call")
    shown = chart([bar], None, log)
    assert "10.0 s of work; steps waited 104.0 s for answers; hatched waits are shortened from 100.0 s" in words(shown)
    places = re.findall(r'class="pn-(\w+)"[^>]*left:min\(([\d.]+)%[^>]*width:([\d.]+)%', shown)
    elevenths = [(kind, round(float(left) * 0.11), round(float(width) * 0.11)) for kind, left, width in places]
    assert elevenths == [("gap", 6, 1), ("bar", 0, 11), ("asking", 2, 5), ("within", 1, 5)]
