"""The OpenAI Agents SDK's handoffs and function tools."""

import asyncio

import agents

from procnb import Process, testing
from tests.adapters.runs import (
    EMAIL,
    SEARCH,
    done,
    flow_of,
    named,
    with_agents,
)
from tests.adapters.support_agents import (
    agents_model,
    tools_of,
)


def test_a_handoff_is_recorded_and_can_be_refused(desk):
    told = []

    def start():
        refunds = agents.Agent("refunds", instructions="You refund.", model=agents_model(desk.url))
        return with_agents(desk.url, [], handoffs=[agents.handoff(refunds, on_handoff=told.append)])

    desk.scripts["A1"] = [[("transfer_to_refunds", {})]]
    flow = flow_of(start, approve="transfer_to_refunds")
    run = flow.start().wait()
    refused = run.fork("refused")
    run.resume(True)
    assert (named(done(run), "transfer_to_refunds")[0].result, len(told)) == ("refunds", 1)
    done(run.fork(at=run.calls[-1]))
    assert "You refund." in desk.told()
    testing.replay(flow, run)

    told.clear()
    refused.resume("Stay with it.")
    done(refused)
    assert "Stay with it." in desk.told() and "You refund." not in desk.told() and not told


def test_a_function_tool_of_the_users_own_and_one_that_times_out(desk):
    async def invoke(context, arguments):
        return f"{context.tool_name} got {arguments}"

    async def send_email(to: str) -> str:
        await asyncio.Event().wait()

    own = agents.FunctionTool("search", "", {"type": "object", "properties": {"query": {"type": "string"}}}, invoke)
    slow = agents.function_tool(send_email, timeout=0.01, timeout_error_function=lambda *_: "Too slow.")
    desk.scripts["A1"] = [SEARCH, EMAIL, EMAIL]
    run = flow_of(lambda: with_agents(desk.url, [own, slow]), once="send_email").start().wait()
    assert named(run, "search")[0].result == 'search got {"query": "A1"}' and own.on_invoke_tool is invoke
    assert "Too slow." in desk.told() and "may have happened" in run.pauses[0].reason


def test_a_once_only_agent_that_stopped_for_the_sdks_approval_is_never_skipped_as_if_it_had_ended(desk):
    async def support():
        model, search = agents_model(desk.url), agents.function_tool(tools_of(str(desk.log))[0], needs_approval=True)
        inner = agents.Agent("clerk", model=model, tools=[search]).as_tool("clerk", "Asks the clerk.")
        outer = agents.Agent("desk", model=model, tools=[inner])
        state = (paused := await agents.Runner.run(outer, "Refund A1")).to_state()
        state.approve(paused.interruptions[0])
        await agents.Runner.run(outer, state)

    desk.scripts |= {"A1": [[("clerk", {"input": "Refund B2"})]], "B2": [SEARCH]}
    run = done(Process.of(support, once="clerk").start())
    assert "Name that inner tool in once=" in run.rerun("support").wait().error.reason
