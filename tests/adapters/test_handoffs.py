"""Only the calls of the agent that took over are nested under a handoff."""

import asyncio

import agents
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from procnb import Process
from procnb.inspect.call_tree import flat
from procnb.inspect.conversation import woven
from tests.adapters.runs import SEARCH, done
from tests.adapters.support_agents import agents_model, langchain_model, tools_of
from tests.views.test_call_editing import Clicker
from tests.views.test_library_agents import names

MODEL = "gpt-4o-mini"
TRANSFER = [("transfer_to_refunds", {})]


def openai_agents(desk, stream):
    def agent(name, **more):
        return agents.Agent(name, model=agents_model(desk.url), **more)

    async def ask(text):
        refunds = agent("refunds", tools=[agents.function_tool(tools_of(str(desk.log))[0])])
        if not stream:
            await agents.Runner.run(agent("desk", handoffs=[refunds]), text)
            return
        async for _ in agents.Runner.run_streamed(agent("desk", handoffs=[refunds]), text).stream_events():
            pass

    desk.scripts |= {"A1": [TRANSFER, SEARCH]}
    return ask, []


def langgraph(desk, stream):
    @tool
    def transfer_to_refunds() -> Command:
        """Hand over."""
        return Command(goto="refunds", update={"messages": [("user", "Refund C3")]}, graph=Command.PARENT)

    async def ask(text):
        model, graph = langchain_model(desk.url), StateGraph(MessagesState)
        graph.add_node("desk", create_agent(model, [transfer_to_refunds]))
        graph.add_node("refunds", create_agent(model, tools_of(str(desk.log))))
        graph.add_node("audit", lambda state: {"messages": [model.invoke("Refund B2")]})
        graph.add_edge(START, "desk").add_edge("refunds", "audit")
        if not stream:
            await asyncio.to_thread(graph.compile().invoke, {"messages": [text]})
            return
        async for _ in graph.compile().astream({"messages": [text]}, subgraphs=True):
            pass

    desk.scripts |= {"A1": [TRANSFER], "C3": [SEARCH]}
    return ask, [MODEL]  # the audit follows by an edge of the graph


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("library", [openai_agents, langgraph])
def test_a_later_agent_of_the_same_step_is_not_under_the_handoff(desk, library, stream):
    ask, after = library(desk, stream)
    desk.scripts["B2"] = ["Fine."]

    async def support():
        for order in ("A1", "B2", "A1"):
            await ask(f"Refund {order}")

    async def outer():
        await Process.of(support).start()

    handed_over = [MODEL, ("transfer_to_refunds", [MODEL, "search", MODEL]), *after]
    run = done(Process.of(support).start())
    for one in (run, run.fork(at=run.calls[-1]), Process.of(outer).start()):
        assert names(Clicker(done(one))) == [*handed_over, MODEL, *handed_over]


def test_an_agent_that_runs_at_the_same_time_is_not_under_the_handoff(desk):
    async def support():
        handed_over, answered = asyncio.Event(), asyncio.Event()

        async def search(query: str) -> str:
            handed_over.set()
            await answered.wait()
            return "shipped"

        async def other():
            await handed_over.wait()
            await agents.Runner.run(agents.Agent("other", model=model), "Refund B2")
            answered.set()

        model = agents_model(desk.url)
        refunds = agents.Agent("refunds", model=model, tools=[agents.function_tool(search)])
        desk_agent = agents.Agent("desk", model=model, handoffs=[refunds])
        await asyncio.gather(agents.Runner.run(desk_agent, "Refund A1"), other())

    desk.scripts |= {"A1": [TRANSFER, SEARCH], "B2": ["Fine."]}
    run = done(Process.of(support).start())
    assert names(Clicker(run)) == [MODEL, ("transfer_to_refunds", [MODEL, "search", MODEL]), MODEL]


@pytest.mark.parametrize("again", [False, True], ids=["straight", "in a fork"])
def test_an_approval_after_a_handoff_stands_before_its_call(desk, again):
    ask, _ = openai_agents(desk, False)
    first = Process.of(ask, approve="search").run("Refund A1")
    (run := first.fork().wait() if again else first).resume(True)
    (user := Clicker(done(run))).panel()
    shown = [turn.call.name if turn.call else turn.kind for turn in flat(woven(user.focus.turns))]
    assert shown == ["sent", MODEL, "transfer_to_refunds", MODEL, "asked", "answered", "search", MODEL]
    first.stop()
