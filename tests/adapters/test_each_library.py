"""What is particular to each library: its context, its errors, its own kinds of result, and agents inside agents."""

import asyncio
import sys
from dataclasses import dataclass, field

import agents
import pydantic_ai
import pytest
import smolagents
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

import procnb
from procnb import Process, Timeline, testing, views
from tests.adapters import deeds
from tests.adapters.support_agents import (
    agents_model,
    langchain_model,
    mcp_server,
    pydantic_model,
    smolagents_model,
    tools_of,
)
from tests.adapters.test_any_library import done, named
from tests.views.shown import html

EMAIL = [("send_email", {"to": "ann"})]
SEARCH = [("search", {"query": "A1"})]
START = {"messages": [{"role": "user", "content": "Refund A1"}]}


def tools_in(run):
    return [(call.name, call.arguments, call.reused) for call in run.calls if call.kind == "tool"]


def with_agents(url, tools, context=None, **options):
    tools = [one if isinstance(one, agents.FunctionTool) else agents.function_tool(one) for one in tools]
    agent = agents.Agent("support", model=agents_model(url), tools=tools, **options)
    return agents.Runner.run(agent, "Refund A1", context=context)


def with_langchain(url, tools, context=None, **options):
    return create_agent(langchain_model(url), tools, **options).ainvoke(START, context=context)


def with_pydantic(url, tools, context=None, **options):
    return pydantic_ai.Agent(pydantic_model(url), tools=tools, **options).run("Refund A1", deps=context)


def with_smolagents(url, tools, **options):
    tools = [one if isinstance(one, smolagents.Tool) else smolagents.tool(one) for one in tools]
    agent = smolagents.ToolCallingAgent(tools, smolagents_model(url), verbosity_level=-1, **options)
    return asyncio.to_thread(agent.run, "Refund A1")


def flow_of(start, **options):
    async def support():
        await start()

    return Process.of(support, **options)


every_library = pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic, with_smolagents])


@every_library
@pytest.mark.filterwarnings("ignore:Function '.*' has decorators")
def test_a_tool_that_is_also_decorated_is_recorded_once_and_keeps_its_rule(desk, running):
    search, send_email = tools_of(str(desk.log))
    tools = [procnb.tool(search), procnb.tool(send_email, once=True)]
    desk.server.scripts["A1"] = [SEARCH, EMAIL]
    run = done(flow_of(lambda: running(desk.url, tools)).start())
    assert tools_in(run) == [(*SEARCH[0], False), (*EMAIL[0], False)]
    assert tools_in(done(run.rerun("support")))[-2:] == [(*SEARCH[0], False), (*EMAIL[0], True)]
    assert desk.emails == ["ann"]


class Address(BaseModel):
    name: str


@pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic])
def test_arguments_are_the_models_and_an_edit_is_parsed_as_they_are(desk, running):
    sent = []

    def send_email(to: Address, copies: int = 1) -> str:
        """Email a customer."""
        sent.append((to.name, copies))
        return "sent"

    desk.server.scripts["A1"] = [[("send_email", {"to": {"name": "ann"}})]]
    run = flow_of(lambda: running(desk.url, [send_email]), approve="send_email").start().wait()
    assert run.pauses[0].data["arguments"] == {"to": {"name": "ann"}, "copies": 1}
    run.resume({"to": {"name": "bob"}, "copies": 2})
    assert (tools_in(done(run)), sent) == ([("send_email", {"to": {"name": "bob"}, "copies": 2}, False)], [("bob", 2)])

    keyed = procnb.tool(send_email, once=True, key=lambda to: to.name)
    again = done(done(flow_of(lambda: running(desk.url, [keyed])).start()).rerun("support"))
    assert ([reused for *_, reused in tools_in(again)][-1:], sent[1:]) == ([True], [("ann", 1)])


@pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic])
def test_arguments_that_the_library_refuses_leave_no_doubt_and_are_not_taken_for_an_unseen_call(desk, running):
    desk.server.scripts["A1"] = [[("send_email", {"too": "ann"})], EMAIL]
    done(flow_of(lambda: running(desk.url, tools_of(str(desk.log))), once="send_email").start())
    assert desk.emails == ["ann"]


@dataclass
class Customer:
    name: str
    notes: list = field(default_factory=list)


def agents_tools():
    def whose(wrapper: agents.RunContextWrapper[Customer]) -> str:
        return wrapper.context.name

    def note(wrapper: agents.RunContextWrapper[Customer]) -> str:
        wrapper.context.notes.append("called")
        return "noted"

    return with_agents, [whose, note]


def langchain_tools():
    def whose(runtime: ToolRuntime[Customer]) -> str:
        """Name the customer."""
        return runtime.context.name

    async def note(runtime: ToolRuntime[Customer]) -> str:
        """Make a note."""
        runtime.context.notes.append("called")
        return "noted"

    return with_langchain, [whose, note]


def pydantic_tools():
    def whose(run: pydantic_ai.RunContext[Customer]) -> str:
        return run.deps.name

    async def note(run: pydantic_ai.RunContext[Customer]) -> str:
        run.deps.notes.append("called")
        return "noted"

    return with_pydantic, [whose, note]


@pytest.mark.parametrize("library", [agents_tools, langchain_tools, pydantic_tools])
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_the_users_object_in_a_context_counts_as_self_does(desk, library):
    running, tools = library()
    desk.server.scripts["A1"] = [[("whose", {})], [("note", {})]]

    async def support(name):
        await running(desk.url, tools, customer := Customer(name))
        return customer.notes

    flow, options = Process.of(support), {"timeline": Timeline(), "reuse": "all"}
    first, same, other = (done(flow.start(name, **options)) for name in ("Ann", "Ann", "Bob"))
    assert tools_in(same) == [("whose", {}, True), ("note", {}, False)]
    assert (named(other, "whose")[0].result, tools_in(other)[0][2]) == ("Bob", False)
    assert same.result == done(first.fork(at=first.calls[-1])).result == ["called"]


@pytest.mark.parametrize("library", ["langchain", "pydantic_ai"])
def test_an_error_that_a_library_handles_is_repeated_in_a_fork_and_a_replay(desk, library):
    log = str(desk.log)

    def search(query: str) -> str:
        """Search the orders."""
        deeds.search(log, query)
        raise (ToolException if library == "langchain" else pydantic_ai.ModelRetry)("Try the archive.")

    handled = langchain_tool(search).model_copy(update={"handle_tool_error": True})
    desk.server.scripts["A1"] = [SEARCH]
    flow = flow_of(
        lambda: with_langchain(desk.url, [handled]) if library == "langchain" else with_pydantic(desk.url, [search])
    )
    run = done(flow.start())
    done(run.fork(at=run.calls[-1]))
    testing.replay(flow, run)
    assert desk.deeds == ["search A1"] and "Try the archive." in desk.told() and desk.told() == desk.told(1)


# The OpenAI Agents SDK


def test_a_handoff_is_recorded_and_can_be_refused(desk):
    told = []

    def start():
        refunds = agents.Agent("refunds", instructions="You refund.", model=agents_model(desk.url))
        return with_agents(desk.url, [], handoffs=[agents.handoff(refunds, on_handoff=told.append)])

    desk.server.scripts["A1"] = [[("transfer_to_refunds", {})]]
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


@pytest.mark.parametrize("library", ["agents", "smolagents"])
def test_an_agent_inside_a_tool_is_nested_and_an_edit_to_it_counts(desk, library):
    def start(instructions):
        search = tools_of(str(desk.log))[0]
        if library == "agents":
            inner = agents.Agent(
                "clerk", instructions=instructions, model=agents_model(desk.url), tools=[agents.function_tool(search)]
            )
            return with_agents(desk.url, [inner.as_tool("clerk", "Looks things up.")])
        about = {
            "name": "clerk",
            "description": "Looks things up.",
            "instructions": instructions,
            "verbosity_level": -1,
        }
        inner = smolagents.ToolCallingAgent([smolagents.tool(search)], smolagents_model(desk.url), **about)
        return with_smolagents(desk.url, [], managed_agents=[inner])

    async def support(instructions):
        await start(instructions)

    desk.server.scripts |= {
        "A1": [[("clerk", {"input" if library == "agents" else "task": "Refund B2"})]],
        "B2": [SEARCH],
    }
    flow, options = Process.of(support), {"timeline": Timeline(), "reuse": "all"}
    run = done(flow.start("Be kind.", **options))
    assert [call.parent is not None for call in run.calls] == [False, False, True, True, True, False]
    desk.since()
    done(run.fork(at=run.calls[-1]))
    assert desk.since() == (1, [])
    done(flow.start("Be stern.", **options))
    assert any("Be stern." in desk.told(at) for at in (-1, -2))


def test_a_function_tool_of_the_users_own_and_one_that_times_out(desk):
    async def invoke(context, arguments):
        return f"{context.tool_name} got {arguments}"

    async def send_email(to: str) -> str:
        await asyncio.Event().wait()

    own = agents.FunctionTool("search", "", {"type": "object", "properties": {"query": {"type": "string"}}}, invoke)
    slow = agents.function_tool(send_email, timeout=0.01, timeout_error_function=lambda *_: "Too slow.")
    desk.server.scripts["A1"] = [SEARCH, EMAIL, EMAIL]
    run = flow_of(lambda: with_agents(desk.url, [own, slow]), once="send_email").start().wait()
    assert named(run, "search")[0].result == 'search got {"query": "A1"}' and own.on_invoke_tool is invoke
    assert "Too slow." in desk.told() and "may have happened" in run.pauses[0].reason


# LangChain and LangGraph


def test_a_command_answers_the_call_whose_id_is_new(desk):
    class State(AgentState):
        sent: str

    def send_email(to: str, runtime: ToolRuntime) -> Command:
        """Email a customer."""
        answer = ToolMessage(deeds.send_email(log, to), tool_call_id=runtime.tool_call_id)
        return Command(update={"sent": to, "messages": [answer]})

    async def support():
        return (await with_langchain(desk.url, [send_email], state_schema=State))["sent"]

    log, desk.server.scripts["A1"] = str(desk.log), [EMAIL]
    run = done(Process.of(support, once="send_email").start())
    assert (done(run.fork(at=run.calls[0])).result, desk.emails) == ("ann", ["ann"])
    *_, asked, answered = desk.server.requests[-1]["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"] == "call-3-0"


def test_a_command_that_names_messages_by_their_random_ids_runs_again(desk):
    def search(query: str, runtime: ToolRuntime) -> Command:
        """Search the orders."""
        answer = ToolMessage("shipped", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*runtime.state["messages"], answer]})

    desk.server.scripts["A1"] = [SEARCH]
    run = done(flow_of(lambda: with_langchain(desk.url, [search])).start())
    done(run.fork(at=run.calls[-1]))
    assert len(desk.server.requests[-1]["messages"]) == 3


def test_a_tool_class_with_an_artifact_is_called_by_hand(desk):
    class Search(BaseTool):
        name: str = "search"
        description: str = ""
        response_format: str = "content_and_artifact"
        shop: str

        def _run(self, query: str, run_manager=None):
            return f"{query} at {self.shop}", {"rows": [1]}

    def support(shop):
        answer = Search(shop=shop).invoke({"type": "tool_call", "id": "1", "name": "search", "args": {"query": "A1"}})
        return answer.content, answer.artifact, Search(shop=shop).invoke("B2")

    flow, options = Process.of(support), {"timeline": Timeline(), "reuse": "all"}
    first, same, other = (done(flow.start(shop, **options)) for shop in ("north", "north", "south"))
    assert first.result == same.result == ("A1 at north", {"rows": [1]}, "B2 at north")
    assert tools_in(same) == [("search", {"query": "A1"}, True), ("search", {"query": "B2"}, True)]
    assert (first.calls[0].result, other.result[0]) == ("A1 at north", "A1 at south")
    assert done(first.fork(at=first.calls[0], result="lost")).result[:2] == ("lost", None)


def test_a_tool_with_no_json_schema_still_runs():
    class Shelf:
        size = 3

    @langchain_tool
    def count(shelf: Shelf) -> int:
        """Count what is on a shelf."""
        return shelf.size

    assert done(Process.of(lambda: count.invoke({"shelf": Shelf()})).start()).calls[0].result == 3


def test_a_tool_that_hands_over_to_another_node_is_marked_as_a_handoff():
    @langchain_tool
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="refunds", graph=Command.PARENT)

    run = done(Process.of(lambda: transfer.invoke({}).goto).start())
    assert run.result == "refunds" and "takes over" in html(views.Controls(run))


def test_a_named_tool_that_goes_round_its_librarys_way_in_fails_the_run(desk):
    class ForLangChain(BaseTool):
        name: str = "send_email"
        description: str = ""

        def _run(self, to: str): ...

        async def ainvoke(self, call, config=None):
            return ToolMessage("sent", tool_call_id=call["id"])

    class ForSmolagents(smolagents.Tool):
        name, description, output_type = "send_email", "", "string"
        inputs = {"to": {"type": "string", "description": ""}}  # noqa: RUF012

        def forward(self, to): ...

        def __call__(self, to, **_):
            return "sent"

    desk.server.scripts["A1"] = [EMAIL]
    run = flow_of(lambda: with_langchain(desk.url, [ForLangChain()]), approve="send_email").start().wait()
    assert "procnb saw no such call" in run.error.reason and desk.since()[0] == 1
    run = flow_of(lambda: with_smolagents(desk.url, [ForSmolagents()]), approve="send_email").start().wait()
    assert "a __call__ of its own" in run.error.reason and desk.since()[0] == 0


def test_langgraphs_own_ways_of_asking_still_work(desk):
    def send_email(to: str) -> str:
        """Email a customer."""
        return deeds.send_email(log, interrupt("To whom?"))

    def support():
        asking = HumanInTheLoopMiddleware({"search": True})
        tools, config = [tools_of(log)[0], send_email], {"configurable": {"thread_id": "1"}}
        graph = create_agent(langchain_model(desk.url), tools, middleware=[asking], checkpointer=InMemorySaver())
        graph.invoke(START, config)
        graph.invoke(Command(resume={"decisions": [{"type": "reject"}]}), config)
        return graph.invoke(Command(resume="bob"), config)["messages"][-1].content

    log, desk.server.scripts["A1"] = str(desk.log), [SEARCH, EMAIL]
    flow = Process.of(support, once=["search", "send_email"])
    run = done(flow.start())
    assert done(run.fork(at=run.calls[-1])).result == testing.replay(flow, run).result == "Done with A1"
    assert desk.deeds == ["email bob"]


# pydantic-ai


def test_a_tool_in_nested_toolsets_has_the_name_that_the_model_knows(desk):
    toolset = CombinedToolset([FunctionToolset(tools_of(str(desk.log)))]).prefixed("shop")
    desk.server.scripts["A1"] = [[("shop_search", {"query": "A1"})], [("final_result", {"name": "ann"})]]
    run = done(flow_of(lambda: with_pydantic(desk.url, [], toolsets=[toolset], output_type=Address)).start())
    assert tools_in(run) == [("shop_search", {"query": "A1"}, False)]


# smolagents


def test_a_code_agents_calls_are_recorded_and_a_wait_for_approval_is_not_a_timeout(desk):
    def support():
        tools, limit = list(map(smolagents.tool, tools_of(str(desk.log)))), {"timeout_seconds": 0}
        agent = smolagents.CodeAgent(tools, smolagents_model(desk.url), verbosity_level=-1, executor_kwargs=limit)
        return str(agent.run("Refund A1"))

    desk.server.scripts["A1"] = ["<code>search('A1')\nfinal_answer(send_email(to='ann'))</code>"]
    run = Process.of(support, approve="send_email").start().wait()
    run.resume("No.")
    assert (done(run).result, desk.deeds) == ("No.", ["search A1"])
    assert tools_in(run) == [(*SEARCH[0], False), (*EMAIL[0], False)]


def test_a_code_agent_warns_of_a_near_miss_and_bad_arguments_leave_no_doubt(desk):
    def support():
        tools = list(map(smolagents.tool, tools_of(str(desk.log))))
        return str(smolagents.CodeAgent(tools, smolagents_model(desk.url), verbosity_level=-1).run("Refund A1"))

    desk.server.scripts["A1"] = ["<code>send_email(too='ann')</code>", "<code>final_answer(send_email('ann'))</code>"]
    with pytest.warns(procnb.FlowWarning, match="Did you mean 'search'"):
        done(Process.of(support, once=["send_email", "serch"]).start())
    assert desk.emails == ["ann"]


# MCP, with the real server

SERVER = """
import sys
from mcp.server import MCPServer
from tests.adapters import deeds

server = MCPServer("desk")

@server.tool()
def search(query: str) -> dict[str, int]:
    deeds.search(sys.argv[1], query)
    return {query: 3}

@server.tool()
def send_email(to: str) -> str:
    return deeds.send_email(sys.argv[1], to)

server.run()
"""


def real_server(log):
    return {"command": sys.executable, "args": ["-c", SERVER, str(log)]}


def test_an_mcp_result_is_recorded_as_the_servers_plain_value_and_given_back_whole(desk):
    from mcp import Client, StdioServerParameters, stdio_client

    async def main():
        async with Client(
            stdio_client(StdioServerParameters(**real_server(desk.log)), errlog=sys.__stderr__)
        ) as client:

            async def support():
                results = [await client.call_tool(*one) for one in (*SEARCH, *EMAIL)]
                return [(type(one).__name__, one.structured_content, one.content[0].text) for one in results]

            run = await Process.of(support, once="send_email").start()
            return run, await run.fork(at=run.calls[1]), await run.fork(at=run.calls[0], result={"A1": 0})

    run, same, edited = asyncio.run(main())
    assert [str(call.result)[:7] for call in run.calls] == ["{'A1': ", "sent at"]
    assert same.result == run.result and desk.deeds == ["search A1", "email ann"]
    assert edited.result == [("CallToolResult", {"A1": 0}, '{"A1": 0}'), run.result[1]]


async def agents_over_mcp(url, server):
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio(server, client_session_timeout_seconds=60) as connected:
        await with_agents(url, [], mcp_servers=[connected])


def transport(server):
    from fastmcp.client.transports import StdioTransport

    return StdioTransport(**server, keep_alive=False, log_file=sys.__stderr__)


async def langchain_over_mcp(url, server):
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(transport(server)) as adapter:
        await with_langchain(url, await adapter.list_tools())


async def pydantic_over_mcp(url, server):
    from pydantic_ai.mcp import MCPToolset

    await with_pydantic(url, [], toolsets=[MCPToolset(transport(server), init_timeout=60)])


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("running", [agents_over_mcp, langchain_over_mcp, pydantic_over_mcp])
def test_a_librarys_tool_from_mcp_is_recorded_once(desk, running):
    desk.server.scripts["A1"] = [SEARCH, EMAIL, *[[("send_email", {"to": "bounce"})]] * 2]
    flow = flow_of(lambda: running(desk.url, mcp_server(desk.log)), once="send_email")
    run = flow.start().wait()
    assert "may have happened" in run.pauses[0].reason and desk.emails == ["ann", "bounce"]
    assert tools_in(run)[:2] == [(*SEARCH[0], False), (*EMAIL[0], False)]
    assert "A1: shipped" in str(run.calls[1].result)
    desk.since()
    assert run.fork(at=run.calls[1], result="lost").wait().pauses
    assert desk.since() == (2, []) and "lost" in desk.told()
    again = flow.start(timeline=run.thread.timeline, reuse="all").wait()
    assert tools_in(again)[0] == (*SEARCH[0], True)
