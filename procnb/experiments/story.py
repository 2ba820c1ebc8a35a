"""What a row did, in a form that can be compared with what it did the last time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from procnb.engine.snapshot.reading import RunState
from procnb.experiments.experiment_log import Outcome
from procnb.values import MISSING, Tree, differences, digest, readable, without_stamps

_SHOWN = 50  # characters of each side of a difference


class Fact(NamedTuple):
    what: str  # as a user would name it, at the start of a sentence
    tree: Tree  # all that must be equal
    call: str | None = None  # a model call's id. Its key stands for its request, which may be large


class Story:
    """Each step's input and result, its calls, the answers, the events, and the ending.

    Attempts that were retried or cancelled are no part of it. Order counts only among things that never overlap.
    """

    def __init__(self, records: Iterable[Tree], calls: Mapping[str, Tree], ending: Mapping[str, Tree]) -> None:
        """`records` are those of its entries, and `calls` are by id, each with its `key`."""
        self.facts: list[Fact] = []
        self._orders: dict[str, list[Fact]] = {}
        steps = list[tuple[Tree, Fact]]()
        for record in records:
            for given in record.get("answers", ()):
                tree = {"question": given.get("reason"), "answer": given["answer"]}
                self.facts.append(Fact(f"The question of step {given['step']!r}", tree))
            for one in record.get("activations", ()):
                if one["status"] in ("done", "paused", "failed"):
                    steps.append((one, self._activation(one, calls)))
            for event in record.get("events", ()):
                if not event["name"].endswith((".done", ".failed")):
                    self.facts.append(Fact(f"The event {event['name']!r}", {"data": event["data"]}))
        self._note_order("The steps", steps)
        self._ending = Fact("The run", dict(ending))

    def _activation(self, one: Tree, calls: Mapping[str, Tree]) -> Fact:
        step, made = one["step"], [calls[id] for id in one.get("calls", ()) if id in calls]
        by_key = {call["key"]: call for call in made if call["kind"] == "tool" or call["status"] == "done"}
        own = [(call, _of_call(call, step)) for call in sorted(by_key.values(), key=lambda call: call["started_at"])]
        self._note_order(
            f"The calls of step {step!r} in {one['visit']}", [pair for pair in own if "parent" not in pair[0]]
        )
        error = one.get("error") and f"{one['error']['type']}: {one['error']['reason']}"
        fact = Fact(f"Step {step!r}", {"inputs": one["inputs"], "result": one.get("result"), "error": error})
        self.facts += [*(fact for _, fact in own), fact]
        return fact

    def _note_order(self, group: str, timed: list[tuple[Tree, Fact]]) -> None:
        spans = [(one["started_at"], one["started_at"] + one["duration_ms"] / 1000) for one, _ in timed]
        if len(spans) > 1 and all(end - 2e-6 <= start for (_, end), (start, _) in itertools.pairwise(spans)):
            self._orders[group] = [fact for _, fact in timed]

    @cached_property
    def outline(self) -> Tree:
        """What a row stores of it: a digest of the facts in any order, and one of each order that counts."""
        digests = {id(fact): _digest(fact) for fact in (*self.facts, self._ending)}
        orders = {name: digest([digests[id(fact)] for fact in facts])[:8] for name, facts in self._orders.items()}
        return {"facts": digest(sorted(digests.values()))[:16], "orders": orders}

    def fits(self, outline: Tree) -> bool:
        return bool(self.outline["facts"] == outline["facts"]) and not self._reordered(outline)

    def _reordered(self, outline: Tree) -> list[str]:
        return [name for name, order in self.outline["orders"].items() if outline["orders"].get(name, order) != order]

    def first_difference(self, old: Story, requests: Requests) -> str | None:
        added, gone = _surplus(self.facts, old.facts), _surplus(old.facts, self.facts)
        if added:
            twin = next((fact for fact in gone if fact.what == added[0].what), None)
            return _contrast(twin, added[0], requests) if twin else f"{added[0].what} is new."
        if gone:
            return f"{gone[0].what} is gone."
        for name in self._reordered(old.outline):
            return f"{name.partition(' in ')[0]} come in another order."
        return self.difference_of_ending(old)

    def difference_of_ending(self, old: Story) -> str | None:
        was, now = old._ending, self._ending
        return None if _digest(was) == _digest(now) else _described(now.what, was.tree, now.tree)


def ending_of(outcome: Outcome, snapshot: Tree) -> dict[str, Tree]:
    state = RunState(snapshot)
    ending = {"status": outcome.status, "error": outcome.error, "result": outcome.result}
    return ending | {"context": state.context, "states": state.states}


Requests = Callable[[str], Tree]  # gives a model call whole, by its id


def _of_call(call: Tree, step: str) -> Fact:
    if call["kind"] == "model":
        return Fact(
            f"A model call of step {step!r}", {"key": call["key"], "changes": call.get("changes", {})}, call["id"]
        )
    tree = {name: call.get(name) for name in ("arguments", "result", "error", "edited")}
    return Fact(f"The tool {call['tool']!r} in step {step!r}", tree)


def _digest(fact: Fact) -> str:
    return digest([fact.what, without_stamps(fact.tree)])


def _surplus(facts: Sequence[Fact], others: Sequence[Fact]) -> list[Fact]:
    left, found = Counter(map(_digest, others)), []
    for fact in facts:
        left[key := _digest(fact)] -= 1
        found += [fact] * (left[key] < 0)
    return found


def _contrast(old: Fact, new: Fact, requests: Requests) -> str:
    if old.call and new.call and old.tree["changes"] == new.tree["changes"]:
        return _described(new.what, *({"request": requests(id)["request"]} for id in (old.call, new.call)))
    return _described(new.what, *({"request": one.tree["changes"]} if one.call else one.tree for one in (old, new)))


def _described(what: str, old: Tree, new: Tree) -> str:
    for path, _, was, now in differences(without_stamps(old), without_stamps(new)):
        return "{} differs at {}: {} is now {}.".format(what, path, *_shown(was, now))
    return f"{what} differs."


def _shown(*trees: Tree) -> Iterator[str]:
    """Long texts are shown from just before where they part."""
    texts = ["nothing" if tree is MISSING else repr(readable(tree)) for tree in trees]
    alike = sum(itertools.takewhile(bool, map(str.__eq__, *texts)))
    start = max(0, alike - 15) if max(map(len, texts)) > _SHOWN else 0
    for text in texts:
        yield "…" * (start > 0) + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)
