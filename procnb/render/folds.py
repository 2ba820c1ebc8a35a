"""What is open and what is shut. The kernel decides in a live view; with no kernel, the browser does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from procnb.render.markup import Html, act, h, inert, join, link
from procnb.render.parts import Parts

Address = tuple[str | int, ...]


@dataclass(frozen=True)
class Folds:
    """How far the user has opened each address: 0 is shut, 1 is open, and more shows more of it."""

    levels: Mapping[Address, int] = field(default_factory=dict)
    can_edit: bool = False
    editing: Address | None = None
    opening: int = 0  # counts the editors, so that a new one never shows what was typed in an old one
    explains: bool = False  # a click on a value asks why it is what it is

    def room(self, address: Address, first: int) -> int:
        return int(first * 5 ** max(self.levels.get(address, 1) - 1, 0))

    def more(self, address: Address, label: str) -> Html:
        return link(label, "fold", [address, max(self.levels.get(address, 1), 1) + 1])

    def fold(
        self, address: Address, label: Any, rest: Any, body: Callable[[], Any], is_open: bool, **attributes: Any
    ) -> Html:
        """`is_open` holds until the user says otherwise."""
        is_open = self.levels.get(address, int(is_open)) > 0
        toggling = act("fold", [address, int(not is_open)])
        toggle = h("button.fold", label, type="button", aria_expanded=str(is_open).lower(), **toggling)
        return join(h("div.item", toggle, rest, **attributes), is_open and h("div.nested", body()))

    def shared(self, source: object, make: Callable[[], Html]) -> Html:
        """For a part that depends on nothing but `source`."""
        return make()


@dataclass(frozen=True)
class StillFolds(Folds):
    """For a notebook's saved output. Shut parts are there too, as long as the budget lasts."""

    budget: list[int] = field(default_factory=lambda: [200_000])  # characters

    def more(self, address: Address, label: str) -> Html:
        return h("span.hint", f"({label})")

    def fold(
        self, address: Address, label: Any, rest: Any, body: Callable[[], Any], is_open: bool, **attributes: Any
    ) -> Html:
        if self.budget[0] < 0 and not is_open:
            return h("div.item", h("span.key", label), rest)
        before, inside = self.budget[0], h("div.nested", body())
        self.budget[0] = before - len(inside)
        return h("details.folded", h("summary.item", h("span.key", label), rest), inside, open=is_open)


@dataclass(frozen=True)
class PageFolds(StillFolds):
    """For the exported page. It shows far more, and holds each part once, however many entries show it."""

    budget: list[int] = field(default_factory=lambda: [2**62])
    parts: Parts = field(default_factory=Parts)
    _made: dict[int, tuple[object, Html]] = field(default_factory=dict)

    def room(self, address: Address, first: int) -> int:
        if address[-1] == "chat":  # the conversation has a chat's earlier messages
            return first * 5
        return first * (20 if address[0] == "compare" else 500)

    def shared(self, source: object, make: Callable[[], Html]) -> Html:
        if id(source) not in self._made:
            self._made[id(source)] = source, h("template", data_part=self.parts.of_markup(inert(make())))
        return self._made[id(source)][1]
