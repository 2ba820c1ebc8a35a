"""Each row of the table in docs/calls.md, with requests counted."""

import asyncio
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import openai
import pytest

import procnb
from procnb import Pause, Process, Timeline, any_of
from tests.calls.conftest import asker, said
from tests.calls.flows import only
from tests.calls.test_clients import chunk_text
from tests.stores.servers import durable_location, postgres_server, redis_server  # noqa: F401
from tests.timeline.flows import output, python

LOOKED = []  # a global is the outside world, where a closure's list would make the tool run again


@pytest.fixture
def looked():
    LOOKED.clear()
    return LOOKED


@pytest.fixture
def search(looked):
    @procnb.tool
    def search(query):
        LOOKED.append(query)
        return len(LOOKED)

    return search


KILLED = """
    from tests.calls.conftest import asker, said

    @tool
    def search(query, ctx):
        print("searched")
        ctx.append("log", query)
        ctx["deep"]["n"] += 1
        return query

    def work(ctx):
        first = said(asker(args[0])(search("one")))
        if args[2] == "die":
            os.kill(os.getpid(), 9)
        return first, said(asker(args[0])("two")), ctx["log"], ctx["deep"]

    flow = Process("p").add_step("work", work).on_event("start", "work")
    print(flow.run(context={"deep": {"n": 0}}, timeline=Timeline(args[1]), thread="t", restore=True).result)
"""


def test_a_kill_between_two_calls_repeats_neither_the_first_nor_a_tool(server, durable_location):  # noqa: F811
    killed = python(KILLED, server.url, durable_location, "die")
    assert (killed.communicate()[0], killed.returncode) == ("searched\n", -9)
    assert (
        output(python(KILLED, server.url, durable_location, "live")) == "('answer 1', 'answer 2', ['one'], {'n': 1})\n"
    )
    found = Timeline(durable_location).sql("SELECT reused, entry_id IS NULL FROM tool_calls ORDER BY 1")
    assert (server.count, found.values.tolist()) == (2, [[False, True], [True, False]])


def test_after_a_stop_a_tool_is_reused_only_if_its_source_is_the_same(server, model, search, looked):
    reached, tools = threading.Event(), [search]

    async def work():
        found = model("q"), tools[0]("q")
        if not reached.is_set():
            reached.set()
            await asyncio.Event().wait()
        return found

    run = only(work).start()
    reached.wait(30)
    run.stop()
    stopped = run.wait().thread.latest()
    assert only(work).restore(run.thread).wait().result == ("answer 1", 1)

    @procnb.tool
    def search(query):
        return "mended"

    tools[0] = search
    assert (only(work).restore(stopped).wait().result, server.count) == (("answer 1", "mended"), 1)


@pytest.mark.parametrize("trouble", ["model", "tool", "timeout", "cut stream"])
def test_a_retry_after_a_call_failed_reuses_the_earlier_ones(server, model, search, looked, trouble):
    server.say = lambda request, n: 500 if (trouble, n) == ("model", 2) else ["answer ", str(n)]
    server.between = lambda at: at == 1 and server.count == 2

    @procnb.tool
    def flaky(attempt):
        return 1 / (attempt - 1)

    async def work(ctx):
        first = model("one"), search("q")
        if trouble == "timeout" and ctx.attempt == 1:
            raise TimeoutError
        if trouble == "cut stream":
            assert "".join(map(chunk_text, asker(server.url)("two", stream=True))) == "answer 3"
        return first, model("two") if trouble == "model" else trouble == "tool" and flaky(ctx.attempt)

    run = only(work, retries=1, backoff=0).run()
    assert (run.result[0], looked, run.usage.reused) == (("answer 1", 1), ["q"], 1)


def test_a_retry_after_a_conflict_reuses_them(server, model):
    both = threading.Barrier(2, timeout=30)

    def count(item, ctx):
        ctx["n"] += 1
        return model("same"), ctx.attempt == 1 and both.wait()

    run = only(count, map=True, retries=1, backoff=0).run([1, 2], context={"n": 0})
    assert (run.context["n"], server.count, {answer for answer, _ in run.result}) == (2, 2, {"answer 1", "answer 2"})


def test_a_retry_after_a_bad_answer_asks_again(server, model, search, looked):
    def work():
        search("q")
        answer = model("q")
        assert answer != "answer 1"
        return answer

    assert (only(work, retries=1, backoff=0).run().result, looked) == ("answer 2", ["q", "q"])


@pytest.mark.parametrize("how", ["rerun", "restore", "handled"])
def test_mending_a_failure_reuses_model_calls_and_runs_tools_again(server, model, search, looked, how):
    prompts = ["a", "b", "b", "b", "c"]
    flow = only(lambda: ([model(prompt) for prompt in prompts], search("q"), 1 / (len(looked) - 1))[0])
    if how == "handled":
        flow.add_step("handler", lambda failure: None).set_error_handler("handler")
    run = flow.run()
    prompts[:] = ["c", "b", "edited", "b", "b"]
    again = (flow.restore(run.thread) if how == "restore" else run.rerun("only")).wait()
    assert [int(answer[-1]) for answer in again.result] == [5, 2, 6, 3, 4]
    assert (len(looked), again.usage.calls, again.usage.reused) == (2, 5, 4)


def test_anything_new_asks_again_unless_reuse_is_true(server, model, search, looked):
    flow, timeline = Process("p"), Timeline()

    @flow.step(on=any_of("start", "again"))
    def sample(n, ctx):
        ctx.append("samples", model("same"))
        search("q")
        if n:
            ctx.emit("again", n - 1)

    run = flow.run(1, timeline=timeline)
    start = run.history().id.iloc[0]
    for other in (flow.start(1, timeline=timeline), run.fork(at=start), run.rerun("sample")):
        assert other.wait().usage.reused == 0
    assert server.count == 7
    for other in (flow.start(1, timeline=timeline, reuse=True), run.fork(at=start, reuse=True)):
        assert (other.wait().usage.reused, len(set(other.context["samples"]))) == (2, 2)
    assert (server.count, len(looked)) == (7, 11)


def test_reuse_false_asks_again(server, model):
    run = only(lambda: model("q") / 0).run()
    assert (run.rerun(reuse=False).wait().usage.reused, server.count) == (0, 2)


def test_gather_and_the_sdks_own_retries(server):
    server.say = lambda request, n: 429 if n in (2, 3) else ["answer ", str(n)]
    got = []

    async def work():
        request = asker(server.url, openai.AsyncOpenAI, max_retries=3)
        got.append(sorted(map(said, await asyncio.gather(*(request(text) for text in "aaab")))))
        assert len(got) == 2

    only(work).run().rerun().wait().raise_for_status()
    assert (got[0], len(set(got[0])), server.count) == (got[1], 4, 6)


def test_max_cost_stops_before_the_next_call_and_a_rerun_goes_on(server, model):
    flow = only(lambda: [model(str(n)) for n in range(5)], retries=3)
    run = flow.run(timeline=Timeline(prices={"gpt-4o-mini": (1000, 0)}), max_cost=2)
    assert (run.status, run.error.type, server.count, run.usage.cost) == ("failed", "BudgetSpent", 2, 2)
    assert (len(run.rerun(max_cost=10).wait().result), server.count) == (5, 5)


def in_a_worker(url, marker):
    answer = said(asker(url)("q"))
    assert os.path.exists(marker)
    return answer, procnb.ask("Sure?").wait()


def test_calls_and_questions_in_a_worker_process(server, tmp_path):
    import multiprocessing

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = only(lambda given: in_a_worker(*given), executor=pool).run([server.url, str(tmp_path / "mended")])
        (tmp_path / "mended").touch()
        again = run.rerun().wait()
        again.resume("yes")
        assert (again.wait().result, server.count, run.usage.calls) == (("answer 1", "yes"), 1, 1)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @procnb.tool(once=True)
    def refund(amount, currency="EUR"):
        refunds.append(amount)
        if amount == 13 and refunds.count(13) == 1:
            raise TimeoutError
        return f"receipt {len(refunds)}"

    return refund


def test_a_once_only_tool_runs_once_in_a_thread(refund, refunds):
    flow = Process("p")

    @flow.step(on="start", retries=1, backoff=0)
    def first(ctx):
        receipt = refund(10) if ctx.attempt == 1 else refund(10, currency="EUR")
        assert ctx.attempt == 2
        return receipt

    flow.step(on=first, name="second")(lambda one: [one, refund(10)])
    run = flow.run()
    start = run.history().id.iloc[0]
    others = run.fork(at=start), run.fork(at=start), run.rerun("second", reuse=False), flow.start(thread=run.thread)
    assert [one.wait().result for one in (run, *others)] == [["receipt 1", "receipt 2"]] * 5
    assert (flow.run().result, refunds) == (["receipt 3", "receipt 4"], [10] * 4)


def test_equal_once_only_calls_of_overlapping_items_both_happen(refund, refunds):
    run = only(lambda n: refund(n), map=True).run([10, 10])
    assert (sorted(run.rerun("only").wait().result), refunds) == (["receipt 1", "receipt 2"], [10, 10])


@pytest.mark.parametrize(("happened", "result", "count"), [(True, None, 1), (False, "receipt 2", 2)])
def test_a_once_only_call_whose_end_is_unknown_asks(refund, refunds, happened, result, count):
    run = only(lambda: [refund(13)], retries=1, backoff=0).run()
    assert ("may have happened" in run.pause_reason, run.pauses[0].data["earlier"]["amount"]) == (True, 13)
    run.resume(happened)
    assert (run.wait().result, run.rerun("only").wait().result, len(refunds)) == ([result], [result], count)


def test_a_kill_inside_a_once_only_call_is_not_guessed_at(tmp_path):
    source = """
        @tool(once=True)
        async def refund():
            print("refunding")
            os._exit(0)

        flow = Process("p").add_step("s", lambda: refund()).on_event("start", "s")
        print(flow.run(timeline=Timeline(args[0]), thread="t", restore=True).status)
    """
    assert [output(python(source, tmp_path / "t.duckdb")) for _ in range(2)] == ["refunding\n", "paused\n"]


def test_a_pause_does_not_mix_a_steps_calls_with_its_on_resumes(server, model):
    run = only(lambda: Pause(model("q")), on_resume=lambda answer: model("q")).run()
    run.resume()
    assert run.wait().result == "answer 2"
