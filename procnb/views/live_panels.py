"""The panels that need no store: status, graph, pauses, sender, output and the script."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache

from procnb.inspect.live import LiveRun
from procnb.render import activations, controls, graph
from procnb.render.diagram import Diagram
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, badge, button, cut, h, join, link, problem, section, select
from procnb.timeline.access import queue_of
from procnb.views.focus import key_of
from procnb.views.frames import LiveFrame

SAID = 8  # activations in the output panel


def header(frame: LiveFrame) -> Html:
    focus, run = frame.focus, frame.run
    if focus.process:
        shape = frame.painted[0] or {}
        state = badge("failed", "not ready") if shape["faults"] else badge("done", "ready")
        return h("div.bar-top", h("span.name", focus.process.name), state)
    if focus.thread is None:
        return Html()
    shown, status = frame.now or frame.painted[1], frame.now and frame.now.status
    names = dict.fromkeys((focus.viewed_branch, *focus.branch_names, *(other.branch for other in focus.family())))
    branch = select("Branch in view", "look", [(name, cut(name, 40)) for name in names], focus.viewed_branch)
    return h(
        "div.bar-top",
        focus.timeline is not None and link("‹ Threads", "open", None),
        h("span.name", shown.name if shown else focus.thread.name),
        status and badge(status, "held" if run and run.held else status, role="status", data_status=status),
        h("span.where", shown and h("span.hint", focus.thread.name, title="Thread"), branch),
        h("span.row.push", _buttons(frame)),
    )


def _buttons(frame: LiveFrame) -> list[Html]:
    run = frame.run
    if run is None or not LiveRun(run).alive:
        return [button("Refresh", "refresh", title="Read what other kernels have written")]
    key = key_of(run)
    holding = [button("Advance", "advance", key, kind="primary"), button("Release", "release", key)]
    return [*(holding if run.held else [button("Hold", "hold", key)]), button("Stop", "stop", key, kind="danger")]


def notices(frame: LiveFrame) -> Html:
    focus, run = frame.focus, frame.run
    found = [problem(focus.errors.get(place)) for place in ("view", "store")]
    if focus.thread and (trouble := queue_of(focus.thread).trouble):
        found.append(problem(f"Not saved. {trouble}"))
    if frame.now and (error := frame.now.error):
        again = (
            run
            and error.step
            and button("Rerun", "rerun_failed", key_of(run), title="With the step's code as it is now")
        )
        found.append(h("div.problem.row", h("span", cut(str(error), 600)), again, role="alert"))
    if run:
        found += [h("div.notice", "⚠ ", text) for text in LiveRun(run).notices()[-3:]]
        if run.held or (run.status == "completed" and frame.now and frame.now.unconsumed):
            found += [
                h("div.notice", line) for line in run.explain().splitlines()[1:4] if "held" in line or "join" in line
            ]
    return join(found)


@lru_cache(maxsize=8)
def _blank_svg(drawing: Diagram, ran: bool) -> Html:
    return graph.svg(drawing, {} if ran else None, clickable=ran)


def canvas(frame: LiveFrame, *, static: bool = False) -> Html:
    """The graph. In a widget it is sent once for each shape, and `marks` then colours it."""
    shape, drawing = frame.painted[0], frame.diagram
    found = [*shape["faults"], *shape.get("mismatches", ())] if shape else []
    faults = h("ul.faults", [h("li", "⚠ ", fault) for fault in found[:20]]) if found else None
    if drawing is None:
        return join(faults)
    try:
        picture = graph.svg(drawing, frame.marks) if static else _blank_svg(drawing, frame.marks is not None)
    except CannotDraw as error:
        return join(h("div.notice", str(error)), faults)
    zoom = [("−", "out", "Zoom out"), ("+", "in", "Zoom in"), ("Fit", "fit", "Fit the graph")]
    tools = h(
        "div.zoom",
        [h("button.button.icon", sign, type="button", data_zoom=how, aria_label=label) for sign, how, label in zoom],
    )
    return join(h("div.stage", h("div.viewport", picture), tools), faults)


def marks(frame: LiveFrame) -> str:
    focus, run = frame.focus, frame.run
    breakpoints = sorted(run.breakpoints) if run else []
    return json.dumps({"steps": frame.marks, "step": focus.step, "breakpoints": breakpoints, "past": bool(focus.entry)})


def pauses(frame: LiveFrame, *, static: bool = False) -> Html:
    if not frame.now:
        return Html()
    key = key_of(frame.run) if frame.run and not static else None
    return controls.pause_cards(frame.now.questions, key, frame.focus.folds(), frame.focus.errors)


def sender(frame: LiveFrame) -> Html:
    run = frame.run
    if run is None or not LiveRun(run).alive or not (events := LiveRun(run).externals):
        return Html()
    return controls.sender(events, key_of(run), frame.focus.sent, frame.focus.errors.get("sender"))


def output(frame: LiveFrame) -> Html:
    said, folds = frame.live.output() if frame.live else [], frame.focus.folds()
    room = folds.room(("output",), SAID)
    more = len(said) > room and folds.more(("output",), "Earlier")
    return section("Output", activations.output(said[-room:], folds), tools=more) if said else Html()


def script(frame: LiveFrame) -> Html:
    if not (lines := list(frame.focus.script.lines)):
        return Html()
    copy = h("button.link", "Copy", type="button", data_copy=True)
    code = h("pre.code.script", "\n".join(lines), data_follow=True, tabindex=0, aria_label="The same in Python")
    return section("The same in Python", code, tools=copy)


PANELS: dict[str, Callable[[LiveFrame], str]] = {
    panel.__name__: panel for panel in (header, notices, canvas, marks, pauses, sender, output, script)
}
