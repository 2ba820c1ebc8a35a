"""A lineage as a conversation: what was sent, asked, called, streamed and returned, in the order that it happened."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.inspect.calls import CallLog, in_full
from procnb.inspect.chat_messages import Message, Part, asked_in, is_chat, is_message, messages_of, said_in
from procnb.inspect.records import Activation, Call, Record, label_of, record_from
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING, Tree, digest, same, thaw


class Turn(NamedTuple):
    at: float
    id: str
    kind: str  # sent, asked, answered, model, tool, streamed, kept (in the context) or returned
    who: str  # the step, with its map item; or the event
    messages: list[Message]
    call: Call | None = None
    entry: str | None = None


class Conversation:
    """It keeps what it has read, so that a redraw reads only the entries and calls that are new."""

    def __init__(self) -> None:
        self._of_rows: dict[str, list[Turn]] = {}
        self._of_calls: dict[str, Turn] = {}

    def read(self, reader: Reader, log: CallLog, spans: Sequence[Span], most: int, open_on: str | None) -> list[Turn]:
        """From the newest `most` entries. Calls on the branch `open_on` count although no entry follows them yet."""
        rows = reader.rows(spans=spans, newest_first=True, limit=most)[::-1] if spans else []
        self._read_rows(reader, rows)
        turns = [turn for row in rows for turn in self._of_rows[row.id]]
        since = -math.inf if len(rows) < most else min(rows[0].created_at, *(turn.at for turn in turns), math.inf)
        until = {row.branch: row.created_at for row in rows} | ({open_on: math.inf} if open_on else {})
        calls = [call for call in log.outlines.values() if since <= call.started_at <= until.get(call.branch, 0)]
        known = self._of_calls = {call.id: self._of_calls[call.id] for call in calls if call.id in self._of_calls}
        known |= {call.id: turn_of(call) for call in in_full(reader, [one for one in calls if one.id not in known])}
        return sorted([*turns, *known.values()], key=lambda turn: turn.at)

    def _read_rows(self, reader: Reader, rows: list[Row]) -> None:
        known = self._of_rows = {row.id: self._of_rows[row.id] for row in rows if row.id in self._of_rows}
        if not (new := [row.seq for row in rows if row.id not in known]):
            return
        heavy = reader.rows(seqs=new, heavy=True)
        changing = [row for row in heavy if '"context.' in row.changed and row.parent_id]
        parents = reader.rows(ids=[str(row.parent_id) for row in changing]) if changing else []
        links = reader.links([*parents, *changing])
        for row, saved in zip(heavy, reader.records(heavy), strict=True):
            known[row.id] = list(_of_record(row, record_from(saved)))
            if row.id in links and row.parent_id in links:
                before, after = (reader.replayed(*links[id], id) for id in (row.parent_id, row.id))
                known[row.id] += _kept(row, before, after) if is_run(before) and is_run(after) else []


def turn_of(call: Call) -> Turn:
    if call.kind == "model":
        said = said_in(call.response, call.encoding) if call.status != "failed" else []
        return Turn(call.started_at, call.id, "model", call.label, said, call)
    return Turn(call.started_at, call.id or str(call.started_at), "tool", call.label, [], call)


def streamed(one: Activation, entry: str | None = None) -> Turn:
    return Turn(
        one.ended_at, f"{one.id}~{one.attempt}", "streamed", one.label, _said("assistant", one.stream), None, entry
    )


def _said(role: str, tree: Tree) -> list[Message]:
    if is_chat(tree) or is_message(tree):
        return [message for item in (tree if type(tree) is list else [tree]) for message in messages_of(item)]
    return [Message(role, [Part("text", tree) if isinstance(tree, str) and tree else Part("other", value=tree)])]


def _of_record(row: Row, record: Record) -> Iterator[Turn]:
    def turn(at: float, kind: str, who: str, messages: list[Message], number: int) -> Turn:
        return Turn(at, f"{row.id}-{kind}-{number}", kind, who, messages, None, row.id)

    began = min((one.started_at for one in record.activations), default=row.created_at)
    for i, event in enumerate(record.events):
        if event.source is None and (event.data is not None or event.name != "start"):
            yield turn(began, "sent", event.name, [] if event.data is None else _said("user", event.data), i)
    for i, given in enumerate(record.answers):
        if given.reason is not None:
            yield turn(began, "asked", label_of(given.step, given.item), _said("assistant", thaw(given.reason)), -1 - i)
        yield turn(began, "answered", label_of(given.step, given.item), _said("user", given.answer), i)
    for i, one in enumerate(record.activations):
        yield from (turn_of(call)._replace(who=one.label) for call in one.tools)
        if one.stream and not one.partial:
            yield streamed(one, row.id)
        if one.status == "paused":
            data = [] if one.result["data"] is None else _said("assistant", one.result["data"])
            yield turn(one.ended_at, "asked", one.label, _said("assistant", thaw(one.result["reason"])) + data, i)
        elif one.status == "done" and one.result is not None:
            yield turn(one.ended_at, "returned", one.label, _said("assistant", one.result), i)


def _kept(row: Row, before: Tree, after: Tree) -> list[Turn]:
    """The messages that the entry added to a chat in the context."""
    old, new, found = RunState(before).context, RunState(after).context, []
    for key in (path.removeprefix("context.") for path in json.loads(row.changed)):
        if is_chat(chat := new.get(key, [])):
            was = old[key] if type(old.get(key)) is list else []
            grew = len(was) <= len(chat) and (not was or same(was[-1], chat[len(was) - 1]))
            known = set() if grew else set(map(digest, was))
            added = chat[len(was) :] if grew else [item for item in chat if digest(item) not in known]
            messages = [message for item in added for message in messages_of(item)]
            found.append(Turn(row.created_at, f"{row.id}-{key}", "kept", row.step or key, messages, None, row.id))
    return found


def without_echoes(turns: Iterable[Turn]) -> list[Turn]:
    """A reply is often streamed, returned and kept as well. It is shown once, and each tool call with its result."""
    turns = list(turns)
    shown: list[Turn] = []
    seen: set[object] = set()  # since the user last spoke
    calls: set[str] = set()
    for at, turn in enumerate(turns):
        if turn.kind == "sent":
            seen.clear()
        if call := turn.call:
            is_repeat = call.reused and call.key in calls
            calls.add(call.key)
            turn = turn._replace(messages=[] if is_repeat else _with_results(turn.messages, turns[at + 1 :]))
            if turn.kind == "tool" and (is_repeat or _sign_of_call(call.tool, call.arguments) in seen):
                continue
        elif turn.kind in ("streamed", "returned", "kept"):
            fresh = [one._replace(parts=[p for p in one.parts if _sign(p) not in seen]) for one in turn.messages]
            turn = turn._replace(messages=_with_results([one for one in fresh if one.parts], turns[at + 1 :]))
            if not turn.messages or (turn.kind == "streamed" and _is_replies(turn, shown)):
                continue
        seen.update(_sign(part) for message in turn.messages for part in message.parts)
        shown.append(turn)
    return shown


def _is_replies(stream: Turn, shown: list[Turn]) -> bool:
    """Whether the stream is just the replies of the step's model calls, one after another."""
    own = [turn for turn in shown if turn.call and f"{turn.call.activation_id}~{turn.call.attempt}" == stream.id]
    text = "".join(part.text for turn in own for one in turn.messages for part in one.parts if part.kind == "text")
    return stream.messages[0].parts[0].text.strip() in text


def _sign(part: Part) -> object:
    if part.kind == "call":
        return _sign_of_call(part.name, part.value)
    return ("result", part.id) if part.kind == "result" else part.text.strip() or digest(part.value)


def _sign_of_call(name: str | None, arguments: Tree) -> object:
    return name, digest(arguments)


def _with_results(messages: list[Message], later: Sequence[Turn]) -> list[Message]:
    """Each call gains the result that a later turn holds: a tool's own record, or what the model was told."""
    held = {part.id for message in messages for part in message.parts if part.kind == "result"}
    wanted = [part for message in messages for part in message.parts if part.kind == "call" and part.id not in held]
    results = [result for call in wanted if (result := _result_of(call, later))]
    return [*messages, Message("tool", results)] if results else messages


def _result_of(asked: Part, later: Sequence[Turn]) -> Part | None:
    for turn in later[:200]:
        call, messages = turn.call, turn.messages
        if call and call.kind == "tool" and _sign_of_call(call.tool, call.arguments) == _sign(asked):
            if call.result is not MISSING or call.error is not MISSING:
                return Part("result", "", asked.id, asked.name, call.error if call.result is MISSING else call.result)
        elif call and call.kind == "model":
            messages = asked_in(call.request)[-20:]
        for message in reversed(messages):
            for part in message.parts:
                if part.kind == "result" and part.id == asked.id:
                    return part
    return None
