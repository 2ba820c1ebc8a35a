"""When two calls of a tool are one call, and what becomes of calls that are cut off."""

import asyncio
import json
import threading

import openai
import pytest

from procnb import Placeholder, Process, Timeline, ask, testing, tool
from tests.calls.conftest import asker, said
from tests.calls.flows import only
from tests.calls.test_clients import chunk_text
from tests.timeline.flows import output, python


class Customer:
    def __init__(self, name, paid):
        self.name, self.paid, self.refunds = name, paid, 0

    @tool(once=True)
    def refund(self, amount):
        self.refunds += 1
        self.paid.append(self.name)
        return self.name


def by_method(name, ctx, paid):
    return Customer(name, paid).refund(30)


def by_closure(name, ctx, paid):
    return tool(lambda amount: paid.append(name) or name, once=True)(30)


def by_context(name, ctx, paid):
    ctx["to"] = name
    return tool(lambda amount, ctx: paid.append(ctx["to"]) or ctx["to"], once=True)(30)


@pytest.mark.parametrize("refund", [by_method, by_closure, by_context])
@pytest.mark.parametrize(("is_the_same", "wanted"), [(True, ["ada"]), (False, ["ada", "bob"])])
def test_a_once_only_call_for_somebody_else_is_not_guessed_at(refund, is_the_same, wanted):
    paid = []
    ada = only(lambda name, ctx: refund(name, ctx, paid)).run("ada")
    bob = ada.rerun("only", inputs={"name": "bob"}).wait()
    assert "may be other work" in bob.pause_reason
    bob.resume(is_the_same)
    again = bob.wait().rerun("only").wait(), ada.rerun("only").wait()
    assert (bob.result, [run.result for run in again], paid) == (wanted[-1], [wanted[-1], "ada"], wanted)


def test_a_counter_that_the_tool_keeps_and_30_as_a_float_change_nothing():
    customer = Customer("ada", [])
    run = only(lambda amount: customer.refund(amount)).run(30)
    assert (run.rerun("only", inputs={"amount": 30.0}).wait().result, customer.paid) == ("ada", ["ada"])


def test_a_retry_never_gets_the_result_of_another_object():
    class Index:
        def __init__(self, name):
            self.name = name

        @tool
        def search(self, query):
            return self.name

    @tool
    def flaky():
        raise ConnectionError

    def work(ctx):
        found = {name: Index(name).search("q") for name in sorted(["docs", "web"], reverse=ctx.attempt > 1)}
        return found if ctx.attempt > 1 else flaky()

    assert only(work, retries=1, backoff=0).run().result == {"docs": "docs", "web": "web"}


def test_a_tool_whose_reads_are_stale_runs_again():
    @tool
    def count(ctx):
        ctx["n"] += 1

    async def work(item):
        count()
        await asyncio.sleep(0)

    assert only(work, map=True, retries=3, backoff=0).run([1, 2, 3], context={"n": 0}).context["n"] == 3


@pytest.mark.parametrize(("error", "status"), [(ValueError, "paused"), (ConnectionRefusedError, "failed")])
def test_a_firing_that_raised_is_in_doubt_unless_its_error_is_listed(error, status):
    @tool(once=True, retry_on=[ConnectionRefusedError])
    def refund():
        raise error

    assert only(lambda: refund(), retries=1, backoff=0).run().status == status


def test_a_once_only_result_that_was_not_stored_does_not_block_the_run(tmp_path):
    source = """
        import threading

        @tool(once=True)
        def send():
            return threading.Lock()

        flow = Process("p").add_step("s", lambda: type(send()).__name__).on_event("start", "s")
        print(flow.run(timeline=Timeline(args[0]), thread="t").result)
    """
    assert [output(python(source, tmp_path / "t.duckdb")) for _ in range(2)] == ["lock\n", f"{Placeholder.__name__}\n"]


def test_new_inputs_void_an_approval():
    run = only(lambda amount: ask("Refund?", expects=bool).wait() and 100 / amount).run(0)
    run.resume(True)
    assert run.wait().rerun().wait().status == "failed"
    assert run.rerun(inputs={"amount": 100}).wait().pause_reason == "Refund?"


@pytest.mark.parametrize("how", ["plain", "async", "streamed"])
def test_the_calls_of_other_items_end_when_one_item_fails(server, how):
    arrived, failed, went_on = threading.Barrier(3), threading.Event(), []
    request = asker(server.url, openai.OpenAI if how == "plain" else openai.AsyncOpenAI)

    def say(body, number):
        arrived.wait(60)
        assert body["messages"][0]["content"] == "bad" or failed.wait(60)
        return ["a", "b"]

    def check(item, reply):
        assert item != "bad" or failed.is_set()
        went_on.append(item)
        return reply

    async def awaiting(item):
        if how == "async":
            return check(item, said(await request(item)))
        return check(item, "".join([chunk_text(chunk) async for chunk in await request(item, stream=True)]))

    server.say = say
    run = only(awaiting if how != "plain" else lambda item: check(item, said(request(item))), map=True).start(
        ["one", "two", "bad"]
    )
    while run.status != "failed":
        failed.wait(0.01)
    failed.set()
    assert (run.wait().usage.calls, went_on if how != "plain" else []) == (3, [])
    assert (run.rerun().wait().result, len(server.requests)) == (["ab"] * 3, 3)


def test_a_key_that_is_streamed_in_pieces_is_in_no_export(server, tmp_path):
    key, request = "sk-proj-Abc123Def456Ghi789Jkl012", asker(server.url)
    server.say = lambda *_: ["It is ", *(key[at : at + 4] for at in range(0, len(key), 4)), ". " * 400]
    thread = only(lambda: len(list(request("Say it", stream=True)))).run().thread
    assert key not in thread.export_html(tmp_path / "t.html").read_text()
    copy = Timeline().import_jsonl(thread.export_jsonl(tmp_path / "t.jsonl"))
    events = json.loads(copy.timeline.sql("SELECT response FROM model_calls").iat[0, 0])
    text = "".join(event["choices"][0]["delta"].get("content", "") for event in events[:-1])
    assert (text[:13], "Abc1" in (tmp_path / "t.jsonl").read_text()) == ("It is [masked", False)


def test_a_replay_misses_no_once_only_call_and_no_reply():
    def chat(word, refunds=True):
        flow = Process("chat")
        flow.step(external="say", name="reply")(lambda name: (refunds and Customer(name, []).refund(1), word + name)[1])
        return flow

    run = chat("Hello ").run()
    run.send("say", "ada")
    testing.replay(chat("Hello "), run.wait())
    with pytest.raises(AssertionError, match="'reply' returns another value"):
        testing.replay(chat("Bye "), run)
    with pytest.raises(AssertionError, match="did not call refund"):
        testing.replay(chat("Hello ", refunds=False), run)
