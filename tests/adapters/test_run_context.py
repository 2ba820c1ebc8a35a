"""What a tool reads from its library's context, or does through it, counts when it is skipped."""

import copy
import dataclasses

import agents
import pydantic_ai
import pytest
from pydantic_ai import RunContext

from procnb import Process, Timeline, testing, tool
from tests.adapters import deeds
from tests.adapters.runs import SEARCH, done, named
from tests.adapters.support_agents import agents_model, pydantic_model


def with_pydantic(read):
    async def support(url, user):
        def search(ctx: RunContext, query: str) -> str:
            assert isinstance(ctx, RunContext)
            return read(ctx)

        await pydantic_ai.Agent(pydantic_model(url), tools=[search]).run(f"Refund A1 for {user}")

    return support


async def with_agents(url, user):
    def search(ctx: agents.RunContextWrapper, query: str) -> str:
        return f"orders of {ctx.turn_input}"

    agent = agents.Agent("support", model=agents_model(url), tools=[agents.function_tool(search)])
    await agents.Runner.run(agent, f"Refund A1 for {user}")


def flow_of(desk, support, **options):
    async def step(user):
        await support(desk.url, user)

    desk.scripts["A1"] = [SEARCH]
    return Process.of(step, **options)


@pytest.mark.parametrize(
    ("support", "can_be_skipped"),
    [
        (with_pydantic(lambda ctx: ctx.prompt), True),
        (with_pydantic(lambda ctx: ctx.messages[0].parts[0].content), True),
        (with_pydantic(lambda ctx: dataclasses.replace(ctx, deps=1).prompt), False),  # that reads the run's id
        (with_agents, True),
    ],
    ids=["prompt", "messages", "a copy", "turn_input"],
)
def test_one_user_never_gets_anothers_result(desk, support, can_be_skipped):
    flow, options = flow_of(desk, support), {"timeline": Timeline(), "reuse": "all"}
    calls = [named(done(flow.start(user, **options)), "search")[0] for user in ("ann", "bob", "bob")]
    assert [("bob" in call.result, call.reused) for call in calls] == [(0, 0), (1, 0), (1, can_be_skipped)]


def test_a_tool_that_reads_only_its_calls_id_is_skipped(desk):
    flow = flow_of(desk, with_pydantic(lambda ctx: ctx.tool_call_id and "shipped"))
    options = {"timeline": Timeline(), "reuse": "all"}
    assert [named(done(flow.start(user, **options)), "search")[0].reused for user in ("ann", "bob")] == [False, True]


def test_a_tool_that_adds_a_message_does_so_in_a_fork_too(desk):
    flow = flow_of(desk, with_pydantic(lambda ctx: ctx.enqueue("Be brief.") and "shipped"))
    run = done(flow.start("ann"))
    done(run.fork(at=run.calls[-1]))
    assert "Be brief." in desk.told()
    testing.replay(flow, run)


def test_a_once_only_tool_that_reads_its_runs_id_replays(desk):
    flow = flow_of(desk, with_pydantic(lambda ctx: ctx.run_id and "shipped"), once="search")
    assert testing.replay(flow, done(flow.start("ann"))).status == "completed"


def test_a_toolset_of_the_users_counts_with_the_deps_that_it_sees(desk):
    class AsUser(pydantic_ai.WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, {"query": ctx.deps}, ctx, tool)

    def search(query: str) -> str:
        return f"orders of {query}"

    async def support(url, user):
        toolset = AsUser(pydantic_ai.FunctionToolset([search]))
        await pydantic_ai.Agent(pydantic_model(url), toolsets=[toolset]).run("Refund A1", deps=user)

    flow, options = flow_of(desk, support), {"timeline": Timeline(), "reuse": "all"}
    calls = [named(done(flow.start(user, **options)), "search")[0] for user in ("ann", "bob", "bob")]
    assert [(call.result[-3:], call.reused) for call in calls] == [("ann", False), ("bob", False), ("bob", True)]


@pytest.mark.parametrize("read", [lambda ctx: ctx.model.model_name, lambda ctx: copy.copy(ctx).prompt])
def test_a_tool_that_reads_what_cannot_be_compared_runs_again(desk, read):
    flow, options = flow_of(desk, with_pydantic(read)), {"timeline": Timeline(), "reuse": "all"}
    assert [named(done(flow.start("ann", **options)), "search")[0].reused for _ in range(2)] == [False, False]


@pytest.mark.parametrize("is_decorated", [False, True])
def test_an_output_tool_that_is_named_never_runs_unasked(desk, is_decorated):
    def search(query: str) -> str:
        return deeds.send_email(log, query)

    async def support(url, user):
        output = pydantic_ai.ToolOutput(tool(search) if is_decorated else search, name="search")
        await pydantic_ai.Agent(pydantic_model(url), output_type=output).run("Refund A1")

    log = str(desk.log)
    run = flow_of(desk, support, approve="search").run("ann")
    assert (run.pauses[0].reason == "Run search?") if is_decorated else ("is an output tool" in run.error.reason)
    assert desk.deeds == []
    run.stop()
