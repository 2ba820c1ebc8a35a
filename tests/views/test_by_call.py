"""A step unfolded into its calls, a fork at a call in the tree, and two branches compared call by call."""

import random
import re

import pytest

from procnb import Process, ask, testing, tool, views
from procnb.inspect.call_differences import lined_up
from procnb.inspect.records import CallRecord
from procnb.views import stops
from tests.calls.conftest import asker, said
from tests.views.shown import words


@pytest.fixture
def run(server):
    server.say = lambda request, _: [f"re {request['messages'][-1]['content']}"]
    request = asker(server.url)

    @tool
    def find(name):
        return "here"

    @tool
    def mourn():
        return "alas"

    def agent():
        place = find(said(request("hello")))
        if place == "<lost>":
            mourn()
        return said(request(place))

    return Process("p").add_step("agent", agent).on_event("start", "agent").run()


def do(view, action, argument=None, value=None):
    stops.ACTIONS[action](view._session.focus, argument, value)
    view._session.paint()


def tree(view):
    """Its rows, oldest first."""
    return [words(row) for row in re.findall('<button class="pn-knot.*?</button>', view._p_branches)][::-1]


def test_the_slider_stops_at_each_call_in_the_order_of_run_calls(run):
    view, seen = views.Dashboard(run), []
    do(view, "unfold_calls", [None, True])
    do(view, "scrub", value="1")
    while view.selection.entry:
        seen.append(view.selection.call or view.selection.entry.version)
        do(view, "nudge", 1)
    assert seen == [1, *run.calls, 2, 3]
    assert re.findall(r"call (\d)", words(view._p_history)) == ["2", "1", "0"]

    view.select(run.calls[1])
    do(view, "unfold_calls", [None, False])
    assert (view.selection.call, view.selection.entry.version) == (None, 2)
    assert "data-call-id" not in view._p_history + view._p_branches


def test_a_fork_leaves_the_tree_at_its_call_and_a_later_fork_at_its_entry(run):
    (lost := run.fork("lost", at=run.calls[1], result="<lost>")).wait()
    lost.fork("later", at=lost.history().id.iloc[1]).wait()
    view = views.BranchExplorer(run)
    assert tree(view)[:3] == ["#1 started", "call 1 ⚙ find(name='re hello') → here fork", "#2 started fork"]
    assert "lost main, call 1" in words(view._p_outcomes)
    assert "later lost #2" in words(view._p_outcomes)

    view.select(lost.calls[2])
    assert view.selection.branch == "lost"
    assert [row[:6] for row in tree(view) if row.startswith("call")] == ["call 1", "call 1", "call 2", "call 3"]


def test_a_step_that_has_not_ended_unfolds_too():
    look = tool(lambda: "seen")
    run = Process("p").add_step("agent", lambda: [look(), ask("Go on?").wait()]).on_event("start", "agent").run()
    view = views.HistoryTable(run).select(run.calls[0])
    assert re.search("agent ▾ 1 call . not ended call 0 .* → seen", words(view._p_history))
    run.resume(True)
    run.wait()
    view._session.paint()
    assert "not ended" not in words(view._p_history)
    assert f'data-key="{run.calls[0].id}" aria-current' in view._p_history


def compared(a, b, **options):
    return words(views.Inspector(a).compare(a, b, **options)._p_compare)


def test_compare_says_where_the_calls_part_and_an_added_call_shifts_nothing(run):
    (lost := run.fork(at=run.calls[1], result="<lost>")).wait()
    shown = compared(run, lost)
    assert "Their calls first differ at call 1 (find), in its result." in shown
    assert "Calls 1 equal call agent call 1" in shown
    assert "no such call call 2 ⚙ mourn() → alas agent call 2" in shown
    assert shown.endswith("prompt[0] user: here user: <lost> reply re here re <lost>")


def test_compare_shows_a_changed_model_setting_and_system_prompt(run):
    changes = {"model": "gpt-4o", "temperature": 0.5, "system": "Be brief."}
    (other := run.fork(at=run.calls[2], request=changes)).wait()
    shown = compared(run, other)
    assert "at call 2 (gpt-4o-mini), in its model, settings and prompt." in shown
    assert shown.endswith("settings. temperature absent 0.5 prompt[0] absent system: Be brief.")
    (again := run.fork(at=run.calls[0])).wait()
    assert "Their calls are the same." in compared(run, again)


def test_a_difference_that_later_prompts_repeat_is_shown_once(server):
    server.say, request = lambda *_: ["ok"], asker(server.url)
    flow = Process("p").add_step("s", lambda ctx: [request(ctx["text"]) and None for _ in range(4)])
    a, b = (flow.on_event("start", "s").run(context={"text": "one"}), flow.run(context={"text": "two"}))
    assert compared(a, b).endswith("prompt[0] user: one user: two 3 calls with no new difference")
    assert compared(a, b, at=b.calls[2]).count("prompt[0]") == 2


def test_compare_opens_at_a_call_of_either_side(run):
    (again := run.fork(at=run.calls[1])).wait()
    view = views.Inspector(run).compare(run, again, at=again.calls[2])
    assert re.findall('data-key="([^"]*)" aria-current', view._p_compare) == [f"{run.calls[2].id}/{again.calls[2].id}"]
    with pytest.raises(ValueError, match="neither side"):
        view.compare(run, run.thread.entries()[0], at=again.calls[2])
    with pytest.raises(TypeError, match="takes a call"):
        view.compare(run, again, at=2)


@pytest.mark.parametrize("seed", range(20))
def test_lining_up_loses_no_call_and_pairs_only_those_of_one_item_and_kind(seed):
    chance = random.Random(seed)

    def calls():
        kinds = chance.choices(["model", "tool"], k=chance.randrange(25))
        return [
            CallRecord("done", 0, kind=one, key=one + chance.choice("abc"), step=chance.choice("xy")) for one in kinds
        ]

    old, new = calls(), calls()
    pairs = lined_up(old, new)
    assert [i for i, _ in pairs if i is not None] == list(range(len(old)))
    assert sorted(j for _, j in pairs if j is not None) == list(range(len(new)))
    assert all((old[i].step, old[i].kind) == (new[j].step, new[j].kind) for i, j in pairs if None not in (i, j))


def test_the_table_of_calls_shows_the_tools_that_a_model_asked_for():
    client = testing.stand_in(lambda request: ("look_up", {"order": "A1"}))

    def ask_model(text):
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}])

    assert Process.of(ask_model).run("Hi").calls.table.gave.tolist() == ["look_up(order='A1')"]
