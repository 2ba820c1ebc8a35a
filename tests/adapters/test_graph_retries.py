"""A node that its graph runs again fires no once-only tool again, and a graph that goes on drops none."""

from typing import TypedDict

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from procnb import Process, testing
from tests.adapters.runs import done

THREAD = {"configurable": {"thread_id": "1"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
paid = []


class Receipts(TypedDict):
    receipts: list


@tool
def pay(amount: int) -> str:
    """Pay."""
    paid.append(amount)
    return f"receipt {len(paid)}"


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


def graph_of(node, until=1, checkpointer=None, **options):
    graph = StateGraph(Receipts).add_node("node", node, **options).add_edge(START, "node")
    graph.add_conditional_edges("node", lambda state: "node" if len(state["receipts"]) < until else END)
    return graph.compile(checkpointer=checkpointer)


def paying(amounts, then):
    def node(state):
        receipts = [pay.invoke({"amount": amount}) for amount in amounts()]
        then()
        return {"receipts": [*state["receipts"], *receipts]}

    return node


def failing_at(*turns):
    count = iter(range(99))

    def check():
        if next(count) in turns:
            raise ConnectionError

    return check


def flow_of(make_graph, **options):
    def support():
        result = (graph := make_graph()).invoke({"receipts": []}, THREAD)
        while "__interrupt__" in result:
            result = graph.invoke(Command(resume=True), THREAD)
        return result["receipts"]

    return Process.of(support, once="pay", **options)


@pytest.mark.parametrize("how", ["retry", "interrupt"])
def test_each_call_of_a_node_fires_once_for_each_visit(how):
    def make_graph():
        then = failing_at(0, 1, 3) if how == "retry" else lambda: interrupt("Go on?")
        return graph_of(paying(lambda: [5, 5], then), 4, InMemorySaver(), retry_policy=AT_ONCE)

    run = done((flow := flow_of(make_graph)).start())
    for one in (run, done(run.rerun("support")), done(run.fork(at=run.calls[-1])), testing.replay(flow, run)):
        assert (one.result, paid) == ([f"receipt {n}" for n in (1, 2, 3, 4)], [5] * 4)


def test_other_arguments_in_the_second_try_bring_a_question():
    amounts = iter([[5], [6]])
    run = flow_of(lambda: graph_of(paying(amounts.__next__, failing_at(0)), retry_policy=AT_ONCE)).run()
    assert ("with other arguments" in run.pauses[0].reason, paid) == (True, [5])
    run.resume(True)
    assert (done(run).result, paid) == (["receipt 1"], [5])


def test_a_node_that_starts_its_subgraph_again_brings_a_question():
    def make_graph():
        inner, check = graph_of(paying(lambda: [5], int)), failing_at(0)
        return graph_of(lambda state: (inner.invoke(state), check())[0], retry_policy=AT_ONCE)

    run = flow_of(make_graph).run()
    assert ("may be other work" in run.pauses[0].reason, paid) == (True, [5])
    run.resume(True)
    assert (done(run).result, paid) == (["receipt 1"], [5])


@pytest.mark.parametrize("fails", ["before it pays", "after it pays"])
def test_a_retry_that_goes_on_from_a_checkpoint_pays_each_instalment(fails):
    check = failing_at(1)
    node = paying(lambda: check() or [5], int) if fails == "before it pays" else paying(lambda: [5], check)
    graph = graph_of(node, 3, InMemorySaver())

    def support():
        return graph.invoke(None if graph.get_state(THREAD).next else {"receipts": []}, THREAD)["receipts"]

    run = Process.of(support, once="pay", retries=1, backoff=0).run()
    while run.wait().pauses:
        run.resume(False)
    assert (run.result, paid) == ([f"receipt {n}" for n in (1, 2, 3)], [5] * 3)


def test_a_task_of_a_node_that_is_tried_again_brings_a_question():
    def make_graph():
        node, check = task(paying(lambda: [5], int)), failing_at(0)
        return graph_of(lambda state: (node(state).result(), check())[0], retry_policy=AT_ONCE)

    run = flow_of(make_graph).run()
    assert ("may be other work" in run.pauses[0].reason, paid) == (True, [5])
    run.stop()


def test_an_experiment_fires_each_call_once_however_often_its_node_is_tried():
    check = failing_at(0, 1, 5)
    flow = flow_of(lambda: graph_of(paying(lambda: [5], check), 2, retry_policy=AT_ONCE))
    trial = flow.experiment([None], repeats=3, max_concurrency=1, progress=False).wait()
    assert (trial.table.result.tolist(), paid) == ([["receipt 1", "receipt 2"]] * 3, [5, 5])


def test_a_later_turn_that_resumes_the_node_fires_nothing_again():
    flow, graph = Process("chat"), graph_of(paying(lambda: [5], lambda: interrupt("Go on?")), 1, InMemorySaver())

    @flow.step(external="say", once="pay")
    def reply(text):
        return graph.invoke(Command(resume=text) if text == "yes" else {"receipts": []}, THREAD)["receipts"]

    run = flow.run()
    for text in ("pay", "yes", "pay again", "yes"):
        run.send("say", text)
        done(run)
    assert (run.output("reply"), paid) == (["receipt 2"], [5, 5])


def test_a_call_that_its_node_only_repeats_is_approved_once():
    node = paying(lambda: [5], lambda: interrupt("Go on?"))
    run = flow_of(lambda: graph_of(node, 1, InMemorySaver()), approve="pay").run()
    run.resume(True)
    assert (done(run).result, paid) == (["receipt 1"], [5])
