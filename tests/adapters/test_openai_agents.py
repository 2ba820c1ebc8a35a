"""The OpenAI Agents SDK's handoffs and function tools."""

import asyncio

import agents

from procnb import testing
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
