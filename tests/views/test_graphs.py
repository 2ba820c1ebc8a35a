"""`graph()`, and the SVG that views draw, through real Graphviz."""

import shutil
from xml.etree import ElementTree

import pygraphviz
import pytest

from procnb import Process, any_of
from procnb.render import layout

AWKWARD = ["<img src=x onerror=alert(1)>", 'say "hi"', "it's", "back\\slash \\N \\", "a:b:w", "潮汐", "&amp;", "{a|b}"]


def words(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def drawn(thing):
    return thing._repr_mimebundle_()[0]["image/svg+xml"]


def nodes(thing):
    return {g.get("data-step"): g for g in ElementTree.fromstring(drawn(thing)).iter() if g.get("data-step")}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_dot_and_in_the_view(name):
    flow = Process(name).add_step("first", lambda: 1, emits=[name]).add_step(name, lambda: 2)
    flow.on_event("start", "first").on_event(name, name)
    by_graphviz = pygraphviz.AGraph(string=flow.graph().source).draw(format="svg", prog="dot")
    for svg in (by_graphviz, drawn(flow)):
        assert words(svg).count(name) == 2  # the step and the edge


def test_it_shows_slots_events_entries_the_handler_and_faults():
    flow = Process("p")
    flow.step(on=any_of("start"), external="more", name="a")(lambda ctx: ctx.emit("side"))
    flow.step(on={"left": "a.done", "right": "side"}, name="join")(lambda left, right: None)
    flow.add_step("sorry", lambda failure: None).set_error_handler("sorry").add_step("loose", lambda x: None)
    assert {"▶ start", "⇥ more", "✕ any error", "left", "right", "a.done"} <= set(words(drawn(flow)))
    assert [name for name, node in nodes(flow).items() if node.get("data-fault") is not None] == ["loose"]


def test_a_run_marks_each_state_in_words_too(flow):
    found = nodes(flow.run("tides"))
    assert {name: node.get("data-state") for name, node in found.items()} == {"draft": "done", "approve": "paused"}
    assert "done ×1" in "".join(found["draft"].itertext())


def test_with_no_dot_on_path_it_is_drawn_by_pygraphviz(flow, monkeypatch):
    layout.layout.cache_clear()
    monkeypatch.setenv("PATH", "")
    assert not shutil.which("dot")
    assert list(nodes(flow)) == ["draft", "approve"]


def test_a_graph_past_the_limit_says_so_at_once():
    flow = Process("long")
    for i in range(1100):
        flow.add_step(f"s{i}", abs).on_event(f"s{i - 1}.done" if i else "start", f"s{i}")
    assert "views draw up to 2,000" in flow._repr_mimebundle_()[0]["text/html"]
