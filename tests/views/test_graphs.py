"""`graph()`, and the SVG that views draw, through real Graphviz."""

import itertools
import math
import random
import shutil
from xml.etree import ElementTree

import pygraphviz
import pytest

from procnb import Process, any_of
from procnb.builder.process import flow_of
from procnb.engine.snapshot.shape import shape_of
from procnb.render import layout
from procnb.render.diagram import diagram
from procnb.render.wrapping import wrapped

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
    assert {"▶ start", "⇥ more", "✕ any error", "left", "right", "side"} <= set(words(drawn(flow)))
    assert "a.done" not in words(drawn(flow))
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


@pytest.mark.parametrize("seed", range(12))
def test_a_wrapped_graph_fits_and_each_arrow_still_joins_its_boxes(seed):
    chance, flow = random.Random(seed), Process("long")
    for i in range(14):
        flow.add_step(f"step{i}", lambda: None, emits=[f"aside{i}"] if i % 4 == 3 else [])
        flow.on_event(f"step{max(0, i - chance.choice([1, 1, 2]))}.done" if i else "start", f"step{i}")
    for i in (3, 7, 11):
        flow.on_event(f"aside{i}", f"step{chance.randrange(14)}")
    drawing = diagram(shape_of(flow_of(flow)))
    placed = wrapped(drawing, layout.layout(drawing), 700)
    assert placed.width <= 700 < layout.layout(drawing).width

    edges = {}
    for box in drawing.boxes:
        (x, y), (width, height) = placed.corners[box.id], layout.size_of(box)
        edges[box.id] = x, y, x + width, y + height
    for a, b in itertools.combinations(edges.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for number, arrow in enumerate(drawing.arrows):
        curve = placed.curves[number]
        for (x, y), (left, top, right, bottom) in (
            (curve.points[0], edges[arrow.tail]),
            (curve.tip, edges[arrow.head]),
        ):
            assert math.hypot(max(left - x, 0, x - right), max(top - y, 0, y - bottom)) < 4
