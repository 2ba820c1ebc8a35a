"""What the clicks on a call do. Each fork is a call of `run.fork(at=call)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from procnb.errors import InvalidState, NotFound
from procnb.inspect.call_tree import merged
from procnb.inspect.turns import Turn
from procnb.render.call_editor import field_of
from procnb.render.fields import Field
from procnb.values import MISSING, thaw
from procnb.values.validating import Misfit
from procnb.views import actions, filling
from procnb.views.focus import Focus
from procnb.views.frames import StoredFrame
from procnb.views.script import Code, Given, those


def edit_call(focus: Focus, which: tuple[str, str] | None, _: Any) -> None:
    """`which` is the id of a turn, and the way to edit it. What is typed is kept while the user tries another way."""
    if not (which and focus.editing and focus.editing[:2] == ("call", which[0])):
        actions.edit(focus, None, None)
    focus.editing = ("call", *which) if which else None


def try_again(focus: Focus, id: str, _: Any) -> None:
    actions.branch_off(focus, "fork", "again", at=_call(focus, _turn(focus, id)))


def fork_call(focus: Focus, id: str, _: Any) -> None:
    """`id` is that of the selected call."""
    frame = StoredFrame(focus)
    actions.branch_off(
        focus, "fork", at=_call(focus, focus.places.turns(frame.thread, [frame.calls.outlines[str(id)]])[0])
    )


def fork_at_call(focus: Focus, which: tuple[str, str], filled: dict[str, str]) -> None:
    if focus.editing != ("call", *which):
        raise InvalidState("That editor has been closed, so no fork was made.")
    turn, way = _turn(focus, which[0]), which[1]
    field = field_of(turn, way)
    given = filling.read(field, filled)
    edit = given if way == "result" else _reply(given) if way == "reply" else _changes(field, given)
    options: dict[str, Any] = {way: edit}
    actions.branch_off(focus, "fork", "edited", at=_call(focus, turn), **options)


def _turn(focus: Focus, id: str) -> Turn:
    if found := next((turn for turn in merged(focus.turns) if turn.id == id and turn.call), None):
        return found
    raise NotFound("That call is no longer in view, so no fork was made.")


def _call(focus: Focus, turn: Turn) -> Given:
    """Of the records that one card stands for, it is the first that the branch still lists."""
    assert focus.thread and turn.call
    branch, outlines = focus.viewed_branch, StoredFrame(focus).calls.outlines
    calls = focus.thread.calls(branch)
    ids = {one.id for one in (*turn.earlier, turn.call)}
    places = [at for at, call in enumerate(calls) if call.id in ids]
    places = places or [  # an earlier entry is in view, and the step has been taken up again since
        at
        for at, call in enumerate(calls)
        if (one := outlines.get(call.id)) and (one.work, one.key) == (turn.work, turn.call.key)
    ]
    if not places:
        raise NotFound(f"That call is not part of the branch {branch!r}. Look at the branch that made it.")
    run = next((run for run in focus.script.named(focus.thread, focus.runs) if run.branch == branch), None)
    listed: Code = [run, ".calls"] if run else [*focus.script.thread(focus.thread, focus.runs), f".calls({branch!r})"]
    call = calls[places[0]]
    own = [one for one in calls if (one.step, one.item) == (call.step, call.item)]
    if len(own) < len(calls):  # the calls of several steps or items may begin in another order next time
        listed = those(call, ["step"] + ["item"] * (call.item is not None), listed)
    return Given(call, [*listed, f"[{own.index(call)}]"])


def _reply(given: Mapping[str, Any]) -> Any:
    text, rows = given["text"], given.get("tool calls", [])
    faults: dict[tuple[str, ...], str] = {
        ("tool calls", str(at), "arguments"): 'Give them by name, as in {"query": "tides"}.'
        for at, row in enumerate(rows)
        if not isinstance(row["arguments"], dict)
    }
    if faults or not (text or rows):
        raise Misfit(faults or {("text",): "A reply needs some text or a tool call."})
    return [text] * bool(text) + [(row["tool"], row["arguments"]) for row in rows] if rows else text


def _changes(field: Field, given: Mapping[str, Any]) -> dict[str, Any]:
    """Only what differs from the request. A box that was emptied leaves its setting out."""
    others = given.get("other settings", {})
    if not isinstance(others, dict):
        raise Misfit({("other settings",): 'Give them by name, as in {"max_tokens": 200}.'})
    if not given["model"].strip():
        raise Misfit({("model",): "Name a model."})
    changes = {}
    for part in field.parts:
        old, new = None if part.initial is MISSING else thaw(part.initial), given.get(str(part.key))
        if part.key != "other settings" and new != old:
            changes[str(part.key)] = None if new == "" else new.strip() if part.key == "model" and new else new
    if twice := changes.keys() & others.keys():
        raise Misfit({("other settings",): f"{min(twice)!r} is also changed in its own box. Keep one of the two."})
    if not changes | others:
        raise Misfit({(): "Nothing has been changed. To send the same request again, use Try again."})
    return changes | others


ACTIONS: dict[str, actions.Action] = {one.__name__: one for one in (edit_call, try_again, fork_call, fork_at_call)}
