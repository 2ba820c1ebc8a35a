"""A reply that is also streamed or returned shows once, and a text that only looks like one is never lost."""

import asyncio
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import openai
import pytest

from procnb import Process, ask, tool
from tests.calls.conftest import asker, said
from tests.views.test_what_happened import spoken, talk


@pytest.fixture
def parrot(server):
    """A model that says what it is told, in the pieces between the bars."""
    server.say = lambda request, _: request["messages"][0]["content"].split("|")
    return server.url


def run_of(step, **options):
    flow = Process("f")
    flow.step(on="start", name="step", **options)(step)
    return flow.run()


def texts(run):
    return [text for _, text in spoken(run)]


def pieces(request, text):
    return (piece for chunk in request(text, stream=True) if (piece := chunk.choices[0].delta.content))


def framing(url):
    def step(ctx):
        ctx.stream("Thinking. ")
        for piece in pieces(asker(url), "Hello| there"):
            ctx.stream(piece)
        ctx.stream(" Bye.")

    return step


def test_a_step_that_frames_the_reply_that_it_passes_on(parrot):
    assert texts(run_of(framing(parrot))) == ["Thinking.", "Hello there", "Bye."]


def test_the_same_in_another_process(parrot):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert texts(run_of(framing(parrot), executor=pool)) == ["Thinking.", "Hello there", "Bye."]


@pytest.mark.parametrize("passes_on", [False, True])
def test_two_streams_at_once_and_a_word_after_them(parrot, passes_on):
    request = asker(parrot, openai.AsyncOpenAI)

    async def step(ctx):
        in_turn = asyncio.Barrier(2)

        async def read(text):
            async for chunk in await request(text, stream=True):
                await in_turn.wait()
                if passes_on:
                    ctx.stream(chunk.choices[0].delta.content or "")

        await asyncio.gather(read("so| so| good"), read("so| very| so"))
        ctx.stream("Done.")

    shown = texts(run_of(step))
    assert (sorted(shown[:2]), shown[2:]) == (["so so good", "so very so"], ["Done."])


def test_streams_under_way_show_apart(server, parrot):
    request, read, go = asker(parrot, openai.AsyncOpenAI), threading.Semaphore(0), threading.Event()
    server.between = lambda at: at == 2 and not go.wait(60)

    async def one(text):
        async for chunk in await request(text, stream=True):
            if chunk.choices[0].delta.content in ("b", "y"):
                read.release()

    async def step():
        await asyncio.gather(one("a|b|c"), one("x|y|z"))

    flow = Process("f").add_step("step", step).on_event("start", "step")
    run = flow.start()
    assert all(read.acquire(timeout=60) for _ in range(2))
    assert {"ab", "xy"} <= set(talk(run).split())
    go.set()
    assert sorted(talk(run.wait()).split().count(text) for text in ("abc", "xyz", "ab")) == [0, 1, 1]


@pytest.mark.parametrize(("reply", "own"), [("n|o", "on"), ("No| problem", "No"), ("1| apple", "1 APPLE")])
def test_a_text_that_is_like_a_reply_is_kept_whole(parrot, reply, own):
    def step(ctx):
        list(pieces(asker(parrot), reply))
        for piece in own.partition(" "):
            ctx.stream(piece)

    assert texts(run_of(step)) == [reply.replace("|", ""), own]


def test_a_retry_whose_reply_begins_as_the_first_did(parrot):
    def step(ctx):
        list(pieces(asker(parrot), "Hello" if ctx.attempt == 1 else "Hello| there"))
        assert ctx.attempt > 1

    assert texts(run_of(step, retries=1, backoff=0)) == ["Hello", "Hello there"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_accounts_for_one_copy(parrot, streams):
    request = asker(parrot)

    def step(ctx):
        for _ in range(2):
            ctx.stream("".join(pieces(request, "yes")) if streams else said(request("yes")))
        tool(lambda: None)()
        ctx.stream("yes")

    assert texts(run_of(step)) == ["yes"] * 3


def test_a_skipped_tool_that_passed_a_reply_on(parrot):
    def step(ctx):
        @tool
        def consult(ctx):
            for piece in pieces(asker(parrot), "Hello| there"):
                ctx.stream(piece)

        consult(ctx)
        ask("Go on?").wait()

    run = run_of(step)
    (fork := run.fork()).wait().resume("yes")
    assert "ran once, then skipped" in talk(fork.wait())
    assert texts(fork).count("Hello there") == 1
    run.stop()


@pytest.mark.parametrize(("result", "ending"), [("yes", "step returned yes"), ("no", "step returned its last reply")])
def test_a_vote_shows_what_won(parrot, result, ending):
    run = run_of(lambda: [said(asker(parrot)(vote)) for vote in ("yes", "yes", "no")] and result)
    assert texts(run)[:3] == ["yes", "yes", "no"]
    assert talk(run).endswith(ending)


def test_a_result_that_was_streamed_points_to_that():
    assert talk(run_of(lambda ctx: ctx.stream("pong") or "pong")).endswith("step pong step returned what it streamed")


@pytest.mark.parametrize("again", [False, True], ids=["straight", "in a fork"])
def test_what_a_step_streams_keeps_its_place_when_the_step_runs_again(parrot, again):
    @tool
    def consult(ctx):
        for piece in pieces(asker(parrot), "Hello| there"):
            ctx.stream(piece)
        ctx.stream("Consulted.")

    def step(ctx):
        ctx.stream("First.")
        said(asker(parrot)("A reply."))
        consult(ctx)
        ask("Go on?").wait()
        ctx.stream("Last.")

    first = run_of(step)
    (run := first.fork().wait() if again else first).resume("yes")
    assert texts(run.wait()) == ["First.", "A reply.", "Hello there", "Consulted.", "Go on?", "yes", "Last."]
    first.stop()
