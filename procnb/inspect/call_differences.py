"""The calls of two branches lined up, and all in which each pair differs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from procnb import providers
from procnb.inspect.alignment import Pair, aligned
from procnb.inspect.calls import in_full
from procnb.inspect.records import CallRecord
from procnb.providers import Message, Part
from procnb.providers.recognising import format_named
from procnb.providers.shapes import fields
from procnb.timeline.reader import Reader
from procnb.values import MISSING, Tree, differences, digest

_LEVELS = [attrgetter(name) for name in ("key", "tool", "kind")]


class Difference(NamedTuple):
    what: str  # model, settings, prompt, request, reply, tool, arguments, result, error or status; and then a path
    old: Tree
    new: Tree


class Reading(NamedTuple):
    """What is compared of one call."""

    facts: dict[str, Tree]
    prompt: list[str]  # a text for each message
    sent: Tree  # the fields of the request that hold the prompt


def lined_up(old: Sequence[CallRecord], new: Sequence[CallRecord]) -> list[Pair]:
    """Calls pair within a step and map item: equal ones, and then those of one tool, in the order they were made."""
    groups: dict[str, tuple[list[int], list[int]]] = {}
    for side, calls in enumerate((old, new)):
        for at, call in enumerate(calls):
            groups.setdefault(call.label, ([], []))[side].append(at)
    pairs: list[Pair] = []
    for ours, theirs in groups.values():
        levels = [([key(old[i]) for i in ours], [key(new[j]) for j in theirs]) for key in _LEVELS]
        for a, b in aligned(*levels):
            i, j = None if a is None else ours[a], None if b is None else theirs[b]
            is_unlike = i is not None and j is not None and old[i].kind != new[j].kind
            pairs += [(i, None), (None, j)] if is_unlike else [(i, j)]
    return _in_order(pairs)


def _in_order(pairs: list[Pair]) -> list[Pair]:
    """As the old side made them. A call that only the new side made comes just before the one that followed it."""
    rank, following = {pair: (pair[0], 1, 0) for pair in pairs if pair[0] is not None}, len(pairs)
    for i, j in sorted((pair for pair in pairs if pair[1] is not None), key=lambda pair: -(pair[1] or 0)):
        if i is None:
            rank[i, j] = following, 0, j or 0
        else:
            following = i
    return sorted(pairs, key=rank.__getitem__)


class Differences:
    """It reads each pair of calls once."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], list[Difference]] = {}

    def of(self, pairs: Sequence[tuple[CallRecord, CallRecord]], readers: Sequence[Reader]) -> list[list[Difference]]:
        """Each side's calls are outlines, and `readers` has that side's thread."""
        new = [(a, b) for a, b in pairs if (a.id, b.id) not in self._known and not _is_copy(a, b)]
        for batch in (new[at : at + 50] for at in range(0, len(new), 50)):
            old, later = (in_full(reader, [pair[side] for pair in batch]) for side, reader in enumerate(readers))
            self._known |= {(a.id, b.id): _between(_reading(a), _reading(b)) for a, b in zip(old, later, strict=True)}
        return [self._known.get((a.id, b.id), []) for a, b in pairs]


def _is_copy(a: CallRecord, b: CallRecord) -> bool:
    return a.id == b.id or (a.key == b.key and (a.reused_from or a.id) == (b.reused_from or b.id))


def _reading(call: CallRecord) -> Reading:
    """Of a call that has been read in full."""
    ending = {"error": call.error, "status": call.status}
    if call.kind == "tool":
        return Reading({"tool": call.tool, "arguments": call.arguments, "result": call.result} | ending, [], None)
    said = providers.said_in(call.response, call.encoding, call.format) if call.status != "failed" else []
    reply = "\n\n".join(_words(one.parts) for one in said) if said or call.response is None else call.response
    known = format_named(call.format)
    settings = {name: item for name, item in known.with_numbered_ids(fields(call.request)).items() if name != "model"}
    sent = {name: settings.pop(name) for name in (*known.system, *known.prompt) if name in settings}
    facts = {"model": call.name, "settings": settings, "reply": reply}
    prompt = [_text(one) for one in providers.asked_in(call.request, call.format)]
    return Reading(facts | ending, prompt, sent)


def _between(old: Reading, new: Reading) -> list[Difference]:
    """In the order of what was asked, and then what came of it. Prompts that read the same are compared as sent."""
    found: list[Difference] = []
    for name, ours in old.facts.items():
        if name == "reply":
            found += list(_of_prompts(old.prompt, new.prompt)) or _of_values("request", old.sent, new.sent)
        found += _of_values(name, ours, new.facts[name])
    return found


def _of_values(name: str, old: Tree, new: Tree) -> list[Difference]:
    return [] if old is new else [Difference(path, a, b) for path, _, a, b in differences(old, new, name)]


def _of_prompts(old: list[str], new: list[str]) -> Iterator[Difference]:
    roles = [text.partition(":")[0] for text in old], [text.partition(":")[0] for text in new]
    for i, j in aligned((old, new), roles):
        ours, theirs = MISSING if i is None else old[i], MISSING if j is None else new[j]
        if ours != theirs:
            yield Difference(f"prompt[{i if j is None else j}]", ours, theirs)


def _text(message: Message) -> str:
    return f"{message.role}: {_words(message.parts)}"


def _words(parts: Sequence[Part]) -> str:
    """All of them but the ids, which only pair a call with its result."""

    def one(part: Part) -> str:
        if part.kind == "image":
            return f"(picture {digest(part.text)[:8]})"
        held = part.value if isinstance(part.value, str) else json.dumps(part.value, ensure_ascii=False, default=repr)
        return part.text or (f"{part.name}({held})" if part.kind == "call" else held)

    return " ".join(map(one, parts))
