"""What holds in several libraries: decorated tools, arguments, contexts, handled errors and agents in tools."""

from dataclasses import dataclass, field

import agents
import pydantic_ai
import pytest
import smolagents
from langchain.tools import ToolRuntime
from langchain_core.tools import ToolException
from langchain_core.tools import tool as langchain_tool

import procnb
from procnb import Process, Timeline, testing
from tests.adapters import deeds
from tests.adapters.runs import (
    EMAIL,
    SEARCH,
    Address,
    done,
    flow_of,
    named,
    tools_in,
    with_agents,
    with_langchain,
    with_pydantic,
    with_smolagents,
)
from tests.adapters.support_agents import (
    agents_model,
    smolagents_model,
    tools_of,
)

every_library = pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic, with_smolagents])


@every_library
@pytest.mark.filterwarnings("ignore:Function '.*' has decorators")
def test_a_tool_that_is_also_decorated_is_recorded_once_and_keeps_its_rule(desk, running):
    search, send_email = tools_of(str(desk.log))
    tools = [procnb.tool(search), procnb.tool(send_email, once=True)]
    desk.scripts["A1"] = [SEARCH, EMAIL]
    run = done(flow_of(lambda: running(desk.url, tools)).start())
    assert tools_in(run) == [(*SEARCH[0], False), (*EMAIL[0], False)]
    assert tools_in(done(run.rerun("support")))[-2:] == [(*SEARCH[0], False), (*EMAIL[0], True)]
    assert desk.emails == ["ann"]


@pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic])
def test_arguments_are_the_models_and_an_edit_is_parsed_as_they_are(desk, running):
    sent = []

    def send_email(to: Address, copies: int = 1) -> str:
        """Email a customer."""
        sent.append((to.name, copies))
        return "sent"

    desk.scripts["A1"] = [[("send_email", {"to": {"name": "ann"}})]]
    run = flow_of(lambda: running(desk.url, [send_email]), approve="send_email").start().wait()
    assert run.pauses[0].data["arguments"] == {"to": {"name": "ann"}, "copies": 1}
    run.resume({"to": {"name": "bob"}, "copies": 2})
    assert (tools_in(done(run)), sent) == ([("send_email", {"to": {"name": "bob"}, "copies": 2}, False)], [("bob", 2)])

    keyed = procnb.tool(send_email, once=True, key=lambda to: to.name)
    again = done(done(flow_of(lambda: running(desk.url, [keyed])).start()).rerun("support"))
    assert ([reused for *_, reused in tools_in(again)][-1:], sent[1:]) == ([True], [("ann", 1)])


@pytest.mark.parametrize("running", [with_agents, with_langchain, with_pydantic])
def test_arguments_that_the_library_refuses_leave_no_doubt_and_are_not_taken_for_an_unseen_call(desk, running):
    desk.scripts["A1"] = [[("send_email", {"too": "ann"})], EMAIL]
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
    desk.scripts["A1"] = [[("whose", {})], [("note", {})]]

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
    desk.scripts["A1"] = [SEARCH]
    flow = flow_of(
        lambda: with_langchain(desk.url, [handled]) if library == "langchain" else with_pydantic(desk.url, [search])
    )
    run = done(flow.start())
    done(run.fork(at=run.calls[-1]))
    testing.replay(flow, run)
    assert desk.deeds == ["search A1"] and "Try the archive." in desk.told() and desk.told() == desk.told(1)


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

    desk.scripts |= {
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
