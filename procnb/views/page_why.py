"""Why, for the exported page. It holds each deed's nearest causes once, and the page's script follows them back."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from procnb.errors import NotFound
from procnb.inspect.causes import Cause, Found, History
from procnb.inspect.evidence import evidence, values_of
from procnb.render.why import rows
from procnb.timeline.stores.base import Row
from procnb.views.frames import StoredFrame

_LINKS = re.compile(r'<button [^>]*data-action="why" data-arg="([^"]*)"')


class Reasons:
    """A link is a deed in one role. Deeds and links are named by their places in the two lists."""

    def __init__(self, frame: StoredFrame, held: Callable[[str], int]) -> None:
        self._frame, self._held = frame, held
        self._histories: dict[str, History] = {}  # only that of the last branch to be asked about
        self._deeds: dict[tuple[str, int], int] = {}
        self._links: dict[tuple[Any, ...], int] = {}
        self._causes: list[Cause] = []  # for each link
        self._behind: list[list[int]] = []  # for each deed: its place in its lineage, and then its links

    def at(self, row: Row, inspector: str) -> dict[str, list[Any]]:
        """For each Why link of an entry's inspector, by its argument: the subject, and then the nearest links."""
        frame, found = self._frame, {}
        if row.branch not in self._histories:
            spans = frame.index.lineage(frame.index.lines[row.branch].tip)
            self._histories = {row.branch: History(frame.thread.reader, spans)}
        for argument in map(html.unescape, _LINKS.findall(inspector)):
            with suppress(NotFound):  # the entry that changed it was pruned
                subject, nearest = self._histories[row.branch].nearest(row, json.loads(argument))
                found[argument] = [subject, *self._linked(self._histories[row.branch], nearest)]
        return found

    def _linked(self, history: History, nearest: Found) -> list[int]:
        numbers = list[int]()
        pending = [(numbers, nearest)]
        while pending:
            into, found = pending.pop()
            for deed, role in found:
                if (name := (deed.row.id, deed.order)) not in self._deeds:
                    self._deeds[name] = len(self._behind)
                    self._behind.append([deed.order])
                    pending.append((self._behind[-1], history.inputs(deed)))
                if (name, role) not in self._links:
                    self._links[name, role] = len(self._causes)
                    self._causes.append(Cause(deed, [role]))
                into.append(self._links[name, role])
        return numbers

    def saved(self) -> dict[str, Any]:
        reader, folds = self._frame.thread.reader, self._frame.focus.folds()
        deeds = [self._deeds[deed.row.id, deed.order] for deed, _ in self._causes]
        one_each = dict(zip(deeds, self._causes, strict=True))
        found = dict(zip(one_each, evidence(reader, self._frame.calls, list(one_each.values())), strict=True))
        links = [
            (deed, self._held(rows([found[deed]._replace(cause=cause, values=values)], folds)))
            for deed, cause, values in zip(deeds, self._causes, values_of(reader, self._causes), strict=True)
        ]
        return {"deeds": self._behind, "links": links}
