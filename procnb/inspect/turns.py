"""What one entry or one call adds to a conversation."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from procnb.engine.snapshot.reading import RunState
from procnb.inspect.chat_messages import Message, Part, asked_in, is_chat, is_message, messages_of, said_in
from procnb.inspect.records import Activation, CallRecord, Record, label_of, work_of
from procnb.timeline.stores.base import Row
from procnb.values import Tree, digest, same, thaw


class Turn(NamedTuple):
    at: float
    id: str
    kind: str  # sent, asked, answered, model, tool, streamed, kept (in the context) or returned
    who: str  # the step, with its map item; or the event
    messages: list[Message]
    call: CallRecord | None = None
    entry: str | None = None
    work: str = ""  # the activation that it is part of, on any branch and in any attempt
    key: str | None = None  # of the `ask` that it is part of
    about: str | None = None  # the kind of procnb's own question that it answers
    may_repeat: tuple[str, ...] = ()  # if it was streamed: the calls of its attempt
    before: str | None = None  # if it was streamed: the key of the call or question that came next
    is_mixed: bool = False  # it was streamed, and its record does not tell the step's text from the models'
    same_as: str | None = None  # if it was returned: the kind of the turn that has shown it
    heard: tuple[str, ...] = ()  # if it was kept: the works and turns that its activation had its inputs from
    reply: tuple[Message, ...] = ()  # if it is a model's: all that it said, with the tool calls that it asked for
    told: tuple[Part, ...] = ()  # if it is a model's: the tools' results that its prompt ends in
    is_unread: bool = False  # it is a model's, whose response holds no message that procnb knows
    is_shut: bool = False  # it is a chat that an agent returned, whose news its calls have shown
    request: Part | None = None  # if it is a tool's: the model's request for it
    earlier: tuple[CallRecord, ...] = ()  # the records of the same call in earlier attempts
    inside: tuple[Turn, ...] = ()  # what happened inside a tool, or after a handoff


def turn_of(call: CallRecord) -> Turn:
    turn = Turn(call.began_at, call.id or str(call.started_at), call.kind, call.label, [], call, work=call.work)
    if call.kind != "model":
        return turn
    said = said_in(call.response, call.encoding, call.format) if call.status != "failed" else []
    return turn._replace(
        messages=said,
        reply=tuple(said),
        told=_last_results(asked_in(call.request, call.format)),
        is_unread=not said and call.response is not None,
    )


def _last_results(prompt: list[Message]) -> tuple[Part, ...]:
    """Those that follow the last thing that the model said."""
    first = next((at + 1 for at in reversed(range(len(prompt))) if prompt[at].role == "assistant"), 0)
    return tuple(part for message in prompt[first:] for part in message.parts if part.kind == "result")


def streamed(one: Activation, entry: str | None = None) -> list[Turn]:
    """What the step itself streamed."""
    is_mixed = one.own_stream is None
    own = [(one.ended_at, one.stream, None)] if one.own_stream is None else one.own_stream
    return [
        as_streamed(one, f"{one.id}~{one.attempt}~{number}", at, text)._replace(
            entry=entry, may_repeat=tuple(one.calls), is_mixed=is_mixed, before=key
        )
        for number, (at, text, key) in enumerate(own)
        if text.strip()
    ]


def as_streamed(one: Activation, id: str, at: float, text: str) -> Turn:
    return Turn(at, id, "streamed", one.label, _said("assistant", text.strip()), work=work_of(one.id))


def _said(role: str, tree: Tree) -> list[Message]:
    if is_chat(tree) or is_message(tree):
        return [message for item in (tree if type(tree) is list else [tree]) for message in messages_of(item)]
    return [Message(role, [Part("text", tree) if isinstance(tree, str) and tree else Part("other", value=tree)])]


def turn_id(row: Row, kind: str, number: int) -> str:
    return f"{row.id}-{kind}-{number}"


def of_record(row: Row, record: Record) -> Iterator[Turn]:
    def turn(at: float, kind: str, who: str, messages: list[Message], number: int) -> Turn:
        return Turn(at, turn_id(row, kind, number), kind, who, messages, None, row.id)

    began = min((one.started_at for one in record.activations), default=row.created_at)  # format 2 has no `at`
    for i, event in enumerate(record.events):
        if event.source is None and (event.data is not None or event.name != "start"):
            yield turn(
                event.at or began, "sent", event.name, [] if event.data is None else _said("user", event.data), i
            )
    for i, given in enumerate(record.answers):
        at, who = given.at or began, label_of(given.step, given.item)
        if given.reason is not None:
            yield turn(at, "asked", who, _said("assistant", thaw(given.reason)), -1 - i)._replace(key=given.key)
        yield turn(at, "answered", who, _said("user", given.shown), i)._replace(key=given.key, about=given.about)
    for i, one in enumerate(record.activations):
        work = work_of(one.id)
        yield from (turn_of(call)._replace(who=one.label, work=work) for call in one.tools)
        if one.stream and not one.partial:
            yield from streamed(one, row.id)
        if one.status == "paused":
            data = [] if one.result["data"] is None else _said("assistant", one.result["data"])
            question = _said("assistant", thaw(one.result["reason"])) + data
            yield turn(one.ended_at, "asked", one.label, question, i)._replace(work=work)
        elif one.status == "done" and one.result is not None and not one.only_passes_on:
            yield turn(one.ended_at, "returned", one.label, _said("assistant", one.result), i)._replace(work=work)


def kept(row: Row, record: Record, before: Tree, after: Tree) -> Iterator[Turn]:
    """The messages that the entry added to a chat in the context."""
    old, new = RunState(before).context, RunState(after).context
    for key in (path.removeprefix("context.") for path in json.loads(row.changed)):
        if is_chat(chat := new.get(key, [])):
            added = added_to(old[key] if type(old.get(key)) is list else [], chat)
            writers = [one for one in record.activations if key in one.writes]
            who, messages = writers[-1].label if writers else row.step or key, _said("", added) if added else []
            works = tuple(work_of(one.id) for one in writers)
            yield Turn(row.created_at, f"{row.id}-{key}", "kept", who, messages, None, row.id, heard=works)


def added_to(old: list[Tree], new: list[Tree]) -> list[Tree]:
    """The items that follow the old list's end, wherever that now is, and those before it that the old list lacks."""
    if same(old, new[: len(old)]):
        return new[len(old) :]
    was, now = list(map(digest, old)), list(map(digest, new))

    def overlap(end: int) -> int:
        most = min(end, len(was))
        return next((n for n in range(most) if now[end - 1 - n] != was[-1 - n]), most)

    end = max(range(len(now) + 1), key=overlap)
    end, left, found = end or len(now), Counter(was), []
    for item, sign in zip(new[:end], now, strict=False):
        left[sign] -= 1
        found += [item] if left[sign] < 0 else []
    return found + new[end:]
