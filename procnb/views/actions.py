"""What clicks do. The page sends an action's name and plain data, never code or SQL."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any

from procnb.engine import expects
from procnb.engine.snapshot.reading import Question
from procnb.errors import InvalidState, NotFound
from procnb.inspect.causes import History
from procnb.inspect.live import LiveRun
from procnb.render import fields
from procnb.render.branch_table import Order
from procnb.runtime.run import Run
from procnb.timeline.access import opened, reader_of
from procnb.timeline.entry import Entry
from procnb.timeline.index import ref_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread, entry_id
from procnb.values import MISSING, children, freeze, thaw, thaw_for_step, validating
from procnb.views import filling
from procnb.views.editing import replaced
from procnb.views.focus import Focus, Side, breaks_at, key_of
from procnb.views.frames import StoredFrame
from procnb.views.script import Code, Given, those

_openings = itertools.count()

# Looking


def choose(focus: Focus, row: Row | None) -> None:
    """Select an entry. The branch in view stays, if the entry is on the way to its head."""
    if row is not None:
        frame = StoredFrame(focus)
        if not any(span.branch == row.branch and row.seq <= span.last for span in frame.lineage):
            focus.branch = row.branch
    focus.entry, focus.editing, focus.against, focus.stop = row, None, None, None
    focus.offsets = {name: offset for name, offset in focus.offsets.items() if name == "threads"}


def entry(focus: Focus, id: str | None, _: Any) -> None:
    choose(focus, None if id is None else focus.reader().row(str(id)))


def look(focus: Focus, named: str | None, chosen: str | None) -> None:
    focus.branch, focus.why = str(named or chosen), None
    focus.filters.pop("branch", None)
    choose(focus, None)


def step(focus: Focus, path: str | None, _: Any) -> None:
    focus.step = None if path in (None, focus.step) else str(path)
    focus.offsets.pop("history", None)


def set_filter(focus: Focus, name: str, text: str) -> None:
    if name == "branch" and text:
        look(focus, text, None)
    elif name == "step":
        focus.step = str(text) or None
    else:
        focus.filters[name] = str(text).replace("\0", "")
    focus.offsets["threads" if name == "thread" else "history"] = 0


def _pager(name: str) -> Callable[[Focus, int, Any], None]:
    def page(focus: Focus, offset: int, _: Any) -> None:
        focus.offsets[name] = max(0, int(offset))

    return page


def sort(focus: Focus, order: tuple[str, bool], _: Any) -> None:
    focus.order = Order(str(order[0]), bool(order[1]))


def unfold(focus: Focus, stretch: tuple[str, int], _: Any) -> None:
    focus.unfolded[str(stretch[0]), int(stretch[1])] = None


def fold(focus: Focus, change: tuple[list[Any], int], _: Any) -> None:
    focus.levels[tuple(change[0])] = int(change[1])


def edit(focus: Focus, address: list[Any] | None, _: Any) -> None:
    if address and focus.loaded:
        focus.entry = focus.loaded.row  # the head may move on while they type
    focus.editing, focus.opening = tuple(address) if address else None, next(_openings)


def compare(focus: Focus, _: Any, id: str | None) -> None:
    assert focus.thread
    focus.compared, focus.against = Side(focus.thread, focus.reader().row(str(id))) if id else None, None
    focus.compared_at = focus.call_id
    if id and focus.stop and (tip := StoredFrame(focus).tip):  # a call stands for its whole branch
        focus.against = Side(focus.thread, focus.reader().marked(tip))
    if focus.compared and (other := focus.against or focus.loaded) and focus.compared.row.id != other.row.id:
        old, new = _entry(focus, focus.compared.row), _entry(focus, other.row)
        focus.script.lines.append([*_thread(focus), ".diff(", *old.code, ", ", *new.code, ")"])


def side_of(given: Entry | Run | str, thread: Thread) -> Side:
    """A run or a branch's name stands for the head of that branch. An id is looked for in `thread`."""
    if isinstance(given, (Run, Entry)):
        thread = given.thread if isinstance(given, Run) else opened(given)[0]
    reader, name = reader_of(thread), given.branch if isinstance(given, Run) else entry_id(given)
    line = None if isinstance(given, Entry) else reader.index().lines.get(name)
    return Side(thread, reader.row(line.tip.id if line and line.tip else name))


def set_side_by_side(focus: Focus, old: Side, new: Side, *, at: str | None = None) -> None:
    """`at` is the id of a call of either side, at which the comparison opens."""
    if new.thread == focus.thread:
        choose(focus, new.row)
    focus.compared, focus.against = old, None if new.thread == focus.thread else new
    focus.compared_at = at


def why(focus: Focus, address: list[str] | None, _: Any) -> None:
    if address is None or focus.loaded is None:
        focus.why = None
        return
    row = focus.loaded.row
    history = History(focus.reader(), StoredFrame(focus).index.lineage(ref_of(row)))
    focus.why, focus.evidence = history.explain(row, address), []


def open_thread(focus: Focus, names: str | list[str] | None, _: Any) -> None:
    assert focus.timeline
    name, branch = names if isinstance(names, list) else (names, None)
    thread = None if name is None else focus.timeline.thread(name)
    vars(focus).update(vars(Focus(timeline=focus.timeline, thread=thread, branch=branch, script=focus.script)))


# Moving the thread's cursors, and branching


def _thread(focus: Focus) -> Code:
    assert focus.thread
    return focus.script.thread(focus.thread, focus.runs)


def _entry(focus: Focus, row: Row) -> Given:
    assert focus.thread
    return focus.script.entry(row, focus.thread, [*filter(None, [focus.run]), *focus.runs])


def goto(focus: Focus, id: str, _: Any) -> None:
    assert focus.thread
    given = _entry(focus, focus.reader().row(str(id)))
    focus.thread.goto(given.value)
    focus.script.lines.append([*_thread(focus), ".goto(", *given.code, ")"])


def switch(focus: Focus, name: str, _: Any) -> None:
    assert focus.thread
    focus.thread.switch_branch(name)
    named = focus.script.branch(name, focus.thread, focus.runs)
    focus.script.lines.append([*_thread(focus), ".switch_branch(", *named, ")"])


def branch_off(focus: Focus, method: str, *args: Any, run: Run | None = None, **options: Any) -> None:
    if (run := run or focus.forker) is None:
        raise InvalidState("No run of this thread is in this kernel. Start one with flow.restore(entry).")
    made = focus.script.call(run, method, *args, **options)
    focus.runs.append(made)
    look(focus, made.branch, None)


def fork(focus: Focus, id: str, _: Any) -> None:
    branch_off(focus, "fork", at=_entry(focus, focus.reader().row(str(id))))


def rerun(focus: Focus, id: str, _: Any) -> None:
    row = focus.reader().row(str(id))
    branch_off(focus, "rerun", row.step, at=_entry(focus, row))


def rerun_failed(focus: Focus, key: str, _: Any) -> None:
    branch_off(focus, "rerun", run=_run(focus, key))


def fork_edited(focus: Focus, address: list[Any], filled: dict[str, str]) -> None:
    loaded, (root, key, *path), script = focus.loaded, address, focus.script
    if focus.editing != tuple(address) or not (loaded and loaded.state):
        raise InvalidState("That editor has been closed, so no fork was made.")
    if root == "inputs":
        old = next(one for one in loaded.record.activations[::-1] if one.step == loaded.row.step).inputs[key]
    else:
        old = (loaded.state.context if root == "context" else loaded.state.states)[key]
    part = reduce(lambda tree, name: (children(tree) or {})[name], path, old)
    new = replaced(thaw_for_step(old, key), path, filling.read(fields.of_value(part), filled))
    at = _entry(focus, loaded.row)
    if root == "inputs":
        branch_off(focus, "rerun", loaded.row.step, at=at, inputs={key: new})
        return
    held = f"context[{key!r}]" if root == "context" else f"step_states[{key!r}].state"
    name = script.bind(object(), "old", [*_thread(focus), ".load(", *at.code, f").data.{held}"]) if path else ""
    edit = Given({key: new}, [f"{{{key!r}: {script.source.of_edit(name, path, freeze(new))}}}"])
    branch_off(focus, "fork", "edited", at=at, **{root: edit})  # type: ignore[arg-type]


# Steering a run


def _run(focus: Focus, key: str) -> Run:
    for run in focus.family():
        if key_of(run) == key:
            if run not in focus.runs:
                focus.branch = focus.viewed_branch
                focus.runs.append(run)  # so that its output stays in view once it has ended
            return run
    raise NotFound("That run has ended.")


def _control(method: str) -> Callable[[Focus, str, Any], None]:
    return lambda focus, key, _: focus.script.call(_run(focus, key), method)


def _follow(focus: Focus) -> None:
    """Show what comes of an answer or an event, unless an editor is open on the selected entry."""
    if focus.editing is None:
        focus.entry = focus.stop = None


def resume(focus: Focus, names: tuple[str, str], filled: dict[str, str]) -> None:
    """Answers the card's question, and each equal one that is ticked on it."""
    run = _run(focus, names[0])
    asking = {question.id: question for question in LiveRun(run).state().questions}
    ids = [names[1], *(name.removeprefix("also:") for name in filled if name.startswith("also:"))]
    if not asking.keys() >= set(ids):
        which = "That question" if names[1] not in asking else "One of the ticked questions"
        raise InvalidState(f"{which} is no longer open, so this answer was not taken.")
    answer = filling.answer(asking[names[1]], filled, is_shared=len(ids) > 1)
    is_alone = len(asking) == 1
    for id in ids:
        alike, place = _alike(run, asking[id], list(asking.values()))
        question = asking.pop(id)
        pause = {} if is_alone else {"pause": Given(id, [*alike, f"[{place}]"])}
        focus.script.call(run, "resume", answer, **pause)
        if question.form["kind"] == "repeat":  # a timeline remembers this answer, so a new run may not ask
            focus.script.only_if([run, f".pause_reason == {question.reason!r}"] if is_alone else alike)
    _follow(focus)


def _alike(run: Run, question: Question, open_now: list[Question]) -> tuple[Code, int]:
    """The pauses that are like it, and its place among them. Its id depends on which step came to ask first."""
    names = ["step"] + ["item"] * (question.item is not None)

    def alike() -> list[str]:
        return [one.id for one in open_now if all(getattr(one, name) == getattr(question, name) for name in names)]

    names += ["reason"] * (len(alike()) > 1 or question.form["kind"] == "repeat")
    return those(question, names, [run, ".pauses"]), alike().index(question.id)


def send(focus: Focus, key: str, filled: dict[str, str]) -> None:
    run = _run(focus, key)
    event = LiveRun(run).externals[int(filled["event"])]
    annotation, data = LiveRun(run).takes(event), []
    if annotation is not MISSING:
        form = expects.of_annotation(annotation)
        given = filling.read(fields.of_annotation(annotation), filled)
        data.append(validating.validated(annotation, given) if "type" in form else thaw(expects.accept(form, given)))
    if not focus.script.call(run, "send", event, *data):
        raise InvalidState("The run has ended, so nothing was sent.")
    _follow(focus)


def toggle_breakpoint(focus: Focus, path: str, _: Any) -> None:
    run = focus.run
    if run is None or not LiveRun(run).alive:
        raise InvalidState("No run is alive on this branch. Fork first, or start with breakpoints=.")
    focus.script.call(run, "set_breakpoint", path, **({"on": False} if breaks_at(run, path) else {}))


Action = Callable[[Focus, Any, Any], None]
# These need no store, so they work while one is slow.
IMMEDIATE: dict[str, Action] = {name: _control(name) for name in ("stop", "hold", "advance", "release")}
IMMEDIATE |= {
    "fold": fold,
    "resume": resume,
    "send": send,
    "toggle_breakpoint": toggle_breakpoint,
}
STORED: dict[str, Action] = {f"page_{name}": _pager(name) for name in ("history", "branches", "threads")}
STORED |= {one.__name__: one for one in (entry, look, step, sort, unfold, edit, compare, why)}
STORED |= {one.__name__: one for one in (fork, rerun, rerun_failed, fork_edited, goto, switch)}
STORED |= {"filter": set_filter}
STORED |= {"open": open_thread, "refresh": lambda *_: None}


def place_of_error(name: str) -> str:
    return "inspector" if name in ("fork", "fork_call", "rerun", "goto", "switch", "compare", "why") else "view"
