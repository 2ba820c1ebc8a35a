"""The texts that each entry brought, for a search with no store."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from procnb.engine.snapshot.reading import RunState
from procnb.inspect.records import CallRecord, LoadedEntry
from procnb.inspect.turns import turn_of
from procnb.values import MISSING, Tree, children, differences, thaw
from procnb.values.tree import ATOMS

MOST, LONGEST = 10_000, 200_000  # texts of one entry, and characters of one text


class SearchTexts:
    """It is given the entries in order."""

    def __init__(self, calls: Mapping[str, CallRecord]) -> None:
        """`calls` are in full, by id."""
        self._calls = calls
        self._prompts: dict[tuple[str, str], set[str]] = {}  # by branch and step: the texts of its last request

    def of(self, loaded: LoadedEntry) -> list[str]:
        texts = (text[:LONGEST] for tree in self._brought(loaded) for text in _texts(tree) if text)
        return list(dict.fromkeys(islice(texts, MOST)))

    def _brought(self, loaded: LoadedEntry) -> Iterator[Tree]:
        row, record = loaded.row, loaded.record
        yield [row.step, row.reason, row.outcome, json.loads(row.changed)]
        yield [[event.name, event.data] for event in record.events]
        yield [[given.reason, given.answer] for given in record.answers]
        for one in record.activations:
            yield [one.result, one.output, one.stream, one.error and [one.error.type, one.error.reason]]
            yield from self._of_calls([*one.tools, *(self._calls[id] for id in one.calls if id in self._calls)])
        old, new = loaded.before, loaded.tree
        if state := loaded.state:
            yield [question.reason for question in state.questions if row.status == "paused"]
            was = RunState(old) if old is not MISSING and "context" in (children(old) or ()) else None
            old, new = {"c": was.context, "s": was.states} if was else MISSING, {"c": state.context, "s": state.states}
        yield from (tree for _, _, _, tree in differences(old, new))
        yield from (one.inputs for one in record.activations)

    def _of_calls(self, calls: Iterable[CallRecord]) -> Iterator[Tree]:
        """Of a prompt, only what its step's last one lacked."""
        for call in calls:
            said = [
                [part.text, part.value]
                for message in turn_of(replace(call, request=None)).messages
                for part in message.parts
            ]
            yield [call.tool, call.arguments, call.result, call.error, said]
            asked, known = list(_texts(call.request)), self._prompts.get((call.branch, call.step), set())
            yield [text for text in asked if text not in known]
            if asked:
                self._prompts[call.branch, call.step] = set(asked)


def _texts(tree: Tree) -> Iterator[str]:
    if isinstance(tree, str):
        yield from [tree] * (not tree.startswith("data:"))
    elif (parts := children(tree)) is not None:
        for item in parts.values():
            yield from _texts(item)
    elif type(tree) is dict and tree["$"] in ("dataframe", "series"):
        with suppress(AttributeError):  # pandas is missing
            yield from map(str, thaw(tree).to_numpy().flat)
    elif type(tree) is dict and tree["$"] in ("decimal", "date", "datetime", "uuid", "path"):
        yield str(thaw(tree))
    elif type(tree) in ATOMS and tree is not None:
        yield repr(tree)
