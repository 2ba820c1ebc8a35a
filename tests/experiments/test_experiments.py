"""Experiments, with a real client against a server that counts its requests."""

import asyncio
import math
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from procnb import InvalidState, NotFound, Pause, Process, StepFailure, Timeline

STYLES = {name: {"context": {"style": name}} for name in ("plain", "terse", "warm")}
ONE_CALL = 0.00045  # dollars


def agent(model, ending="."):
    flow = Process("agent")

    @flow.step(on="start")
    def research(topic):
        return model(f"research {topic}") and topic

    @flow.step(on=research)
    def answer(topic, ctx):
        model(f"answer {topic} {ctx.get('style')}")
        return model(f"polish {topic}{ending}") and f"{topic} {ctx.get('style')}"

    return flow


def asked(server):
    return Counter(request["messages"][0]["content"].split()[0] for request in server.requests)


def double():
    return Process("double").add_step("double", lambda n, ctx: 10 // n * ctx.get("by", 1)).on_event("start", "double")


def test_the_steps_before_from_step_are_paid_for_once_a_case(server, model, tmp_path):
    scorers = {"warm": lambda result: "warm" in result, "judge": lambda result: len(model(f"judge {result}")) > 0}
    timeline = Timeline(tmp_path / "t.duckdb")
    options = {"variants": STYLES, "scorers": scorers, "from_step": "answer", "timeline": timeline, "name": "tone"}
    trial = agent(model).experiment(range(20), **options).wait()
    assert asked(server) == {"research": 20, "answer": 60, "polish": 60, "judge": 60}
    table = trial.table
    assert list(table.result[:4]) == ["0 plain", "0 terse", "0 warm", "1 plain"]
    assert table.cost.to_numpy() == pytest.approx(2 * ONE_CALL)
    assert table.judge_cost.to_numpy() == pytest.approx(ONE_CALL)
    assert trial.usage.cost == pytest.approx(200 * ONE_CALL)
    assert trial.compare("plain", "warm").loc["warm", ["difference", "wins", "losses", "ties"]].tolist() == [
        1,
        20,
        0,
        0,
    ]
    assert trial.summary().warm.tolist() == [0, 0, 1]

    stored = timeline.experiment("tone")
    assert stored.table.equals(table)
    sums = timeline.sql("SELECT variant, sum(score) AS n FROM scores WHERE scorer = 'warm' GROUP BY 1 ORDER BY 1")
    assert sums.n.tolist() == [0, 0, 20]
    with pytest.raises(InvalidState, match="no flow code"):
        stored.run(0, "plain")
    again = agent(model).experiment(range(20), **options).wait().table
    assert again.drop(columns="change").equals(table.drop(columns="change"))
    assert (set(table.change), set(again.change)) == ({"new"}, {"same"})
    assert server.count == 200


def test_only_what_is_new_or_changed_is_run(server, model):
    options = {"from_step": "answer", "timeline": Timeline(), "repeats": 2}
    two = dict(list(STYLES.items())[:2])

    def cost_of(flow, cases, variants, **more):
        server.requests.clear()
        trial = flow.experiment(cases, variants=variants, **options, **more).wait()
        assert set(trial.table.status) == {"completed"}
        return trial, asked(server)

    assert cost_of(agent(model), ["ab", "b"], two)[1] == {"research": 2, "answer": 8, "polish": 8}
    assert cost_of(agent(model), ["c", "ab", "b"], two)[1] == {"research": 1, "answer": 4, "polish": 4}
    assert cost_of(agent(model), ["c", "ab", "b"], STYLES)[1] == {"answer": 6, "polish": 6}
    scorers = {"steps": lambda run: run.step_states["answer"].activation_count}
    trial, calls = cost_of(agent(model), ["c", "ab", "b"], STYLES, scorers=scorers)
    assert (calls, set(trial.table.steps)) == ({}, {1})
    trial, calls = cost_of(agent(model, "!"), ["c", "ab", "b"], STYLES, scorers=scorers)
    assert calls == {"polish": 18}
    assert trial.table.cost.to_numpy() == pytest.approx(2 * ONE_CALL)  # the reused call still counts
    assert len(trial.timeline.sql("SELECT * FROM scores")) == 18


PROMPT = "one"


def helper():
    return PROMPT


def test_a_changed_global_helper_or_expectation_is_never_shown_as_current(monkeypatch):
    flow, timeline = Process("f"), Timeline()

    @flow.step(on="start")
    def say(x):
        return helper()

    def table(expected):
        cases, right = (
            pd.DataFrame({"input": [1], "expected": [expected]}),
            lambda result, case: result == case["expected"],
        )
        return flow.experiment(cases, scorers={"right": right}, timeline=timeline).wait().table.iloc[0]

    assert table("one").right == 1
    assert table("two").right == 0
    monkeypatch.setitem(globals(), "PROMPT", "two")
    assert table("two")[["result", "right", "change"]].tolist() == ["two", 1, "changed"]


def test_another_flow_shares_the_start_only_if_its_start_is_the_same():
    def flow_of(first, second):
        flow = Process("f").add_step("a", lambda x: x + first).add_step("b", lambda x: x * second)
        return flow.on_event("start", "a").on_event("a.done", "b")

    variants = {"old": {}, "later": flow_of(1, 3), "earlier": flow_of(5, 2)}
    trial = flow_of(1, 2).experiment([1], variants=variants, from_step="b").wait()
    assert trial.table.result.tolist() == [4, 6, 12]
    assert trial.timeline.sql("SELECT count(*) FROM activations WHERE step = 'a'").iat[0, 0] == 2


def test_a_failure_ends_nothing_else_and_never_helps_its_variant():
    flow = Process("f").add_step("s", lambda n, ctx: n if n > ctx.get("fails_up_to", -99) else 1 / 0)
    variants = {"a": {}, "b": {"context": {"fails_up_to": 0}}}
    scorers = {"n": lambda result: result, "odd": lambda result: 1 / (result - 3), "text": lambda: "good"}
    trial = flow.on_event("start", "s").experiment(range(-3, 7), variants=variants, scorers=scorers).wait()
    assert Counter(trial.table.status) == {"completed": 16, "failed": 4}
    assert "Scorer 'odd': ZeroDivisionError" in trial.table.query("case == 6").error.iloc[0]
    assert "must be a bool or a finite number" in trial.table.error.iloc[0]
    summary, compared = trial.summary(), trial.compare("a", "b").loc["n"]
    assert (summary.failures.tolist(), compared.wins) == ([0, 4], 0)
    assert summary.n["b"] < summary.n["a"]
    assert "Too few cases (10)" in compared.note
    failed = trial.run(0, "b")
    assert (failed.status, failed.error.type) == ("failed", "ZeroDivisionError")
    assert failed.fork(context={"fails_up_to": -9}).wait().result == -3
    assert trial.run(9, "a").result == 6
    assert math.isnan(double().experiment([1, 2], scorers={"n": lambda: 1}).wait().summary().n_low.iloc[0])


def approving():
    flow = Process("f").add_step("ask", lambda n: Pause("ok?", data=n, expects=bool)).add_step("then", lambda ok: ok)
    return flow.on_event("start", "ask").on_event("ask.done", "then")


@pytest.mark.parametrize("from_step", [None, "then"])
def test_a_paused_row_waits_and_takes_no_place(from_step):
    options = {"variants": {"a": {}, "b": {}}, "scorers": {"ok": lambda result: result}, "from_step": from_step}
    trial = approving().experiment([1, 2, 3], max_concurrency=1, **options).wait()
    assert set(trial.table.status) == {"paused"}
    trial.run(1, "b").resume(True)
    assert trial.wait().table.ok.sum() == (2 if from_step else 1)
    again = approving().experiment([1, 2, 3], timeline=trial.timeline, answers=lambda pause: pause.data > 2, **options)
    assert again.wait().table.query("variant == 'b'").ok.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("answers", "result"), [(True, True), ({"ask": False}, False), (lambda case: case["input"] == 1, True)]
)
def test_answers(answers, result):
    assert approving().experiment([1], answers=answers).wait().table.result.tolist() == [result]


def test_an_answer_that_does_not_fit_fails_its_row():
    assert "True or False" in approving().experiment([1], answers="yes").wait().table.error[0]


def test_the_limits_hold_for_the_whole_experiment(server, model):
    options = {"timeline": Timeline(), "max_concurrency": 1}
    for _ in range(2):
        trial = agent(model).experiment(range(4), max_cost=3.5 * ONE_CALL, **options).wait()
        assert server.count == 4
    assert trial.table.status.tolist() == ["completed", "unfinished", "pending", "pending"]
    assert "max_cost" in trial.table.error[3]
    assert set(agent(model).experiment(range(4), **options).wait().table.status) == {"completed"}
    assert server.count == 12

    at_work, flow = [0, 0], Process("f")

    @flow.step(on="start")
    async def work(n):
        at_work[0] += 1
        at_work[1] = max(at_work)
        await asyncio.sleep(0.01)
        at_work[0] -= 1

    flow.experiment(range(30)).wait()
    assert at_work == [0, 8]


def test_an_interrupt_stops_it_and_the_same_call_goes_on():
    async def main():
        flow, timeline, began, gate = Process("f"), Timeline(), [], asyncio.Event()

        @flow.step(on="start")
        async def work(n):
            began.append(n)
            if n >= 2:
                await gate.wait()

        waiting = asyncio.ensure_future(flow.experiment(range(5), timeline=timeline, max_concurrency=1))
        while len(began) < 3:
            await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        gate.set()
        trial = await flow.experiment(range(5), timeline=timeline, max_concurrency=1, recheck=False)
        assert (began, set(trial.table.status)) == ([0, 1, 2, 2, 3, 4], {"completed"})

    asyncio.run(main())


SCRIPT = """
import sys
from procnb import Timeline
from tests.calls.conftest import asker, said
from tests.experiments.test_experiments import STYLES, agent
request = asker(sys.argv[1])
def model(text):
    return said(request(text))
options = dict(variants=STYLES, from_step="answer", timeline=Timeline(sys.argv[2]), max_concurrency=1)
trial = agent(model).experiment(range(3), scorers={"judge": lambda result: bool(model(result))}, **options).wait()
print(trial)
"""


@pytest.mark.parametrize("fatal", [13, 14])
def test_a_kill_repeats_no_finished_call(server, tmp_path, fatal):
    command = [sys.executable, "-c", SCRIPT, server.url, tmp_path / "t.duckdb"]
    child, say = subprocess.Popen(command), server.say
    server.say = lambda request, number: (number == fatal and child.kill()) or say(request, number)
    assert child.wait() == -9
    done = subprocess.run(command, capture_output=True, text=True)
    assert "9 completed" in done.stdout, done.stderr
    assert "9/9" in done.stderr
    assert server.count == 3 + 9 * 3 + 1  # the one that was under way


def test_a_step_runs_on_its_executor():
    with ThreadPoolExecutor(thread_name_prefix="theirs") as pool:
        flow = Process("f").add_step("s", lambda: threading.current_thread().name, executor=pool)
        assert flow.on_event("start", "s").experiment([1]).wait().table.result[0].startswith("theirs")


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ("abc", {}, "list of inputs"),
        ([], {}, "no cases"),
        (pd.DataFrame({"inputs": [1]}), {}, "no column 'input'"),
        ([1], {"variants": {"a": {"by": 2}}}, "To set a context key"),
        ([1], {"scorers": {"s": lambda output: 1}}, "may name result, case and run"),
        ([1], {"scorers": {"cost": lambda: 1}}, "Rename it"),
        ([1], {"from_step": "doubel"}, "Did you mean 'double'"),
        ([1], {"repeats": 0}, "repeats"),
    ],
)
def test_bad_input_is_explained(cases, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        double().experiment(cases, **options)


def test_unknown_names_are_explained():
    trial = double().experiment([1]).wait()
    for wrong in (
        lambda: trial.run(1, "default"),
        lambda: trial.compare("default", "x"),
        lambda: trial.timeline.experiment("x"),
    ):
        with pytest.raises(NotFound):
            wrong()


@pytest.mark.parametrize("as_sub_process", [False, True])
def test_a_map_can_collect_its_failures(as_sub_process):
    flow = Process("top")
    if as_sub_process:
        flow.add_process("each", double(), on="start", output="double.done", map=True, errors="collect")
    else:
        flow.add_step("each", lambda n: 10 // n, map=True, errors="collect", retries=1, backoff=0).on_event(
            "start", "each"
        )
    run = flow.run([5, 0, 2])
    first, failure, last = run.result
    assert (first, type(failure), failure.type, last) == (2, StepFailure, "ZeroDivisionError", 5)
    for entry in run.thread.entries():
        assert flow.restore(entry, branch="again").wait().result[::2] == [2, 5]
