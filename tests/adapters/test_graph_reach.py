"""What a tool gets from its graph with no parameter counts when it is skipped, and what it does not get is left out."""

import uuid

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableLambda, ensure_config
from langgraph.config import get_config, get_store, get_stream_writer
from langgraph.store.memory import InMemoryStore

from procnb import Process, Timeline, testing
from tests.adapters.runs import SEARCH, START, done, named, tools_in
from tests.adapters.support_agents import langchain_model

READS = {
    "get_config": lambda: get_config()["configurable"].get("user"),
    "ensure_config": lambda: ensure_config()["configurable"].get("user"),
}
WHOLE_READS = {
    "a copy": lambda: {**get_config()["configurable"]}.get("user"),
    "an inner runnable": lambda: RunnableLambda(lambda _, config: config["configurable"].get("user")).invoke(0),
}


def looking_up(desk, read, settings):
    def search(query: str) -> str:
        """Search the orders."""
        return f"orders of {read()}"

    def support(user):
        config = {"configurable": settings() | ({"user": user} if user else {})}
        return create_agent(langchain_model(desk.url), [search]).invoke(START, config)["messages"][2].content

    desk.scripts["A1"] = [SEARCH]
    flow, options = Process.of(support), {"timeline": Timeline(), "reuse": "all"}
    runs = [done(flow.start(user, **options)) for user in ("", "ann", "bob", "bob")]
    return [(run.result, named(run, "search")[0].reused) for run in runs]


@pytest.mark.parametrize("how", [*READS, *WHOLE_READS])
def test_a_tool_is_skipped_only_if_the_settings_that_it_read_are_the_same(desk, how):
    read = (READS | WHOLE_READS)[how]
    found = looking_up(desk, read, lambda: {"thread_id": str(uuid.uuid4())} if how in READS else {})
    assert found == [(f"orders of {user}", False) for user in (None, "ann", "bob")] + [("orders of bob", True)]


def test_a_tool_that_writes_to_the_store_runs_again_and_one_that_never_gets_it_does_not(desk):
    def remember(fact: str) -> str:
        """Keep a fact."""
        get_store().put(("facts",), fact, {})
        return "kept"

    def search(query: str) -> str:
        """Search the orders."""
        return "shipped"

    def support():
        create_agent(langchain_model(desk.url), [remember, search], store=(store := InMemoryStore())).invoke(START)
        return [item.key for item in store.search(("facts",))]

    desk.scripts["A1"] = [[("remember", {"fact": "vegan"})], SEARCH]
    run = done((flow := Process.of(support)).start())
    for again in (done(run.fork(at=run.calls[-1])), done(run.rerun("support", reuse="all"))):
        assert (again.result, [reused for *_, reused in tools_in(again)]) == (["vegan"], [False, True])
    assert testing.replay(flow, run).result == ["vegan"]


@pytest.mark.parametrize("once", [[], ["search"]])
def test_a_skipped_tool_writes_to_the_stream_again(desk, once):
    def search(query: str, runtime: ToolRuntime) -> str:
        """Search the orders."""
        get_stream_writer()({"source": query})
        runtime.stream_writer("found")
        return "shipped"

    def support():
        return list(create_agent(langchain_model(desk.url), [search]).stream(START, stream_mode="custom"))

    desk.scripts["A1"] = [SEARCH]
    run = done((flow := Process.of(support, once=once)).start())
    fork = done(run.fork(at=run.calls[-1]))
    assert run.result == fork.result == testing.replay(flow, fork).result == [{"source": "A1"}, "found"]
    assert named(fork, "search")[0].reused


def test_a_replay_lets_a_once_only_tool_have_another_thread_but_no_other_user(desk):
    def search(query: str, runtime: ToolRuntime) -> str:
        """Search the orders."""
        return "shipped"

    def support():
        config = {"configurable": {"thread_id": str(uuid.uuid4()), "user": user}}
        create_agent(langchain_model(desk.url), [search]).invoke(START, config)

    desk.scripts["A1"], user = [SEARCH], "ann"
    run = done((flow := Process.of(support, once="search")).start())
    testing.replay(flow, run)
    user = "bob"
    with pytest.raises(AssertionError, match=r"another holds\.config"):
        testing.replay(flow, run)
