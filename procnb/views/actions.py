"""What clicks do. The page sends an action's name and plain data, never code or SQL."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from procnb.errors import InvalidState, NotFound
from procnb.inspect.live import LiveRun
from procnb.render import forms
from procnb.runtime.run import Run
from procnb.timeline.stores.base import Row
from procnb.values import Tree, freeze, thaw
from procnb.views.focus import Focus, breaks_at, key_of
from procnb.views.frames import StoredFrame
from procnb.views.script import literal, variable

# Looking


def choose(focus: Focus, row: Row | None) -> None:
    """Select an entry. The branch in view stays, if the entry is on the way to its head."""
    if row is not None:
        frame = StoredFrame(focus)
        if not any(span.branch == row.branch and row.seq <= span.last for span in frame.lineage):
            focus.branch = row.branch
    focus.entry, focus.editing = row, None
    focus.offsets = {name: offset for name, offset in focus.offsets.items() if name == "threads"}


def entry(focus: Focus, id: str | None, _: Any) -> None:
    choose(focus, None if id is None else focus.reader().row(str(id)))


def look(focus: Focus, named: str | None, chosen: str | None) -> None:
    focus.branch = str(named or chosen)
    choose(focus, None)


def scrub(focus: Focus, _: Any, at: str) -> None:
    for row in focus.reader().rows(spans=StoredFrame(focus).lineage, limit=1, offset=max(0, int(at) - 1)):
        choose(focus, row)


def nudge(focus: Focus, by: int, _: Any) -> None:
    frame = StoredFrame(focus)
    if frame.selected is None:
        return
    if by < 0:
        spans = frame.index.lineage(frame.selected)
        choose(focus, frame.thread.reader.rows(spans=spans, newest_first=True, limit=2)[-1])
    else:
        ahead = [span._replace(first=frame.selected.seq + 1) for span in frame.lineage]
        choose(focus, next(iter(frame.thread.reader.rows(spans=ahead, limit=1)), None))


def step(focus: Focus, path: str | None, _: Any) -> None:
    focus.step = None if path in (None, focus.step) else str(path)
    focus.offsets.pop("history", None)


def set_filter(focus: Focus, name: str, text: str) -> None:
    if name == "step":
        focus.step = str(text) or None
    else:
        focus.filters[name] = str(text).replace("\0", "")
    focus.offsets["threads" if name == "thread" else "history"] = 0


def _pager(name: str) -> Callable[[Focus, int, Any], None]:
    def page(focus: Focus, offset: int, _: Any) -> None:
        focus.offsets[name] = max(0, int(offset))

    return page


def unfold(focus: Focus, stretch: tuple[str, int], _: Any) -> None:
    focus.unfolded[str(stretch[0]), int(stretch[1])] = None


def fold(focus: Focus, change: tuple[list[Any], int], _: Any) -> None:
    focus.levels[tuple(change[0])] = int(change[1])


def edit(focus: Focus, address: list[Any] | None, _: Any) -> None:
    if address and focus.loaded:
        focus.entry = focus.loaded.row  # the head may move on while they type
    focus.editing = tuple(address) if address else None


def compare(focus: Focus, _: Any, id: str | None) -> None:
    focus.compared = focus.reader().row(str(id)) if id else None
    if focus.compared and focus.loaded and focus.thread and focus.compared.id != focus.loaded.row.id:
        focus.script.lines.append(f"{_thread_name(focus)}.diff({focus.compared.id!r}, {focus.loaded.row.id!r})")


def open_thread(focus: Focus, name: str | None, _: Any) -> None:
    assert focus.timeline
    thread = None if name is None else focus.timeline.thread(name)
    vars(focus).update(vars(Focus(timeline=focus.timeline, thread=thread, script=focus.script)))


# Moving the thread's cursors, and branching


def _thread_name(focus: Focus) -> str:
    assert focus.thread
    if name := variable(focus.thread):
        return name
    if focus.runs:
        return f"{focus.script.relative(focus.runs[0]) or 'run'}.thread"
    return f"{variable(focus.thread.timeline) or 'timeline'}.thread({focus.thread.name!r})"


def _on_thread(method: str) -> Callable[[Focus, str, Any], None]:
    def move(focus: Focus, argument: str, _: Any) -> None:
        getattr(focus.thread, method)(argument)
        focus.script.lines.append(f"{_thread_name(focus)}.{method}({argument!r})")

    return move


def _branch_off(focus: Focus, method: str, *args: Any, run: Run | None = None, **options: Any) -> None:
    if (run := run or focus.forker) is None:
        raise InvalidState("No run of this thread is in this kernel. Start one with flow.restore(entry).")
    made = focus.script.call(run, method, *args, **options)
    focus.runs.append(made)
    focus.branch = made.branch
    focus.filters.pop("branch", None)
    choose(focus, None)


def fork(focus: Focus, id: str, _: Any) -> None:
    _branch_off(focus, "fork", at=str(id))


def rerun(focus: Focus, id: str, _: Any) -> None:
    _branch_off(focus, "rerun", focus.reader().row(str(id)).step, at=str(id))


def rerun_failed(focus: Focus, key: str, _: Any) -> None:
    _branch_off(focus, "rerun", run=_run(focus, key))


def fork_edited(focus: Focus, address: list[Any], filled: dict[str, str]) -> None:
    loaded, (root, key, *path) = focus.loaded, address
    assert loaded and loaded.state
    if root == "inputs":
        old = next(one for one in loaded.record.activations[::-1] if one.step == loaded.row.step).inputs[key]
    else:
        old = (loaded.state.context if root == "context" else loaded.state.states)[key]
    edited: Any = {key: thaw(_replaced(old, path, filled["text"]))}
    if root == "inputs":
        _branch_off(focus, "rerun", loaded.row.step, at=loaded.row.id, inputs=edited)
        return
    _branch_off(focus, "fork", "edited", at=loaded.row.id, **{"context" if root == "context" else "states": edited})
    lines, whole = focus.script.lines, literal(edited[key])
    if path and len(whole) > 200:  # say what changed, not all that did not
        source = f"context[{key!r}]" if root == "context" else f"step_states[{key!r}].state"
        target, leaf = "value", old
        for part in path:
            target += f".{part}" if type(leaf) is dict and "$" in leaf else f"[{part!r}]"
            leaf = leaf[part]
        forked = lines.pop().replace(whole, "value")
        lines.append(f"value = {_thread_name(focus)}.load({loaded.row.id!r}).data.{source}")
        lines.extend([f"{target} = {literal(thaw(_replaced(leaf, [], filled['text'])))}", forked])


def _replaced(tree: Tree, path: list[Any], text: str) -> Tree:
    if path:
        copy = tree.copy()
        copy[path[0]] = _replaced(tree[path[0]], path[1:], text)
        return copy
    try:
        return freeze(text if isinstance(tree, str) else json.loads(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"That is not JSON: {error.msg}, at column {error.colno}. Text needs double quotes.") from None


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


def resume(focus: Focus, names: tuple[str, str], filled: dict[str, str]) -> None:
    run = _run(focus, names[0])
    asking = {question.id: question for question in LiveRun(run).state().questions}
    if question := asking.get(names[1]):  # else it is the second of a double click
        which = {"pause": names[1]} if len(asking) > 1 else {}
        focus.script.call(run, "resume", forms.answer(question.form, filled), **which)
        focus.entry = None


def send(focus: Focus, key: str, filled: dict[str, str]) -> None:
    run = _run(focus, key)
    event = LiveRun(run).externals[int(filled["event"])]
    if not focus.script.call(run, "send", event, forms.json_or_text(filled["data"]) if filled["data"] else None):
        raise InvalidState("The run has ended, so nothing was sent.")
    focus.sent += 1


def toggle_breakpoint(focus: Focus, path: str, _: Any) -> None:
    run = focus.run
    if run is None or not LiveRun(run).alive:
        raise InvalidState("No run is alive on this branch. Fork first, or start with breakpoints=.")
    focus.script.call(run, "set_breakpoint", path, **({"on": False} if breaks_at(run, path) else {}))


Action = Callable[[Focus, Any, Any], None]
# These need no store, so they work while one is slow.
IMMEDIATE: dict[str, Action] = {name: _control(name) for name in ("stop", "hold", "advance", "release")}
IMMEDIATE |= {"resume": resume, "send": send, "toggle_breakpoint": toggle_breakpoint, "fold": fold}
STORED: dict[str, Action] = {f"page_{name}": _pager(name) for name in ("history", "branches", "threads")}
STORED |= {one.__name__: one for one in (entry, look, scrub, nudge, step, unfold, edit, compare)}
STORED |= {one.__name__: one for one in (fork, rerun, rerun_failed, fork_edited)}
STORED |= {"goto": _on_thread("goto"), "switch": _on_thread("switch_branch"), "filter": set_filter}
STORED |= {"open": open_thread, "refresh": lambda *_: None}


def place_of_error(name: str, argument: Any) -> str:
    if name == "resume":
        return "/".join(argument)
    in_inspector = dict.fromkeys(("fork", "rerun", "goto", "switch", "compare"), "inspector")
    return (in_inspector | {"send": "sender", "fork_edited": "editor"}).get(name, "view")
