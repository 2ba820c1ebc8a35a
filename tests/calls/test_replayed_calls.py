"""The calls of a replay: their order, what they change, and how they fail."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import openai
import pytest

import procnb
from procnb import Pause
from procnb.testing import cues, replay
from tests.calls import server as counting
from tests.calls.conftest import asker, said
from tests.calls.replays import check, ended, little_grace  # noqa: F401
from tests.calls.test_clients import only
from tests.providers import replies
from tests.providers.clients import HI, SONNET, bedrock_at
from tests.providers.conftest import provider, sse  # noqa: F401
from tests.stores.servers import eventually

# Calls, and their order


@procnb.tool(once=True)
def refund(amount=10):
    return "paid"


def test_a_once_only_tools_default_is_one_of_its_arguments():
    def flow_of(default):
        @procnb.tool(once=True)
        def refund(order, amount=default):
            return "paid"

        return only(lambda: refund("A1"))

    replay(flow_of(10), run := flow_of(10).run())
    with pytest.raises(AssertionError, match=r"(?s)call of refund differs.*arguments\.amount.*-10\n.*\+1000"):
        replay(flow_of(1000), run)


def doing(*names, model=None):
    deeds = {
        "refund": refund,
        "check": check,
        "ask": lambda: procnb.ask("Approve?").wait(),
        "think": lambda: model("q"),
    }
    return only(lambda: sorted(str(deeds[name]()) for name in names) and None)


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        ("ask refund", "refund ask", r"refund now comes before 'Approve\?' is answered"),
        ("ask check", "check ask", r"check now comes before 'Approve\?' is answered"),
        ("refund ask", "ask refund", r"refund now comes after 'Approve\?' is answered"),
        ("check refund", "refund check", "check no longer comes before the call of refund"),
        ("think refund", "refund think", "model call to gpt-4o-mini no longer comes before"),
        ("refund check", "refund", "did not call check"),
        ("check think", "check", "did not make a model call"),
        ("check", "check check", "a call of check was not recorded"),
        ("check check", "check", "did not call check"),
    ],
)
def test_each_call_comes_in_its_order(model, then, now, message):
    run = ended(flow := doing(*then.split(), model=model), *[True] * ("ask" in then))
    replay(flow, run)
    with pytest.raises(AssertionError, match=message):
        replay(doing(*now.split(), model=model), run)


def test_a_refund_that_no_longer_waits_for_its_approval_fails():
    async def careful():
        return await procnb.ask("Approve?"), refund()

    async def hasty():
        asking = asyncio.ensure_future(procnb.ask("Approve?"))
        await asyncio.sleep(0)
        paid = refund()
        return await asking, paid

    with pytest.raises(AssertionError, match="refund now comes before"):
        replay(only(hasty), ended(only(careful), True))
    replay(only(hasty), ended(only(hasty), True))


def test_a_refund_that_moves_to_before_a_pause_fails():
    def flow_of(is_early):
        def ask():
            return Pause("Approve?", data=bool(is_early and refund() and None))

        return only(ask, on_resume=lambda answer: "paid" if is_early else refund())

    with pytest.raises(AssertionError, match="a call of refund was not recorded"):
        replay(flow_of(True), ended(flow_of(False), True))


@procnb.tool
async def fetch(seconds):
    await asyncio.sleep(seconds)
    return seconds


def test_calls_that_overlapped_come_in_either_order():
    async def together(*delays):
        return sorted(await asyncio.gather(*map(fetch, delays)))

    async def in_turn(*delays):
        return sorted([await fetch(seconds) for seconds in delays])

    run = only(lambda: together(0.02, 0.01)).run()
    for how in (together, in_turn):
        for delays in ((0.02, 0.01), (0.01, 0.02)):
            replay(only(lambda: how(*delays)), run)  # noqa: B023


def test_calls_that_overlapped_end_in_their_recorded_order():
    async def race():
        return [await one for one in asyncio.as_completed(map(fetch, (0.09, 0.01, 0.05)))]

    assert replay(only(race), only(race).run()).result == [0.01, 0.05, 0.09]


def test_threads_that_did_not_overlap_by_chance_keep_their_order(monkeypatch):
    monkeypatch.setattr(cues, "GRACE", 5)

    def flow_of(*delays):
        def work():
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda tool, delay: time.sleep(delay) or tool(), (check, refund), delays))

        return only(work)

    assert replay(flow_of(0.05, 0), flow_of(0, 0.05).run()).result == ["fine", "paid"]


def test_questions_beside_calls():
    async def work():
        async def later():
            await fetch(0.01)
            return await procnb.ask("Second?"), await fetch(0.02)

        return await asyncio.gather(procnb.ask("First?"), later())

    run = only(work).run()
    eventually(lambda: len(run.pauses) == 2, "both questions")
    assert len(replay(only(work), run).pauses) == 2
    for pause in reversed(run.pauses):
        run.resume(pause.reason, pause=pause)
    assert replay(only(work), run.wait()).result == ["First?", ("Second?", 0.02)]


def test_a_header_that_changes_the_answer_is_part_of_the_request(server):
    def flow_of(beta):
        return only(lambda: said(asker(server.url)("q", extra_headers={"openai-beta": beta})))

    with pytest.raises(AssertionError, match="in a header"):
        replay(flow_of("b"), flow_of("a").run())


# Tools that change what they hold


class Cart:
    def __init__(self, url=None):
        self.items, self.url = [], url

    @procnb.tool
    def add(self, item, ctx):
        self.items.append(item)
        ctx.append("added", item)
        if self.url:
            httpx.post(f"{self.url}/stock", json={})
        ctx.append("added", "done")
        return time.time()

    @procnb.tool
    async def add_later(self, item):
        self.items.append(await procnb.ask("Which size?") + item + await fetch(0) * "")
        return time.time()

    @procnb.tool(once=True)
    def pay(self):
        self.items.clear()


def test_a_tool_that_changed_its_self_does_so_again_and_gives_its_recorded_result(tmp_path):
    def flow_of(summary):
        async def shop():
            cart = Cart()
            return cart.add("tea"), await cart.add_later("pot"), summary(cart.items)

        return only(shop)

    run = ended(flow_of(len), "big ")
    for source in (run, run.thread.export_jsonl(tmp_path / "run.jsonl")):
        assert replay(flow_of(len), source).result == run.result
    with pytest.raises(AssertionError, match="returns another value"):  # the same, for an empty cart
        replay(flow_of(lambda items: len(items) + 2), run)


def test_a_tool_that_changed_its_closure_or_an_argument_does_so_again():
    def work():
        seen, given = [], []
        procnb.tool(lambda word: seen.append(word))("a")
        procnb.tool(lambda words: words.append("b"))(given)
        return seen, given

    assert replay(only(work), only(work).run()).result == (["a"], ["b"])


def test_such_a_tool_sends_nothing(server):
    flow = only(lambda: Cart(server.url).add("tea"))
    run = flow.run()
    again = replay(flow, run)
    assert (again.result, again.context["added"], server.count) == (run.result, ["tea", "done"], 1)


def test_a_once_only_tool_never_runs_and_is_named_if_that_matters():
    def work():
        (cart := Cart()).add("tea")
        cart.pay()
        return cart.items

    with pytest.raises(AssertionError, match=r"pay changed self\.items in the recording, but a once-only tool never"):
        replay(only(work), only(work).run())


# Failures that the step handled


def handling(work):
    async def step():
        got = []
        try:
            await work(got)
        except Exception as error:
            got += [type(error).__name__, str(error)]
        return got, check()

    return only(step)


@pytest.fixture
def stall():
    yield (released := threading.Event()).wait
    released.set()


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_clients_timeout_is_raised_again(server, stall, client, retries, tmp_path):
    server.say = lambda request, n: stall()
    request = asker(server.url, client, timeout=0.05, max_retries=retries)
    flow = handling(lambda got: asyncio.to_thread(request, "q") if client is openai.OpenAI else request("q"))
    path = flow.run().thread.export_jsonl(tmp_path / "run.jsonl")
    again = replay(flow, path)
    assert (again.result[0], again.usage.cost) == (["APITimeoutError", "Request timed out."], 0)


@pytest.mark.parametrize("slow", ["model", "stream", "tool"])
def test_a_steps_own_timeout_strikes_again(server, stall, slow):
    request = asker(server.url, openai.AsyncOpenAI)

    async def work(got, seconds=0.3):
        await request("warm up")
        async with asyncio.timeout(seconds):
            async for chunk in await (fetch(60) if slow == "tool" else request("q", stream=True)):
                got.append(chunk.choices[0].delta.content)

    server.say = lambda request, n: stall() if (slow, n) == ("model", 2) else ["answer ", "more"]
    server.between = lambda at: at == 1 and stall()
    run, count = handling(work).run(), server.count
    assert replay(handling(work), run).result[0] == ["answer "] * (slow == "stream") + ["TimeoutError", ""]
    assert server.count == count
    with pytest.raises(AssertionError, match=r"gave up its .* and now waits"):
        replay(handling(lambda got: work(got, None)), run)


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
@pytest.mark.parametrize("ending", ["error event", "stalls", "closes", "left"])
@pytest.mark.parametrize("sent", [1, 2])
def test_a_stream_ends_as_it_did(server, stall, monkeypatch, client, ending, sent):
    def broken(request, words, calls):
        return [*counting.chat(request, words, calls)[:sent], *counting.sse([{"error": {"message": "Overloaded"}}])]

    if ending == "error event":
        monkeypatch.setitem(counting.FORMATS, "completions", broken)
    else:
        server.between = lambda at: at == sent and (ending == "closes" or stall())
    request = asker(server.url, client, timeout=0.25)

    async def work(got):
        stream = request("q", stream=True)
        stream = stream if client is openai.OpenAI else await stream
        while not (ending == "left" and len(got) == sent):
            if (chunk := next(stream, None) if client is openai.OpenAI else await anext(stream, None)) is None:
                break
            got.append(chunk.choices[0].delta.content)

    run = handling(work).run()
    assert len(run.result[0]) == sent + 2 * (ending in ("error event", "stalls"))
    assert (replay(handling(work), run).result, server.count) == (run.result, 1)


@pytest.mark.parametrize("library", ["aiohttp", "boto3"])
def test_a_stream_that_lost_its_connection_does_so_again(provider, library):  # noqa: F811
    def hang_up():
        time.sleep(0.1)
        raise ConnectionAbortedError

    async def with_aiohttp(got):
        body = {"model": "m", "messages": HI, "stream": True}
        async with aiohttp.ClientSession(provider.url) as session:
            async for line in (await session.post("/v1/chat/completions", json=body)).content:
                got += [len(line) > 1]

    async def with_boto3(got):
        messages = [{"role": "user", "content": [{"text": "hi"}]}]
        for event in bedrock_at(provider.url).converse_stream(modelId=SONNET, messages=messages)["stream"]:
            got.append(event)

    says = sse(replies.chunk(content="Hel")) if library == "aiohttp" else replies.frames(*replies.CONVERSE_EVENTS[:2])
    provider.says = says._replace(pieces=[*says.pieces, hang_up])
    run = (flow := handling(with_aiohttp if library == "aiohttp" else with_boto3)).run()
    assert run.result[0][2] == {"aiohttp": "ClientPayloadError", "boto3": "ProtocolError"}[library]
    assert (replay(flow, run).result, len(provider.got)) == (run.result, 1)


def test_an_http_error_is_seen_by_whoever_saw_it(server):
    server.say = lambda request, n: 500 if n in (1, 3) else ["fine"]
    patient, hasty = asker(server.url, max_retries=1), asker(server.url)

    def work():
        first = said(patient("a"))
        try:
            return hasty("b")
        except openai.InternalServerError:
            return first, "again", said(hasty("b"))

    assert (replay(only(work), only(work).run()).result, server.count) == (("fine", "again", "fine"), 4)


def test_an_attempt_that_timed_out_is_not_waited_for_to_its_end():
    async def work(ctx):
        await asyncio.sleep(3600 * (ctx.attempt == 1))
        return check()

    flow = only(work, timeout=0.05, retries=1, backoff=0)
    assert replay(flow, flow.run()).result == "fine"


def test_the_calls_of_a_run_that_a_step_starts_are_replayed(server, model):
    def flow_of(text):
        return only(lambda: only(lambda: [model(text), check()]).run().result)

    run = flow_of("a").run()
    assert replay(flow_of("a"), run).result == ["answer 1", "fine"]
    with pytest.raises(AssertionError, match="differs from the recorded one"):
        replay(flow_of("b"), run)
    assert server.count == 1


def test_a_once_only_tool_of_another_object_fails():
    class Account:
        def __init__(self, who):
            self.who = who

        @procnb.tool(once=True)
        def refund(self):
            return self.who

    run = only(lambda: Account("ada").refund()).run()
    assert replay(only(lambda: Account("bob").refund()), run, ignore="self.who").result == "ada"
    with pytest.raises(AssertionError, match=r"another self\.who"):
        replay(only(lambda: Account("bob").refund()), run)


def test_a_once_only_tool_with_another_closure_fails():
    def paying(amount):
        return only(lambda: procnb.tool(once=True)(lambda: amount and "paid")())

    run = paying(10).run()
    assert replay(paying(10), run).result == replay(paying(1000), run, ignore="holds.amount").result == "paid"
    with pytest.raises(AssertionError, match=r"another holds\.amount"):
        replay(paying(1000), run)


def test_a_generator_is_replayed_as_far_as_it_was_read():
    @procnb.tool
    def pages():
        yield from range(5)

    run = only(lambda: next(pages())).run()
    assert replay(only(lambda: next(pages())), run).result == 0
    with pytest.raises(AssertionError, match="reads more"):
        replay(only(lambda: list(pages())[0]), run)  # noqa: RUF015
