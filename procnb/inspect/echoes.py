"""One thing is often recorded in several places. Here each copy is tied to its original, by where it came from.

Equal text makes no copy by itself. A copy belongs to its original's activation, or to one that took the original as
an input, and an original accounts for one copy of each kind.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from procnb.inspect.chat_messages import Message, Part
from procnb.inspect.turns import Turn
from procnb.values import MISSING, digest, same

_Sign = tuple[str | None, ...]


def without_copies(turns: Sequence[Turn]) -> list[Turn]:
    """A reply is often streamed, returned and kept as well."""
    origins: dict[str, list[Turn]] = {}  # by work, and by the id of a turn of the user's
    unkept: dict[tuple[str, str], Counter[_Sign]] = {}  # by chat and origin: what that chat has no copy of yet
    shown, repeated = list[Turn](), set[str]()
    for turn in turns:
        own = origins.setdefault(turn.work or turn.id, [])
        if turn.kind == "streamed":
            left = [] if _is_passed_on(turn, own, repeated) else turn.messages
        elif turn.kind == "returned" and len(turn.messages) > 1 and any(one.kind == "model" for one in own):
            shown.append(turn._replace(is_shut=True))
            own.append(turn)
            continue
        elif turn.kind == "returned":
            turn = _returned(turn, own)
            left = turn.messages
        elif turn.kind == "kept":
            chat = turn.id.partition("-")[2]
            for origin in turn.heard:
                if (chat, origin) not in unkept:
                    unkept[chat, origin] = _signs(origins.get(origin, []))
            spoken = [unkept[chat, id] for id in turn.heard if _is_the_users(origins.get(id, []))]
            made = [unkept[chat, id] for id in turn.heard if not _is_the_users(origins.get(id, []))]
            left = _less(turn.messages, made, spoken)
        else:
            left = turn.messages
        if left or turn.same_as or turn.kind not in ("streamed", "returned", "kept"):
            shown.append(turn._replace(messages=left))
            own.append(shown[-1])
    return shown


def _is_the_users(turns: list[Turn]) -> bool:
    return bool(turns) and turns[0].kind in ("sent", "answered")


def _sign(part: Part) -> _Sign:
    if part.kind == "call":
        return part.kind, part.id, part.name
    return part.kind, part.text.strip() or digest(part.value)


def _signs(turns: Sequence[Turn]) -> Counter[_Sign]:
    return Counter(_sign(part) for turn in turns for message in turn.messages for part in message.parts)


def _less(messages: list[Message], made: list[Counter[_Sign]], spoken: Sequence[Counter[_Sign]] = ()) -> list[Message]:
    """The messages, less the parts that a step `made` or that the user has `spoken`. Each of those is used up."""

    def is_copy(role: str, part: Part) -> bool:
        sign = _sign(part)
        for originals in (*spoken, *made) if role == "user" else made:
            if originals[sign] > 0:
                originals[sign] -= 1
                return True
        return False

    left = [Message(role, [part for part in parts if not is_copy(role, part)]) for role, parts in messages]
    return [message for message in left if message.parts]


def _returned(turn: Turn, own: list[Turn]) -> Turn:
    """A result that equals its activation's last reply, or the last text that it streamed, only points to that."""
    for kind in ("model", "streamed"):
        last = [one for one in own if one.kind == kind and one.messages][-1:]
        if last and not _less(turn.messages, [_signs(last)]):
            return turn._replace(messages=[], same_as=kind)
    asked = Counter({sign: count for sign, count in _signs(own).items() if sign[0] == "call"})  # these have ids
    return turn._replace(messages=_less(turn.messages, [asked]))


def _is_passed_on(stream: Turn, own: list[Turn], repeated: set[str]) -> bool:
    """Whether it is, but for white space, one reply of its attempt or several in a row. Those are then `repeated`.

    The run has told its text apart from the replies that it saw streamed, so this is about the others.
    """
    replies = {
        call.id: text
        for turn in own
        if (call := turn.call) and call.kind == "model" and call.id in stream.may_repeat and call.id not in repeated
        if (stream.is_mixed or call.encoding == "json") and (text := _letters(turn))
    }
    ids, whole = list(replies), _letters(stream)
    for first in reversed(range(len(ids))):
        rest, end = whole, first
        while end < len(ids) and rest.startswith(replies[ids[end]]):
            rest, end = rest.removeprefix(replies[ids[end]]), end + 1
        if not rest:
            repeated.update(ids[first:end])
            return True
    return False


def _letters(turn: Turn) -> str:
    texts = (part.text for message in turn.messages for part in message.parts if part.kind == "text")
    return "".join("".join(texts).split())


@dataclass
class _Request:
    """A tool call that a message asks for."""

    place: int  # of its turn
    turn: Turn
    part: Part
    is_recorded: bool = False
    result: Part | None = None


def paired(turns: Sequence[Turn]) -> list[Turn]:
    """A tool's own record takes the place of the request for it. Any other request gains the result with its id."""
    found, requests, waiting = list(turns), list[_Request](), list[_Request]()
    agents: set[object] = set()  # each activation, or tool in one, in which a model has spoken
    for at, turn in enumerate(turns):
        if turn.is_shut:
            continue
        call, place = turn.call, (turn.work, turn.call and turn.call.parent)
        is_agent = place in agents  # so it runs its own tools, and no other's request is meant
        within_reach = [one for one in waiting if _is_beside(one.turn, turn)] if is_agent and call else waiting
        if call and call.kind == "tool":
            fitting = [one for one in within_reach if not one.is_recorded and _is_for(one.part, turn)]
            if request := _nearest(fitting, turn):
                request.is_recorded, found[at] = True, turn._replace(request=request.part)
            continue
        results = [part for message in turn.messages for part in message.parts if part.kind == "result"]
        for result in turn.told:
            _answer(within_reach, result, turn)
        if turn.kind in ("kept", "returned") and results:
            moved = {id(part) for part in results if _answer(waiting, part, turn) or _is_known(requests, part, turn)}
            found[at] = _without(turn, moved)
        if call:  # the model has spoken again, so what it asked for before is over
            agents.add(place)
            waiting[:] = [one for one in waiting if not (one.result and _is_beside(one.turn, turn))]
        own = {part.id for message in found[at].messages for part in message.parts if part.kind == "result"}
        asked = [part for message in turn.messages for part in message.parts if part.kind == "call"]
        requests += (new := [_Request(at, turn, part) for part in asked if part.id not in own])
        waiting += new
    for request in requests:
        turn = found[request.place]
        if request.is_recorded:
            found[request.place] = _without(turn, {id(request.part)})
        elif request.result:
            found[request.place] = turn._replace(messages=[*turn.messages, Message("tool", [request.result])])
    return [turn for turn in found if turn.messages or turn.same_as or turn.kind not in ("kept", "returned")]


def _without(turn: Turn, parts: set[int]) -> Turn:
    left = [Message(role, [part for part in own if id(part) not in parts]) for role, own in turn.messages]
    return turn._replace(messages=[message for message in left if message.parts])


def _is_for(request: Part, tool: Turn) -> bool:
    """A tool that has no id from the model answers the first open request with its name and arguments."""
    assert tool.call
    if tool.call.tool_call_id and request.id not in (None, "", request.name):
        return tool.call.tool_call_id == request.id
    arguments = tool.call.arguments if tool.call.proposed is MISSING else tool.call.proposed
    return request.name == tool.call.tool and same(_sorted(request.value or {}), _sorted(arguments or {}))


def _sorted(arguments: object) -> object:
    return dict(sorted(arguments.items())) if type(arguments) is dict else arguments


def _answer(waiting: list[_Request], result: Part, turn: Turn) -> bool:
    open_ones = [one for one in waiting if one.result is None and one.part.id in (result.id, result.name)]
    if request := _nearest(open_ones, turn):
        request.result = result
    return request is not None


def _is_known(requests: list[_Request], result: Part, turn: Turn) -> bool:
    """Whether it answers a request of the activation that now keeps or returns it, or of one that this heard from."""
    return any(one.part.id == result.id and one.turn.work in (turn.work, *turn.heard) for one in requests)


def _is_beside(one: Turn, other: Turn) -> bool:
    """Whether they are calls of one activation, and of one tool in it if of any."""
    return one.work == other.work and (one.call and one.call.parent) == (other.call and other.call.parent)


def _nearest(requests: list[_Request], turn: Turn) -> _Request | None:
    """Ids may repeat. So take the latest message's first: of the same activation, or else on the same map item."""

    def items(who: str) -> str:
        return "".join(re.findall(r"\[\d+\]", who))

    near = [one for one in requests if _is_beside(one.turn, turn)]
    near = near or [one for one in requests if one.turn.work in (turn.work, *turn.heard[:1])]
    near = near or [one for one in requests if items(turn.who).startswith(items(one.turn.who))]
    return next((one for one in near if one.place == near[-1].place), None)
