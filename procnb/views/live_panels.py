"""The panels that need no store: status, graph, pauses, sender, output and the script."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cached_property, lru_cache

from procnb.engine.snapshot.shape import Shape, shape_of
from procnb.render import activations, controls, graph
from procnb.render.diagram import Diagram, diagram
from procnb.render.layout import CannotDraw
from procnb.render.marks import NodeStatus, marks_of
from procnb.render.markup import Html, badge, button, cut, h, join, link, problem, section, select
from procnb.values import Tree, thaw
from procnb.views.focus import Focus, key_of, shape_of_run

SAID = 8  # activations in the output panel


class Moment:
    """One look at the focus, from which all the panels of one redraw are made."""

    def __init__(self, focus: Focus) -> None:
        self.focus, self.run, self.scene = focus, focus.run, focus.scene

    @cached_property
    def now(self) -> Tree:
        """The snapshot at the head of the branch in view, if that is at hand."""
        if self.run:
            return self.run._driver.now()[0]
        return self.scene.tree if self.scene and self.scene.shape and not self.focus.entry else None

    @cached_property
    def painted(self) -> tuple[Shape | None, Tree]:
        """What the graph shows."""
        if self.focus.process:
            return shape_of(self.focus.process._flow()), None
        if self.run and not (self.focus.entry and self.scene):
            return shape_of_run(self.run), self.now
        return (self.scene.shape, self.scene.tree) if self.scene and self.scene.shape else (None, None)

    @cached_property
    def diagram(self) -> Diagram | None:
        shape, tree = self.painted
        return diagram(shape, tree["$edges"] if tree else ()) if shape and shape["steps"] else None

    @cached_property
    def marks(self) -> dict[str, NodeStatus] | None:
        return self.painted[1] and marks_of(self.painted[1])


def header(moment: Moment) -> Html:
    focus, run = moment.focus, moment.run
    if focus.process:
        shape = moment.painted[0] or {}
        state = badge("failed", "not ready") if shape["faults"] else badge("done", "ready")
        return h("div.bar-top", h("span.name", focus.process.name), state)
    if focus.thread is None:
        return Html()
    tree = moment.now or moment.painted[1]
    status = tree and (moment.now or {}).get("status")
    names = dict.fromkeys((focus.viewed_branch, *focus.branch_names, *(other.branch for other in focus.family())))
    branch = select("Branch in view", "look", [(name, cut(name, 40)) for name in names], focus.viewed_branch)
    return h(
        "div.bar-top",
        focus.timeline is not None and link("‹ Threads", "open", None),
        h("span.name", tree["process_name"] if tree else focus.thread.name),
        status and badge(status, "held" if run and run.held else status, role="status", data_status=status),
        h("span.where", tree and h("span.hint", focus.thread.name, title="Thread"), branch),
        h("span.row.push", _buttons(moment)),
    )


def _buttons(moment: Moment) -> list[Html]:
    run = moment.run
    if run is None or run._driver.state.ended:
        return [button("Refresh", "refresh", title="Read what other kernels have written")]
    key = key_of(run)
    holding = [button("Advance", "advance", key, kind="primary"), button("Release", "release", key)]
    return [*(holding if run.held else [button("Hold", "hold", key)]), button("Stop", "stop", key, kind="danger")]


def notices(moment: Moment) -> Html:
    focus, run = moment.focus, moment.run
    found = [problem(focus.errors.get(place)) for place in ("view", "store")]
    if focus.thread and (trouble := focus.thread._queue.trouble):
        found.append(problem(f"Not saved. {trouble}"))
    if moment.now and (error := moment.now["error"]):
        again = (
            run
            and error["step"]
            and button("Rerun", "rerun_failed", key_of(run), title="With the step's code as it is now")
        )
        found.append(h("div.problem.row", h("span", cut(str(thaw(error | {"inputs": {}})), 600)), again, role="alert"))
    if run:
        found += [h("div.notice", "⚠ ", text) for text in list(run._driver.subscribers.notices)[-3:]]
        if run.held or (run.status == "completed" and moment.now["$work"]):
            found += [
                h("div.notice", line) for line in run.explain().splitlines()[1:4] if "held" in line or "join" in line
            ]
    return join(found)


@lru_cache(maxsize=8)
def _blank_svg(drawing: Diagram, ran: bool) -> Html:
    return graph.svg(drawing, {} if ran else None, clickable=ran)


def canvas(moment: Moment, *, static: bool = False) -> Html:
    """The graph. In a widget it is sent once for each shape, and `marks` then colours it."""
    shape, drawing = moment.painted[0], moment.diagram
    faults = (
        h("ul.faults", [h("li", "⚠ ", fault) for fault in shape["faults"][:20]]) if shape and shape["faults"] else None
    )
    if drawing is None:
        return join(faults)
    try:
        picture = graph.svg(drawing, moment.marks) if static else _blank_svg(drawing, moment.marks is not None)
    except CannotDraw as error:
        return join(h("div.notice", str(error)), faults)
    zoom = [("−", "out", "Zoom out"), ("+", "in", "Zoom in"), ("Fit", "fit", "Fit the graph")]
    tools = h(
        "div.zoom",
        [h("button.button.icon", sign, type="button", data_zoom=how, aria_label=label) for sign, how, label in zoom],
    )
    return join(h("div.stage", h("div.viewport", picture), tools), faults)


def marks(moment: Moment) -> str:
    focus, run = moment.focus, moment.run
    breakpoints = sorted(run.breakpoints) if run else []
    return json.dumps(
        {"steps": moment.marks, "step": focus.step, "breakpoints": breakpoints, "past": bool(focus.entry)}
    )


def pauses(moment: Moment, *, static: bool = False) -> Html:
    if not moment.now:
        return Html()
    key = key_of(moment.run) if moment.run and not static else None
    return controls.pause_cards(moment.now, key, moment.focus.folds(), moment.focus.errors)


def sender(moment: Moment) -> Html:
    run = moment.run
    if run is None or run._driver.state.ended or not (events := run._driver.state.root.flow.externals):
        return Html()
    return controls.sender(events, key_of(run), moment.focus.sent, moment.focus.errors.get("sender"))


def output(moment: Moment) -> Html:
    if moment.run is None:
        return Html()
    driver, folds = moment.run._driver, moment.focus.folds()
    with driver.lock:
        running = [
            attempt.trace for attempt in driver.attempts.values() if attempt.trace.output or attempt.trace.stream
        ]
        traces = [*driver.subscribers.recent, *running]
    room = folds.room(("output",), SAID)
    more = len(traces) > room and folds.more(("output",), "Earlier")
    return (
        section("Output", activations.output([t.record() for t in traces[-room:]], folds), tools=more)
        if traces
        else Html()
    )


def script(moment: Moment) -> Html:
    if not (lines := list(moment.focus.script.lines)):
        return Html()
    copy = h("button.link", "Copy", type="button", data_copy=True)
    code = h("pre.code.script", "\n".join(lines), data_follow=True, tabindex=0, aria_label="The same in Python")
    return section("The same in Python", code, tools=copy)


PANELS: dict[str, Callable[[Moment], str]] = {
    panel.__name__: panel for panel in (header, notices, canvas, marks, pauses, sender, output, script)
}
