"""The same workloads on Burr, LangGraph and bare asyncio."""

import asyncio
import operator
import os
import sqlite3
from typing import Annotated, TypedDict

from tests.benchmarks.flows import NAP, message

os.environ["BURR_TELEMETRY_ENABLED"] = "false"  # read when Burr is imported


def burr_loop(steps, *, saved=False):
    from burr.core import ApplicationBuilder, Condition, action, default
    from burr.core.persistence import SQLitePersister

    keys = ["n", "messages"]
    count = action(reads=keys, writes=keys)(lambda state: state.update(n=state["n"] + 1))
    finish = action(reads=[], writes=[])(lambda state: state)
    unfinished = Condition.lmda(lambda state: state["n"] < steps, ["n"])

    def prepare(folder):
        builder = ApplicationBuilder().with_actions(count=count, finish=finish).with_entrypoint("count")
        builder = builder.with_transitions(("count", "count", unfinished), ("count", "finish", default))
        if saved:
            persister = SQLitePersister.from_values(db_path=str(folder / "burr.sqlite"), table_name="states")
            persister.initialize()
            builder = builder.with_state_persister(persister).with_identifiers(app_id="loop", partition_key="loop")
        app = builder.with_state(n=0, messages=[]).build()

        def call():
            assert app.run(halt_after=["finish"])[2]["n"] == steps

        return call

    return prepare


def langgraph_loop(steps, *, chat=False):
    """Saved to SQLite. A chat goes in a DeltaChannel, which is LangGraph's cheapest way to keep one."""
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    def extend(messages, batches):
        return (messages or []) + [one for batch in batches for one in batch]

    fields = {"n": int} | ({"messages": Annotated[list, DeltaChannel(extend)]} if chat else {})

    def count(state):
        return {"n": state["n"] + 1, "messages": [message()]} if chat else {"n": state["n"] + 1}

    graph = StateGraph(TypedDict("Counter", fields)).add_node(count).add_edge(START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state["n"] < steps else END)

    def prepare(folder):
        saver = SqliteSaver(sqlite3.connect(folder / "langgraph.sqlite", check_same_thread=False))
        saver.setup()
        app, config = graph.compile(saver), {"recursion_limit": 2 * steps, "configurable": {"thread_id": "loop"}}

        def call():
            assert app.invoke({"n": 0}, config)["n"] == steps
            saver.conn.close()

        return call

    return prepare


def langgraph_map(items):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    class Gathered(TypedDict):
        results: Annotated[list, operator.add]

    async def nap(item):
        await asyncio.sleep(NAP)
        return {"results": [item]}

    graph = StateGraph(Gathered).add_node(nap)
    app = graph.add_conditional_edges(START, lambda _: [Send("nap", item) for item in range(items)]).compile()

    def call():
        assert len(asyncio.run(app.ainvoke({"results": []}))["results"]) == items

    return lambda _: call


def asyncio_uneven(_):
    async def both():
        slow = asyncio.create_task(asyncio.sleep(10 * NAP))
        for _ in range(10):
            await asyncio.sleep(NAP)
        await slow

    return lambda: asyncio.run(both())
