"""LangChain's tools, and what LangGraph adds to them."""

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

from procnb import Process, Timeline, testing, views
from tests.adapters import deeds
from tests.adapters.runs import EMAIL, SEARCH, START, done, flow_of, tools_in, with_langchain, with_smolagents
from tests.adapters.support_agents import (
    langchain_model,
    tools_of,
)
from tests.views.shown import html

POLLS = []  # a global, which is no part of a tool's call


def test_a_command_answers_the_call_whose_id_is_new(desk):
    class State(AgentState):
        sent: str

    def send_email(to: str, runtime: ToolRuntime) -> Command:
        """Email a customer."""
        answer = ToolMessage(deeds.send_email(log, to), tool_call_id=runtime.tool_call_id)
        return Command(update={"sent": to, "messages": [answer]})

    async def support():
        return (await with_langchain(desk.url, [send_email], state_schema=State))["sent"]

    log, desk.scripts["A1"] = str(desk.log), [EMAIL]
    run = done(Process.of(support, once="send_email").start())
    assert (done(run.fork(at=run.calls[0])).result, desk.emails) == ("ann", ["ann"])
    *_, asked, answered = desk.server.requests[-1]["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"] == "call-3-0"


@pytest.mark.parametrize("once", [[], ["search"]])
def test_a_command_that_holds_messages_of_the_state_gets_those_of_this_run(desk, once):
    def search(query: str, runtime: ToolRuntime) -> Command:
        """Search the orders."""
        answer = ToolMessage("shipped", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*runtime.state["messages"], answer]})

    desk.scripts["A1"] = [SEARCH]
    run = done((flow := flow_of(lambda: with_langchain(desk.url, [search]), once=once)).start())
    for again in (lambda: run.fork(at=run.calls[-1]), lambda: run.rerun("support")):
        done(again())
        _, asked, answered = desk.server.requests[-1]["messages"]
        assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    testing.replay(flow, run)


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

    desk.scripts["A1"] = [EMAIL]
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

    log, desk.scripts["A1"] = str(desk.log), [SEARCH, EMAIL]
    flow = Process.of(support, once=["search", "send_email"])
    run = done(flow.start())
    assert done(run.fork(at=run.calls[-1])).result == testing.replay(flow, run).result == "Done with A1"
    assert desk.deeds == ["email bob"]


def test_the_model_is_told_of_a_skipped_call_whose_result_was_lost(desk):
    def send_email(to: str) -> str:
        """Email a customer."""
        raise ToolException("no receipt")

    (email := langchain_tool(send_email)).handle_tool_error = True
    desk.scripts["A1"] = [EMAIL, EMAIL]
    run = flow_of(lambda: with_langchain(desk.url, [email]), once="send_email").run()
    run.resume(True)
    done(run)
    assert "this call has been made already" in desk.told()


def test_a_call_whose_id_comes_again_runs_again():
    asked = {"type": "tool_call", "id": "1", "name": "status", "args": {}}

    @langchain_tool
    def status() -> str:
        """Say how the job stands."""
        return POLLS.pop(0)

    POLLS[:] = ["pending", "pending", "done"]
    run = done(Process.of(lambda: [status.invoke(asked).content for _ in range(3)]).start())
    for one in (run, done(run.fork(at=run.calls[-1], result="done"))):
        assert one.result == ["pending", "pending", "done"]
