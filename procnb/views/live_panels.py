"""The panels that need no store: status, graph, pauses, conversation, sender, output and the script."""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable
from functools import partial

from procnb.inspect.conversation import woven
from procnb.inspect.live import LiveRun
from procnb.render import activations, call_cards, call_editor, controls
from procnb.render.fields import of_annotation
from procnb.render.markup import Html, badge, button, counted, cut, h, join, link, problem, section, select
from procnb.runtime.calls.usage import Usage
from procnb.runtime.run import Run
from procnb.timeline.access import queue_of
from procnb.values import MISSING
from procnb.views.canvas import canvas
from procnb.views.focus import key_of
from procnb.views.frames import LiveFrame

SAID = 8  # activations in the output panel
_senders: weakref.WeakKeyDictionary[Run, tuple[object, Html]] = weakref.WeakKeyDictionary()
_NOTHING_RAN = (
    "No step ran on this branch, since none was left at that entry. "
    "To see what a change does, select an entry before the step that reads it, or rerun that step."
)


def header(frame: LiveFrame) -> Html:
    focus, run = frame.focus, frame.run
    if focus.process:
        shape = frame.painted[0] or {}
        state = badge("failed", "not ready") if shape["faults"] else badge("done", "ready")
        state = badge("paused", counted(len(frame.warnings), "warning")) if frame.warnings else state
        return h("div.bar-top", h("span.name", focus.process.name), state)
    if focus.thread is None:
        return Html()
    shown, status = frame.now or frame.painted[1], frame.now and frame.now.status
    names = dict.fromkeys((focus.viewed_branch, *focus.branch_names, *(other.branch for other in focus.family())))
    branch = select("Branch in view", "look", [(name, cut(name, 40)) for name in names], focus.viewed_branch)
    stored = focus.calls.by_branch.get(focus.viewed_branch, Usage())
    return h(
        "div.bar-top",
        focus.timeline is not None and link("‹ Threads", "open", None),
        h("span.name", shown.name if shown else focus.thread.name),
        status and badge(status, "held" if run and run.held else status, role="status", data_status=status),
        h("span.where", shown and h("span.hint", focus.thread.name, title="Thread"), branch),
        call_cards.totals(max(stored, run.usage if run else stored, key=lambda usage: usage.calls)),
        not focus.still and h("span.row.push", _buttons(frame)),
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
    found = [problem(focus.error_at(place)) for place in ("view", "store")]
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
    if run and run in focus.runs[1:] and not focus.still:
        found.append(_of_a_fork(frame, run))
    return join(found)


def _of_a_fork(frame: LiveFrame, run: Run) -> Html:
    way = frame.focus.script.way_to(run) or "views.Dashboard(...).selection.run"
    is_over = run.status == "completed" and not LiveRun(run).has_run_a_step
    return join(
        is_over and h("div.notice", _NOTHING_RAN, role="note"),
        h("div.tip", "In Python, this run is ", h("code", way), "."),
    )


def marks(frame: LiveFrame) -> str:
    focus, run = frame.focus, frame.run
    breakpoints = sorted(run.breakpoints) if run else []
    return json.dumps({"steps": frame.marks, "step": focus.step, "breakpoints": breakpoints, "past": bool(focus.entry)})


def pauses(frame: LiveFrame) -> Html:
    focus = frame.focus
    if not frame.now:
        return Html()
    key = key_of(frame.run) if frame.run and not focus.still else None
    # A new card comes last, so that it never pushes one that is being filled in out of view.
    asking = sorted(frame.now.questions, key=lambda one: focus.cards.get(one.id, len(focus.cards)))
    focus.cards = {one.id: at for at, one in enumerate(asking)}
    return controls.pause_cards(asking, frame.now, frame.live.shape if frame.live else focus.shape, key, focus.folds())


def sender(frame: LiveFrame) -> Html:
    run = frame.run
    if run is None or not LiveRun(run).alive or not LiveRun(run).externals:
        return Html()
    takes = {event: LiveRun(run).takes(event) for event in LiveRun(run).externals}
    if run not in _senders or _senders[run][0] != takes:
        events = {event: None if one is MISSING else of_annotation(one) for event, one in takes.items()}
        _senders[run] = takes, controls.sender(events, key_of(run))
    return _senders[run][1]


def conversation(frame: LiveFrame) -> Html:
    focus, folds = frame.focus, frame.focus.folds()
    turns, oldest = list(focus.turns), focus.turns[0].at if focus.has_earlier_turns and focus.turns else 0
    if frame.live and not focus.entry:  # what is not stored yet
        known = {turn.id for turn in turns}
        turns += [turn for turn in frame.live.streams() if turn.id not in known and turn.at > oldest]
        turns.sort(key=lambda turn: turn.at)
    earlier = folds.more(("talk",), "Earlier") if focus.has_earlier_turns else None
    shown = woven(turns)
    tools = partial(call_editor.tools, folds=folds) if focus.forker and not focus.still else None
    return section("Conversation", call_cards.conversation(shown, folds, earlier, tools)) if shown else Html()


def output(frame: LiveFrame) -> Html:
    said, folds = frame.live.output() if frame.live else [], frame.focus.folds()
    said = [one for one in said if one.output or one.error or activations.is_cut_off(one)]
    room = folds.room(("output",), SAID)
    more = len(said) > room and folds.more(("output",), "Earlier")
    return section("Output", activations.output(said[-room:], folds), tools=more) if said else Html()


def script(frame: LiveFrame) -> Html:
    if not (text := frame.focus.script.text()):
        return Html()
    copy = h("button.link", "Copy", type="button", data_copy=True)
    code = h("pre.code.script", text, data_follow=True, tabindex=0, aria_label="The same in Python")
    return section("The same in Python", code, tools=copy)


PANELS: dict[str, Callable[[LiveFrame], str]] = {
    panel.__name__: panel for panel in (header, notices, canvas, marks, pauses, sender, conversation, output, script)
}
