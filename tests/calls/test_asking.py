"""`procnb.ask`, from any depth."""

import asyncio

import pytest

import procnb
from procnb import InvalidState, Terminate, Timeline
from tests.calls.flows import only
from tests.kernel.notebook import Notebook
from tests.runtime.steps import add
from tests.virtual_time import elapsed, virtual

TOOL = """
    import json, openai
    refunds = []

    @procnb.tool
    async def refund(amount: int) -> str:
        if await procnb.ask("Refund?", amount, bool):
            refunds.append(amount)
            return "refunded"
        return "declined"

    flow = Process("shop")
"""
BY_HAND = """
    @flow.step(on="start")
    async def agent(text):
        client, messages = openai.AsyncOpenAI(base_url=URL, api_key="k"), [{"role": "user", "content": text}]
        while True:
            reply = (await client.chat.completions.create(model="m", messages=messages)).choices[0].message
            messages.append(reply)
            if not reply.tool_calls:
                return reply.content
            for call in reply.tool_calls:
                result = await refund(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
"""
PYDANTIC_AI = """
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    helper = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL, api_key="k")))

    @helper.tool(name="refund")
    @procnb.tool
    async def with_context(ctx: RunContext[None], amount: int) -> str:
        assert isinstance(ctx, RunContext)
        return await refund(amount)

    @flow.step(on="start")
    async def agent(text):
        return (await helper.run(text)).output
"""
START = "run = await flow.start('refund me', timeline=Timeline('t.duckdb'), thread='t', restore=True)"
ANSWER = """
    yes, no = run.fork("yes"), run.fork("no")
    yes.resume(True), no.resume(False)
    print(run.pauses[0].data, (await yes).result, (await no).result, refunds, yes.usage.reused)
"""


@pytest.mark.parametrize("agent", [BY_HAND, PYDANTIC_AI], ids=["by hand", "pydantic-ai"])
def test_an_approval_inside_a_tool_across_a_restart_and_in_two_forks(server, tmp_path, agent):
    def say(request, _):
        last = request["messages"][-1]
        return [last["content"]] if last["role"] == "tool" else ([], [("refund", {"amount": 10})])

    server.say = say
    with Notebook(tmp_path) as nb:
        for restart in (True, False):
            for cell in (f"URL = {server.url!r}", TOOL, agent, START):
                nb.run(cell)
            assert (nb.run("print(run.pause_reason)"), server.count) == ("Refund?\n", 1)
            if restart:
                nb.restart()
        assert (nb.run(ANSWER), server.count) == ("10 refunded declined [10] 1\n", 3)


@pytest.mark.parametrize("kind", ["async", "plain", "inline"])
def test_it_returns_the_answer_in_place(kind):
    starts = []

    async def awaiting():
        starts.append(1)
        return [await procnb.ask("Same?", expects=int) for _ in range(2)]

    def plain():
        starts.append(1)
        return [procnb.ask("Same?", expects=int).wait() for _ in range(2)]

    run = only(awaiting if kind == "async" else plain, inline=kind == "inline").run()
    with pytest.raises(ValueError, match="still open"):
        run.resume("one")
    run.resume(1)
    assert "waits for an answer to 'Same?'" in run.wait().explain()
    run.resume(2)
    assert (run.wait().result, len(starts)) == ([1, 2], 3 if kind == "inline" else 1)


@virtual
async def test_the_wait_counts_against_no_timeout_and_has_its_own():
    async def work():
        answers = await procnb.ask("First?"), await procnb.ask("Second?", timeout=7, default="none")
        await asyncio.sleep(1)
        return answers

    run = await only(work, timeout=2).start(timeout=3)
    await asyncio.sleep(10)
    run.resume("one")
    assert ((await run.finished()).result, elapsed()) == (("one", "none"), 18)


@virtual
async def test_several_at_once_each_get_their_own_answer_also_in_a_fork():
    async def work():
        return await asyncio.gather(*(procnb.ask("Which?", n) for n in range(3)))

    run = await only(work).start()
    run.resume("last", pause=run.pauses[2])
    for each in (run.fork(), run):
        for pause in each.pauses[::-1]:
            each.resume(pause.data * 10, pause=pause)
        assert (await each).result == [0, 10, "last"]


@virtual
async def test_an_approval_of_10_never_approves_100():
    amount = [10]

    async def work():
        return amount[0], await procnb.ask("Pay?", amount[0])

    fork = (await only(work).start()).fork()
    amount[0] = 100
    fork.resume(True)
    assert [pause.data for pause in (await fork).pauses] == [100]


@virtual
async def test_a_reused_tool_does_not_pass_its_approval_to_the_next_call():
    @procnb.tool
    async def pay():
        return await procnb.ask("Pay?")

    async def work():
        return await pay(), await pay()

    run = await only(work).start()
    run.resume("first")
    fork = (await run).fork()
    fork.resume("second")
    assert (await fork).result == ("first", "second")
    assert (await fork.rerun("only")).status == "paused"  # a step that succeeded is asked again


@virtual
async def test_a_question_ends_with_its_asker():
    async def impatient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(procnb.ask("Well?"), 1)
        return "went on"

    assert (await only(impatient).start().finished()).result == "went on"
    flow = only(lambda: procnb.ask("Well?"), inline=True)
    add(flow, "end", "start", lambda: asyncio.sleep(1, Terminate("over")))
    assert ((await flow.start().finished()).result, elapsed()) == ("over", 2)
    with pytest.raises(InvalidState, match="inside a step"):
        procnb.ask("Anyone?")


def test_a_stopped_run_or_an_ended_loop_keeps_the_question():
    async def work():
        return await procnb.ask("Well?")

    async def start():
        return await only(work).start()

    run = asyncio.run(start())
    assert run.wait().pause_reason == "Well?"
    run.stop()
    restored = only(work).restore(run.wait().thread).wait()
    restored.resume("fine")
    assert restored.wait().result == "fine"


def test_more_plain_items_than_threads_may_all_ask():
    run = only(lambda n: procnb.ask("?", n).wait(), map=True).start(list(range(300))).wait(60)
    for pause in run.pauses:
        run.resume(-pause.data, pause=pause)
    assert run.wait(60).result == [-n for n in range(300)]


def test_an_answer_is_on_disk_before_the_step_goes_on(tmp_path):
    timeline = Timeline(tmp_path / "t.duckdb")
    run = only(lambda: [procnb.ask("?", timeout=0.01, default=1).wait(), timeline._queue.waiting]).start(
        timeline=timeline
    )
    assert run.wait(until="finished").result == [1, 0]


@pytest.mark.parametrize("how", ["ask", "Pause"])
def test_a_rerun_leaves_one_question_for_an_item_that_put_it_in_a_retry(how):
    flow, broken = procnb.Process("f"), [True]

    @flow.step(on="start", map=True, retries=1, backoff=0)
    async def each(item, ctx):
        if item == "fails":
            return 1 / (await procnb.ask("Go on?") and not broken)
        if ctx.attempt == 1 and broken:
            raise ConnectionError
        if how == "ask":
            return await procnb.ask("Pay?")
        return procnb.Pause("Pay?", blocking=False)

    run = flow.run(["asks", "fails"])
    run.resume(True, pause=next(one for one in run.pauses if one.reason == "Go on?"))
    while run.wait().status == "paused" and (again := [one for one in run.pauses if one.reason == "Go on?"]):
        run.resume(True, pause=again[0])
    assert run.status == "failed"
    broken.clear()
    mended = run.rerun().wait()
    assert [one.reason for one in mended.pauses if one.item == 0] == ["Pay?"]
    while mended.wait().pauses:
        mended.resume("yes", pause=mended.pauses[0])
    assert mended.result == ["yes", 1]
