"""Calling an experiment again: what runs, what is paid for, and what the table says."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from procnb import InvalidState, Pause, Process, Timeline, ask, tool
from procnb.timeline.stores import duckdb_file
from tests.experiments.trials import ONE_CALL, asking_twice, only, post, stored, tried

TWO = {"a": {}, "b": {"context": {"style": "b"}}}


def searching(model, documents, log):
    @tool
    def search(q):
        log.append(q)
        return documents[q]

    flow = Process("f").add_step("find", lambda q: search(q)).add_step("say", lambda found, ctx: model(found))
    return flow.on_event("start", "find").on_event("find.done", "say")


@pytest.mark.parametrize("from_step", [None, "say"])
@pytest.mark.parametrize("where", [None, "t.duckdb", "sqlite:///t.db"])
def test_an_edited_retriever_is_noticed_and_the_rest_stores_nothing(
    server, model, from_step, where, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    documents, timeline = {"x": "old " * 1000, "y": "kept"}, Timeline(where)
    scorers = {"judge": lambda result: bool(model(result)), "found": lambda run: len(run.output("find"))}
    options = {"variants": TWO, "scorers": scorers, "from_step": from_step, "timeline": timeline}
    flow = searching(model, documents, [])
    first, before = tried(flow, ["x", "y"], **options), stored(timeline)
    again = tried(flow, ["x", "y"], **options)
    assert (server.count, stored(timeline), again.usage) == (8, before, first.usage)
    assert again.table.drop(columns="change").equals(first.table.drop(columns="change"))
    assert again.run(0, "b").branch == first.run(0, "b").branch

    documents["x"] += "new"
    table = tried(flow, ["x", "y"], **options).table
    assert (server.count, table.found.tolist()) == (12, [4003, 4003, 4, 4])
    assert table.change.tolist() == ["changed", "changed", "same", "same"]
    assert table.first_difference[0] == (
        "The tool 'search' in step 'find' differs at result: …ld old old old ' is now …ld old old old new'."
    )
    assert timeline.experiment("f").table.equals(table)


def test_results_of_tools_can_be_kept_and_rows_can_be_trusted(server, model):
    ran, options = [], {"timeline": Timeline()}

    @tool
    def search(q):
        return os.urandom(4).hex() + model(q)

    flow = only(lambda q: ran.append(q) or search(q))
    first = tried(flow, ["x"], **options).table
    kept = tried(flow, ["x"], reuse="all", **options).table
    assert (kept.result[0], kept.change[0], ran) == (first.result[0], "same", ["x", "x"])
    trusted = tried(flow, ["x", "y"], recheck=False, scorers={"n": lambda run: len(run.calls)}, **options).table
    assert (trusted.change.tolist(), trusted.n.tolist(), ran[2:]) == (["trusted", "new"], [2, 2], ["y"])
    assert tried(flow, ["x"], recheck=False, context={"k": 1}, **options).table.change[0] == "changed"
    assert server.count == 2
    tried(flow, ["x"], reuse=False, **options)
    assert server.count == 3


def test_editing_one_variant_pays_nothing_for_the_other(server, model):
    flow, options = only(lambda q, ctx: model(f"{q} {ctx.get('style')}")), {"timeline": Timeline(), "repeats": 2}
    options["scorers"] = {"judge": lambda result: bool(model(f"judge {result}"))}
    first = tried(flow, ["q"], variants=TWO, **options).table
    table = tried(flow, ["q"], variants=TWO | {"b": {"context": {"style": "c"}}}, **options).table
    assert (table.change.tolist(), server.count, len(set(table.result))) == (["same"] * 2 + ["changed"] * 2, 12, 4)
    assert table.judge_cost.tolist() == pytest.approx([ONE_CALL] * 4)
    assert (tried(flow, ["q"], variants=TWO, **options).table.result.equals(first.result), server.count) == (True, 12)


def test_a_variant_can_change_the_request(server, model):
    variants, options = (
        {"mini": {}, "big": {"request": {"model": "gpt-4o", "system": "Be brief."}}},
        {"timeline": Timeline()},
    )
    options |= {"scorers": {"judge": lambda: bool(model("judge"))}, "max_concurrency": 1}
    for _ in range(2):
        table = tried(only(model), ["q"], variants=variants, **options).table
    sent = [(one["model"], one["messages"][0]["content"]) for one in server.requests]
    assert sent == [("gpt-4o-mini", "q"), ("gpt-4o-mini", "judge"), ("gpt-4o", "Be brief."), ("gpt-4o-mini", "judge")]
    assert table.cost[1] > 10 * table.cost[0]
    variants["big"]["request"]["model"] = "gpt-4.1"
    table = tried(only(model), ["q"], variants=variants, **options).table
    assert "request.model: 'gpt-4o' is now 'gpt-4.1'" in table.first_difference[1]


def test_a_restored_row_keeps_its_variants_request(server, model):
    flow = only(model)
    row = tried(flow, ["q"], variants={"big": {"request": {"model": "gpt-4o"}}}).run(0, "big")
    for source in (row.calls[0], row.thread.entries(row.branch)[0]):
        flow.restore(source).wait().raise_for_status()
    assert [one["model"] for one in server.requests] == ["gpt-4o"] * 3


def test_another_order_is_a_change_unless_the_calls_overlap():
    names, timeline = ["a", "b"], Timeline()

    @tool
    async def look(name):
        await asyncio.sleep(0.005 * names.index(name))

    async def in_turn():
        for name in names:
            await look(name)

    async def at_once():
        await asyncio.gather(*map(look, names))

    for step, difference in ((in_turn, "The calls of step 'step' come in another order."), (at_once, None)):
        tried(only(step), [1], timeline=timeline, name=step.__name__)
        names.reverse()
        assert tried(only(step), [1], timeline=timeline, name=step.__name__).table.first_difference[0] == difference


@pytest.mark.parametrize("from_step", [None, "parse"])
def test_a_malformed_reply_is_asked_for_again_only_on_request(server, model, from_step):
    server.say = lambda request, number: ["oops" if number in (2, 4) else "1"]
    flow = (
        Process("f").add_step("ask", lambda q: model("first") and model(q)).add_step("parse", lambda t: json.loads(t))
    )
    flow.on_event("start", "ask").on_event("ask.done", "parse")
    options = {"scorers": {"judge": lambda: json.loads(model("judge"))}, "timeline": Timeline(), "from_step": from_step}
    seen = []
    for retry in (False, False, True, False, True, True):
        row = tried(flow, ["q"], retry_failed=retry, **options).table.iloc[0]
        seen.append((row.status, row.judge == 1, server.count))
    assert seen == [("failed", False, 2)] * 2 + [("completed", False, 4)] * 2 + [("completed", True, 5)] * 2


def test_a_retry_that_fails_too_goes_one_reply_further_back(server, model):
    server.say = lambda request, number: ["oops" if number == 1 else "1"]
    flow, timeline = only(lambda: json.loads([model("first"), model("second")][0])), Timeline()
    seen = [(tried(flow, [1], retry_failed=True, timeline=timeline).table.status[0], server.count) for _ in range(4)]
    assert seen == [("failed", 2), ("failed", 3), ("completed", 5), ("completed", 5)]


def test_a_call_that_failed_is_made_again_and_no_other(server, model):
    server.say = lambda request, number: 500 if number == 2 else ["fine"]
    flow, timeline = only(lambda: model("first") + model("second")), Timeline()
    assert tried(flow, [1], timeline=timeline).table.status[0] == "failed"
    assert (tried(flow, [1], timeline=timeline, retry_failed=True).table.status[0], server.count) == ("completed", 3)


@pytest.mark.parametrize(("good", "status"), [(2, "completed"), (9, "failed")])
def test_a_step_that_was_retried_costs_nothing_again(server, model, good, status):
    server.say = lambda request, number: ["1" if number == good else "oops"]
    flow, timeline = only(lambda: json.loads(model("q")), retries=1, backoff=0), Timeline()
    tried(flow, [1], timeline=timeline)
    assert [*tried(flow, [1], timeline=timeline).table.loc[0, ["status", "change"]], server.count] == [
        status,
        "same",
        2,
    ]


def refunding(fired):
    @tool(once=True)
    def refund(order, amount=10):
        fired.append((order, amount))
        return f"refund {len(fired)}"

    return only(lambda order, ctx: refund(order[0], 20) if ctx.get("style") == "big" else refund(order[0]))


@pytest.mark.parametrize("where", [None, "t.duckdb"])
def test_a_once_only_tool_fires_once_for_each_case_and_arguments(where, tmp_path):
    fired, variants = [], TWO | {"big": {"context": {"style": "big"}}}
    options = {"variants": variants, "repeats": 4, "timeline": Timeline(where and tmp_path / where)}
    for change in ("new", "same"):
        table = tried(refunding(fired), ["A1", "A2"], **options).table
        assert (set(table.status), set(table.change), table.result.nunique()) == ({"completed"}, {change}, 4)
        assert sorted(fired) == [("A", 10), ("A", 10), ("A", 20), ("A", 20)]


def test_a_stub_stands_in_for_a_tool_in_forks_too():
    fired, timeline = [], Timeline()
    trial = tried(refunding(fired), ["A"], stubs={"refund": lambda order: f"would refund {order}"}, timeline=timeline)
    assert trial.table.result[0] == trial.run(0, "default").rerun("step").wait().result == "would refund A"
    assert "stubs= names 'refunds'" in tried(refunding(fired), ["A"], stubs={"refunds": print}).table.error[0]
    assert fired == []
    assert tried(refunding(fired), ["A"], timeline=timeline).table.result[0] == "refund 1"


@pytest.mark.parametrize("asks", [lambda n: Pause(f"Refund {n}?"), lambda n: ask(f"Refund {n}?").wait()])
def test_a_persons_answer_holds_for_the_same_question_only(asks):
    amount, timeline = [10], Timeline()
    flow = only(lambda: asks(amount[0]))
    trial = tried(flow, [1], timeline=timeline)
    trial.run(0, "default").resume("yes")
    assert trial.wait(30).table.loc[0, ["result", "change"]].tolist() == ["yes", "new"]
    assert tried(flow, [1], timeline=timeline).table.loc[0, ["result", "change"]].tolist() == ["yes", "same"]
    amount[0] = 1000
    trial = tried(flow, [1], timeline=timeline)
    assert (trial.table.status[0], trial.run(0, "default").pause_reason) == ("paused", "Refund 1000?")
    trial.stop()


def test_rows_that_were_not_checked_never_read_as_current():
    factor, timeline, trials = [1], Timeline(), []

    async def step(n):
        if trials and n == 2:
            trials[0].stop()
        return n * factor[0]

    async def main():
        options = {
            "timeline": timeline,
            "max_concurrency": 1,
            "scorers": {"n": lambda result: result},
            "progress": False,
        }
        await only(step).experiment([1, 2, 3], **options)
        factor[0] = 2
        trials.append(only(step).experiment([1, 2, 3], **options))
        await trials[0]

    asyncio.run(main())
    for trial in (trials[0], timeline.experiment("f")):
        assert trial.table.status.tolist() == ["completed", "pending", "pending"]
    assert timeline.sql("SELECT score FROM scores").score.tolist() == [2]


def test_a_row_can_be_run_again_with_new_replies(server, model):
    options = {"timeline": Timeline(), "scorers": {"judge": lambda: bool(model("judge"))}}
    trial = tried(only(model), ["q"], **options)
    row = trial.rerun(0, "default").wait(30).table.iloc[0]
    assert (row.result, row.change, row.judge, server.count) == ("answer 3", "changed", 1, 4)
    assert tried(only(model), ["q"], **options).table.loc[0, ["result", "change"]].tolist() == ["answer 3", "same"]
    with pytest.raises(InvalidState, match="started again"):
        trial.rerun(0, "default")


def test_a_second_with_block_opens_the_same_experiment(tmp_path):
    for change in ("new", "same"):
        with Timeline(tmp_path / "t.duckdb") as timeline:
            trial = tried(only(lambda n: n), [1], timeline=timeline)
        assert trial.wait().table.change[0] == change


def test_a_step_in_another_process_reuses_its_calls(server):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        flow, timeline = only(post, executor=pool), Timeline()
        assert [tried(flow, [server.url], timeline=timeline).table.change[0] for _ in "12"] == ["new", "same"]
    assert server.count == 1


def test_the_file_is_attached_a_few_times_and_is_closed_once_idle(model, tmp_path, monkeypatch):
    attached, take = [], duckdb_file.FileStore._take_lock
    monkeypatch.setattr(duckdb_file, "LEASE", 60)
    monkeypatch.setattr(duckdb_file.FileStore, "_take_lock", lambda *args: attached.append(1) or take(*args))
    timeline = Timeline(path := tmp_path / "t.duckdb")
    for _ in range(2):
        tried(only(lambda n: model(str(n))), range(20), timeline=timeline, scorers={"n": lambda run: len(run.calls)})
    assert len(attached) <= 12
    script = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql('SELECT count(*) FROM scores').fetchall())"
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.stdout == "[(20,)]\n", done.stderr


def test_a_timeout_leaves_it_going_and_a_new_call_waits_for_its_calls(server, model):
    arrived, gate, timeline = threading.Event(), threading.Event(), Timeline()
    server.say = lambda request, number: arrived.set() or (gate.wait(30) and ["fine"])
    first = only(model).experiment(["q"], timeline=timeline, progress=False)
    assert arrived.wait(30)
    with pytest.raises(TimeoutError, match="still at work"):
        first.wait(0.01)
    second = only(model).experiment(["q"], timeline=timeline, progress=False)
    gate.set()
    assert (second.wait(30).table.result[0], server.count) == ("fine", 1)


SCRIPT = """
import asyncio, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits none
from procnb import Timeline
from tests.experiments.trials import asking_twice
flow = asking_twice(sys.argv[1])
def start():
    return flow.experiment(range(3), timeline=Timeline(sys.argv[2]), max_concurrency=2, progress=False)
async def main():
    await start()
try:
    asyncio.run(main()) if sys.argv[3] == "await" else start().wait()
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@pytest.mark.parametrize(("how", "interrupts"), [("wait", 1), ("await", 1), ("wait", 2)])
def test_an_interrupt_keeps_the_calls_under_way_and_a_second_does_not_wait(server, tmp_path, how, interrupts):
    arrived, gate = threading.Semaphore(0), threading.Event()
    server.say = lambda request, number: arrived.release() or (gate.wait(60) and ["fine"])
    command = [sys.executable, "-c", SCRIPT, server.url, tmp_path / "t.duckdb", how]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert all(arrived.acquire(timeout=60) for _ in range(2))
        child.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.5)
        child.send_signal(signal.SIGINT) if interrupts == 2 else gate.set()
        assert child.stdout.readline() == "interrupted\n"
        child.wait(30)  # a reply that came before its exit would be kept
        gate.set()
    assert server.count == 2
    assert tried(asking_twice(server.url), range(3), timeline=Timeline(tmp_path / "t.duckdb")).table.result.all()
    assert server.count == (6 if interrupts == 1 else 8)


def test_another_process_gets_the_file_while_a_row_is_at_work(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb_file, "LEASE", 0.1)
    script = "import sys, procnb; procnb.Timeline(sys.argv[1]).thread('other').save(1)"
    flow = only(lambda: subprocess.run([sys.executable, "-c", script, tmp_path / "t.duckdb"]).returncode)
    trial = tried(flow, [1], timeline=Timeline(tmp_path / "t.duckdb"))
    assert (trial.table.result[0], "other" in trial.timeline.threads()) == (0, True)


def test_a_once_only_tool_never_gives_one_customer_anothers_result():
    fired = []

    def refund_of(customer):
        @tool(once=True)
        def refund(amount):
            fired.append(customer)
            return customer

        return refund

    flow, options = only(lambda ctx: [refund_of(one)(30) for one in ctx["names"]]), {"timeline": Timeline()}
    for _ in range(2):
        assert tried(flow, [1], context={"names": ["ada", "bob"]}, **options).table.result[0] == ["ada", "bob"]
    assert "may be other work" in tried(flow, [1], context={"names": ["eve"]}, **options).table.error[0]
    assert fired == ["ada", "bob"]


def test_a_restored_row_does_not_fire_a_tool_that_had_a_stub():
    fired = []
    flow = refunding(fired)
    first = tried(flow, ["A"], stubs={"refund": lambda order: "stub"}).run(0, "default").thread.entries()[0]
    assert ("stood in for refund" in flow.restore(first).wait().error.reason, fired) == (True, [])


@pytest.mark.parametrize("recheck", [False, True])
def test_equal_inputs_are_told_apart_by_their_other_columns(server, model, recheck):
    flow = Process("chat").add_step("reply", lambda text: model(text) and text).on_external_event("message", "reply")
    options = {"turns": "message", "user": lambda case, replies: None if replies else case["goal"], "recheck": recheck}
    options["timeline"] = Timeline()
    tried(flow, [{"input": [], "goal": goal} for goal in "ab"], **options).label(0, "default", good=True)
    table = tried(flow, [{"input": [], "goal": goal} for goal in "cab"], **options).table
    assert (table.result.tolist(), table.good.idxmax(), server.count) == ([["c"], ["a"], ["b"]], 1, 3)
    assert tried(flow, [{"input": [], "goal": "d"}], **options).table.result[0] == ["d"]


@pytest.mark.parametrize("cut", ["row", "judge"])
def test_what_max_cost_cuts_short_is_no_loss(model, cut):
    flow = only(lambda: [model("a"), cut == "row" and model("b")])
    trial = tried(flow, [1, 2], scorers={"s": lambda: bool(model("j"))}, max_cost=ONE_CALL / 2, max_concurrency=1)
    assert (trial.summary().failures.iloc[0], trial.summary().s.isna().all()) == (0, True)


def test_the_model_calls_of_answers_are_counted_and_reused(server, model):
    flow, timeline = only(lambda: Pause("Which?")), Timeline()
    for change in ("new", "same"):
        row = tried(flow, [1], answers=lambda question: model(question.reason), timeline=timeline).table.iloc[0]
        assert (row.change, row.user_cost, server.count) == (change, pytest.approx(ONE_CALL), 1)
