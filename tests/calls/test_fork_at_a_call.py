"""`run.calls`, and forks at one of them."""

import asyncio
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import openai
import pytest

from procnb import InvalidState, Process, Timeline, ask, testing, tool
from procnb.runtime.calls.ledger import ledger_of
from procnb.runtime.calls.tools.tool_calling import record
from procnb.runtime.calls.tools.tool_use import ToolUse
from procnb.runtime.trace import current
from tests.calls.conftest import asker, said
from tests.calls.flows import only

RAN = []


@pytest.fixture(autouse=True)
def _nothing_has_run():
    RAN.clear()


@tool
def search(query):
    RAN.append(query)
    return f"found {len(RAN)}"


def agent(model, search=search, opening="plan"):
    def work():
        heard = [model(opening)]
        heard.append(search(heard[-1]))
        heard.append(model(heard[-1]))
        heard.append(search(heard[-1]))
        return [*heard, model(heard[-1])]

    return only(work)


def test_calls_lists_the_branch_in_order(model):
    run = agent(model).run()
    first, second, *_ = calls = run.calls
    assert [call.kind for call in calls] == ["model", "tool"] * 2 + ["model"]
    assert (first.name, first.reply, first.request["messages"][0]["content"]) == ("gpt-4o-mini", "answer 1", "plan")
    assert (second.name, second.arguments, second.result, second.step) == (
        "search",
        {"query": "answer 1"},
        "found 1",
        "only",
    )
    assert (first.cost > 0, first.reused, calls == run.thread.calls()) == (True, False, True)
    assert "found 2" in calls._repr_html_() and "answer 3" in repr(calls)


@pytest.mark.parametrize(("at", "requests", "searches"), [(0, 3, 2), (1, 2, 2), (2, 2, 1), (3, 1, 1), (4, 1, 0)])
def test_a_fork_pays_from_its_call_on(server, model, at, requests, searches):
    run = agent(model).run()
    other = run.fork(at=run.calls[at], reuse=at == 4).wait()
    assert (other.result[:at], server.count - 3, len(RAN) - 2) == (run.result[:at], requests, searches)
    assert [call.reused for call in other.calls] == [True] * at + [False] * (5 - at)
    assert run.thread.calls(other.branch) == other.calls


def test_an_edit_lasts_across_forks_and_restarts_whatever_the_tools_source(server, model, tmp_path):
    with Timeline(tmp_path / "t.duckdb") as timeline:
        run = agent(model).run(timeline=timeline, thread="t")
        edited = run.fork("lost", at=run.calls[1], result="lost").wait()
        assert (edited.result[1], len(RAN)) == ("lost", 3)

    def search(query):
        return "rewritten"

    with Timeline(tmp_path / "t.duckdb") as timeline:
        further = agent(model, tool(search)).restore(timeline.thread("t").calls("lost")[4]).wait()
        assert further.result[:4] == edited.result[:4]
        assert [call.edited for call in further.calls] == [None, "result", None, None, None]


def test_an_edit_lasts_through_a_question_a_restore_and_a_rerun():
    flow = only(lambda: [search("a"), search("b"), ask("Go on?").wait() / 1])
    run = flow.run()
    edited = run.fork(at=run.calls[1], result="edited").wait()
    restored = flow.restore(edited.thread.entries(edited.branch)[-1])
    restored.resume(1)
    again = restored.wait().rerun("only").wait()
    again.resume(2)
    assert (restored.result, again.wait().result, RAN) == (
        ["found 1", "edited", 1],
        ["found 1", "edited", 2],
        ["a", "b"],
    )


def test_changed_code_fails_with_the_first_difference_before_it_pays(server, model):
    run = agent(model).run()
    other = agent(model, opening="plan better").restore(run.calls[2]).wait()
    assert "request.messages[0].content was 'plan' and is now 'plan better'" in other.error.reason
    short = only(lambda: model("plan")).restore(run.calls[2]).wait()
    assert ("ends before it makes" in short.error.reason, server.count) == (True, 3)


def test_answers_before_the_call_are_kept_and_later_ones_are_asked_again():
    run = only(lambda: [ask("One?").wait(), search("a"), ask("Two?").wait()]).run()
    run.resume(1)
    run.wait().resume(2)
    other = run.wait().fork(at=run.calls[0]).wait()
    assert other.pause_reason == "Two?"
    other.resume(3)
    assert other.wait().result == [1, "found 2", 3]


def test_a_tool_that_changed_its_closure_runs_again_and_one_that_raised_raises_again():
    def work():
        seen = []
        tool(lambda: seen.append(1))()
        try:
            tool(lambda: RAN.append("failed") or 1 / 0)()
        except ZeroDivisionError:
            seen.append(2)
        return seen, search("a")

    run = only(work).run()
    assert (run.fork(at=run.calls[2], result="x").wait().result, RAN) == (([1, 2], "x"), ["failed", "a"])


def test_a_call_inside_a_tool_in_a_later_turn_of_a_mapped_sub_process(server, model):
    inner = Process("inner")
    research = tool(lambda topic: [model(topic), search(topic), model(topic)])
    inner.step(on="start", name="work")(lambda topic: research(topic))
    flow = (
        Process("chat")
        .add_process("each", inner, map=True, max_concurrency=1, output="work.done")
        .on_external_event("say", "each")
    )
    flow.step(on="each.done", name="keep")(lambda found, ctx: ctx.append("turns", found))
    run = flow.run()
    for turn in (["a"], ["b", "c"]):
        run.send("say", turn)
        run.wait()
    call = run.calls[-2]
    other = run.fork(at=call, result="edited").wait()
    assert (call.parent.arguments, server.count) == ({"topic": "c"}, 7)
    assert other.context["turns"][1] == [run.context["turns"][1][0], ["answer 5", "edited", "answer 7"]]
    assert len(other.calls) == len(run.calls) == 12


def test_calls_that_overlap_the_forks_call_are_made_afresh(server):
    async def work():
        request = asker(server.url, openai.AsyncOpenAI)

        @tool
        async def look(name):
            await asyncio.sleep(0.01)
            RAN.append(name)
            return name

        return said(await request("plan")), await asyncio.gather(look("a"), look("b"))

    run = only(work).run()
    other = run.fork(at=run.calls[2], result="edited").wait()
    assert (other.result, RAN, server.count) == (("answer 1", ["a", "edited"]), ["a", "b", "a"], 1)


def test_a_once_only_tool_after_the_call_does_not_fire_again(model):
    run = only(lambda: (model("plan"), search("a")), once=["search"]).run()
    assert (run.fork(at=run.calls[0]).wait().result, RAN) == (("answer 2", "found 1"), ["a"])


def in_a_worker(url):
    return said(asker(url)("q")), search("a"), said(asker(url)("r"))


def test_a_call_that_was_made_in_a_worker(server):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = only(lambda url: in_a_worker(url), executor=pool).run(server.url)
        assert run.fork(at=run.calls[1], result="x").wait().result == ("answer 1", "x", "answer 3")


def test_bad_edits_are_refused(model):
    run = agent(model).run()
    for edit, words in [
        ({"result": 1}, "Say which"),
        ({"at": run.calls[0], "result": 1}, "model call"),
        ({"at": run.calls[1], "reply": "x"}, "tool call"),
        ({"at": run.calls[0], "context": {"a": 1}}, "change the past"),
    ]:
        with pytest.raises(TypeError, match=words):
            run.fork(**edit)
    settled = agent(model).run(checkpoint="settled")
    with pytest.raises(InvalidState, match="checkpoint='step'"):
        settled.fork(at=settled.calls[1])


def test_runs_that_start_in_one_thread_before_anything_is_written_keep_their_calls_apart():
    flow = only(lambda query: search(query))
    first = flow.run("a")
    runs = [first, *(flow.run(query, thread=first.thread) for query in "bc")]
    assert [run.branch for run in runs] == ["main", "main-2", "main-3"]
    assert [[call.arguments["query"] for call in run.calls] for run in runs] == [["a"], ["b"], ["c"]]


def test_a_later_edit_of_the_context_reaches_a_tool_in_the_past_of_a_fork():
    rate = tool(lambda ctx: ctx["rate"])
    run = only(lambda: [rate(), search("a"), ask("Go on?").wait()]).run(context={"rate": 1})
    other = run.fork(at=run.calls[1], result="x").wait().fork(context={"rate": 5}).wait()
    other.resume(True)
    assert other.wait().result == [5, "x", True]


@pytest.mark.parametrize("options", [{}, {"once": ["roll"]}])
def test_equal_calls_of_one_reply_keep_their_results_in_whichever_order_they_begin(options):
    order = ["a", "b"]

    def roll(id):
        use = ToolUse("roll", {}, facts={"tool_call_id": id})
        return record(ledger_of(current.get()), use, lambda _: RAN.append(id) or len(RAN))

    run = only(lambda: [{id: roll(id) for id in order}, search("x"), ask("Go on?").wait()], **options).run()
    order.reverse()
    for other in (run.fork(), run.fork(at=run.calls[2], result="edited")):
        other.wait().resume(True)
        assert other.wait().result[0] == {"a": 1, "b": 2}
    assert RAN == ["a", "b", "x"]


def test_an_edited_result_comes_in_the_form_that_the_tool_gave():
    @tool
    async def pages():
        yield "one"

    later = tool(lambda: asyncio.sleep(0, "two"))

    async def work():
        return [page async for page in pages()], await later()

    run = only(work).run()
    first = run.fork(at=run.calls[0], result=["a", "b"]).wait()
    assert first.fork(at=first.calls[1], result="c").wait().result == (["a", "b"], "c")


def test_a_step_that_now_passes_the_call_by_pays_for_nothing(server, model, monkeypatch):
    monkeypatch.setattr("procnb.runtime.calls.past.GRACE", 0)
    run = only(lambda: (search("a"), model("q"))).run()
    other = only(lambda: model("q")).restore(run.calls[0]).wait()
    assert (other.error.type, server.count) == ("Diverged", 1)


def test_the_stand_in_takes_what_reply_takes():
    said = ["Looking.", ("search", {"query": "a"}), ("search", {"query": "b"})]
    create = testing.stand_in(lambda request: said).chat.completions.create
    message = create(model="m", messages=[]).choices[0].message
    assert [
        message.content,
        *((one.function.name, json.loads(one.function.arguments)) for one in message.tool_calls),
    ] == said
