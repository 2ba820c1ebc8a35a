"""Calls as a tree: each once however often its step was tried, and inside the tool or agent that made it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from procnb.inspect.records import CallRecord
from procnb.inspect.turns import Turn
from procnb.runtime.calls.kept import key_of


def merged(turns: Sequence[Turn]) -> list[Turn]:
    """A call that a later attempt took up keeps its place, and shows its newest record.

    But where a question about a repeat comes between two records of a once-only call, each keeps its own place.
    """
    found: list[Turn] = []
    places: dict[tuple[str, str], int] = {}
    for turn in turns:
        if turn.about == "repeat":
            places = {key: at for key, at in places.items() if not _is_once_only(found[at], turn.who)}
        call, place = turn.call, places.get((turn.work, turn.call.key)) if turn.call else None
        if call and place is not None and (old := found[place].call) and _takes_up(call, old):
            first = found[place]
            found[place] = turn._replace(at=first.at, id=first.id, earlier=(*first.earlier, old))
            continue
        if call and call.key:
            places[turn.work, call.key] = len(found)
        found.append(turn)
    return _with_streams_in_place(found)


def _with_streams_in_place(turns: list[Turn]) -> list[Turn]:
    """What a later attempt streamed before a call or question that kept its place goes before that."""
    places: dict[tuple[str, str | None], int] = {}
    order = []
    for at, turn in enumerate(turns):
        place = places.get((turn.who, turn.before)) if turn.before else None
        if place is not None and (call := turns[place].call) and call.id not in turn.may_repeat:
            place = None  # that is not this attempt's call
        order.append((at, True, at) if place is None else (place, False, at))
        if turn.call or (turn.key and turn.kind == "asked"):
            places[turn.who, turn.call.key if turn.call else turn.key] = at
    return [turns[at] for *_, at in sorted(order)]


def _is_once_only(turn: Turn, who: str) -> bool:
    return bool(turn.call and turn.call.once and turn.who == who)


def _takes_up(new: CallRecord, old: CallRecord) -> bool:
    if old.status == "unfinished" or new.late:
        return True
    return old.status == "done" and (new.reused or (bool(new.handoff) and new.handoff == old.handoff))


def nested(turns: Sequence[Turn]) -> list[Turn]:
    places = {one.id: at for at, turn in enumerate(turns) if turn.call for one in (*turn.earlier, turn.call) if one.id}
    askers: dict[tuple[str, str], list[int]] = {}  # the tools that a question was put in
    for at, turn in enumerate(turns):
        for base, occurrence, *_ in turn.call.inner if turn.call else ():
            askers.setdefault((turn.who, key_of(base, occurrence)), []).append(at)
    parents: list[int | None] = []
    handoffs: dict[tuple[str, str], int] = {}  # the latest with each key, in each activation
    for at, turn in enumerate(turns):
        parent = None
        if call := turn.call:
            parent = places.get(call.parent or "")
            if call.handoff:
                handoffs[turn.work, call.key] = at
            elif call.under:
                parent = handoffs.get((turn.work, call.under), parent)
        elif turn.key:
            parent = _asker(turns, askers.get((turn.who, turn.key), []), turn)
        parents.append(parent)
    _put_under_handoffs(turns, parents)
    children: dict[int | None, list[int]] = {}
    for at, parent in enumerate(parents):
        children.setdefault(parent, []).append(at)

    def grown(at: int) -> Turn:
        return turns[at]._replace(inside=tuple(map(grown, children[at]))) if at in children else turns[at]

    return list(map(grown, children.get(None, ())))


def _put_under_handoffs(turns: Sequence[Turn], parents: list[int | None]) -> None:
    """What a step asks or streams between a handoff and a call under that is under it too, or it would follow both."""
    handoffs: dict[str, int] = {}  # by step: that of its next call which is under one
    for at, turn in reversed(list(enumerate(turns))):
        parent, handoff = parents[at], handoffs.get(turn.who, at)
        if parent is not None and (call := turns[parent].call) and call.handoff:
            handoffs[turn.who] = parent
        elif turn.kind in ("asked", "answered", "streamed") and handoff < at and parent == parents[handoff]:
            parents[at] = handoff


def _asker(turns: Sequence[Turn], tools: list[int], question: Turn) -> int | None:
    """The innermost tool to end after the answer. In a fork or a restored run, it may begin after it too."""
    later = [(at, call) for at in tools if (call := turns[at].call) and call.ended_at >= question.at]
    outer = {call.parent for _, call in later}
    return next((at for at, call in later if call.id not in outer), None)


def flat(turns: Sequence[Turn]) -> Iterator[Turn]:
    for turn in turns:
        yield turn
        yield from flat(turn.inside)
