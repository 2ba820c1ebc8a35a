"""A call in one line: for the history, the tree of branches, a comparison and Why."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from procnb.inspect.records import CallRecord
from procnb.inspect.turns import Turn
from procnb.render.markup import Html, act, badge, counted, cut, h, join, link
from procnb.render.values import summary
from procnb.values import MISSING, Tree, children


class CallLine(NamedTuple):
    turn: Turn
    number: int | None  # its place in its branch's `calls`, unless a later attempt has replaced it
    forks: Sequence[str] = ()  # the branches that left at it

    @property
    def call(self) -> CallRecord:
        assert self.turn.call
        return self.turn.call

    @property
    def title(self) -> str:
        return "a call" if self.number is None else f"call {self.number}"


def in_brief(turn: Turn) -> tuple[str, str]:
    """What was called, and what it gave."""
    one = turn.call
    assert one
    if one.kind == "tool":
        return f"⚙ {one.tool}({_arguments(one.arguments)})", _brief(one.error if one.result is MISSING else one.result)
    parts = [part for message in turn.messages for part in message.parts if part.kind in ("text", "call")]
    said = [part.text if part.kind == "text" else f"{part.name}({_arguments(part.value)})" for part in parts]
    return one.name, cut(" ".join(said), 300) or _brief(one.error)


def _arguments(tree: Tree) -> str:
    return cut(", ".join(f"{name}={summary(item)}" for name, item in (children(tree) or {}).items()), 160)


def _brief(tree: Tree) -> str:
    return "" if tree is MISSING else cut(tree, 300) if isinstance(tree, str) else summary(tree)


def described(line: CallLine, *, names_forks: bool = True) -> Html:
    (name, gave), one = in_brief(line.turn), line.call
    forks = cut(", ".join(line.forks), 40)
    return join(
        h("span.hint.numbered", line.title),
        h("span.words", one.parent and "↳ ", h("span.called", name), gave and f" → {gave}", title=f"{name} → {gave}"),
        one.status != "done" and badge("failed" if one.status == "failed" else "stopped", one.status),
        (bool(one.edited) or one.proposed is not MISSING) and h("span.change", "edited", data_change="changed"),
        one.reused and h("span.flag", "reused"),
        bool(forks) and h("span.flag", f"fork: {forks}" if names_forks else "fork", title=", ".join(line.forks)),
    )


def selecting(line: CallLine, entry: str | None, selected: str | None) -> dict[str, object]:
    """The attributes of its row. `entry` is the one that records it."""
    id = line.call.id
    return {"data_call_id": id, "data_key": id, "aria_current": id == selected and "true", **act("call", [id, entry])}


def toggle(entry: str | None, count: int, is_open: bool) -> Html:
    """With no `entry`, it is for the steps that have not ended."""
    label = f"{'▾' if is_open else '▸'} {counted(count, 'call')}"
    return link(label, "unfold_calls", [entry or "", not is_open], aria_expanded=str(is_open).lower())
