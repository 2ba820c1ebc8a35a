"""Frozen values as folding trees, chats and tables. Only what is open is rendered, and no user class is needed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

from procnb.inspect.chat_messages import is_chat, messages_of
from procnb.render import bubbles, fields, forms
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, act, counted, cut, h, join, link
from procnb.render.prose import picture
from procnb.values import MISSING, Ref, Tree, children, same, thaw
from procnb.values.tree import ATOMS

ITEMS, MESSAGES, CHARACTERS, ROWS = 20, 6, 400, 8  # shown at first; each click on "more" multiplies them
CELL = 50  # characters of a table's cell, until it is opened
TO_APPROVE = 50_000  # characters shown at first, of a text that a question is about
EXPLAINED = ("context", "states", "inputs", "result", "outcome")  # the roots of the addresses that have causes


def items(trees: Mapping[Any, Tree], before: Any, address: Address, folds: Folds, editable: bool = False) -> Html:
    """Named values. `before` is the same mapping in the parent entry, or None to mark no changes."""
    room, old = folds.room(address, ITEMS), trees if before is None else before
    differing = (key for key, tree in trees.items() if not same(old.get(key, MISSING), tree))
    changed = [] if before is None else list(islice(differing, room))
    if type(next(iter(trees), None)) is int:  # a list stays in order, and what changed shows wherever it is
        keys = list(dict.fromkeys([*islice(trees, room), *changed[:5], *changed[-5:]]))
    else:
        keys = list(dict.fromkeys([*changed, *islice(trees, room)]))[:room]
    rows = [_item(key, trees[key], old.get(key, MISSING), (*address, key), folds, editable) for key in keys]
    if len(trees) > len(keys):
        rows.insert(room, h("div.item", folds.more(address, f"{len(trees) - len(keys):,} more")))
    for key in islice((key for key in before or () if key not in trees), ITEMS):
        rows.append(h("div.item", h("span.key", key), _tag("removed"), h("del.was", summary(before[key]))))
    return h("div.tree", rows)


def value(tree: Tree, address: Address, folds: Folds, before: Tree = MISSING, editable: bool = False) -> Html:
    """One value, open."""
    parts = children(tree)
    if is_chat(tree):
        return _chat(tree, before, address, folds, editable)
    if image := picture(tree):
        return image
    if parts:
        editable &= type(tree) is list or tree.get("$") in (None, "tuple", "dataclass", "model")
        return items(parts, children(before) if before is not tree else None, address, folds, editable)
    if type(tree) is dict and tree.get("$") in ("dataframe", "series"):
        return _table(thaw(tree), address, folds)
    text = tree if isinstance(tree, str) and tree else _whole(tree)
    room = folds.room(address, TO_APPROVE if address[0] == "pause" else CHARACTERS)
    rest = len(text) > room and folds.more(address, f"{len(text) - room:,} more characters")
    kind = "span.atom" if not isinstance(tree, str) else "pre.code" if address[-1] == "traceback" else "span.text"
    return h(kind, text[:room], rest and ["… ", rest])


def _item(key: Any, tree: Tree, before: Tree, address: Address, folds: Folds, editable: bool) -> Html:
    change = "added" if before is MISSING else None if same(before, tree) else "changed"
    before = before if change else tree
    if editable and folds.editing == address:
        return h("div.item", h("span.key", key), _editor(tree, address, folds))
    links = [_edit_link(tree, address, folds) if editable else None, len(address) == 2 and why_link(address, folds)]
    marks = {"data_change": change, **(act("why", address[:2]) if folds.explains and address[0] in EXPLAINED else {})}

    def whole() -> Html:
        if change:
            return value(tree, address, folds, before, editable)
        return folds.shared(tree, lambda: value(tree, address, folds, tree, editable))

    if not children(tree) and not (type(tree) is dict and tree.get("$") in ("dataframe", "series")):
        was = change == "changed" and h("del.was", summary(before))
        return h("div.item", h("span.key", key), whole(), _tag(change), was, links, **marks)
    depth = 4 if change or address[0] in ("pause", "waiting") else 2  # what one came to read opens by itself
    brief = summary(tree)
    is_open = len(address) <= depth and not brief.startswith("[")
    says_all = brief.startswith("{") and folds.levels.get(address, is_open)  # open, it would say all twice
    rest = not says_all and h("span.hint", brief), _tag(change), links
    return folds.fold(address, key, rest, whole, is_open, **marks)


def why_link(address: Address, folds: Folds) -> Html | None:
    if not folds.explains or address[0] not in EXPLAINED:
        return None
    return link("Why?", "why", address, aria_label=f"Why {address[-1]}?", data_quiet=True)


def _tag(change: str | None) -> Html | None:
    return h("span.change", change, data_change=change) if change else None


def _whole(tree: Tree) -> str:
    if type(tree) is Ref:
        return str(tree.describe()["repr"])
    if type(tree) is dict and tree.get("$") == "enum":
        return f"{_class_name(tree)}.{tree['name']}"
    if type(tree) is dict and tree.get("$") == "object":
        return f"{tree['repr']} (not saved)"
    if type(tree) is dict and tree.get("$") == "int" and len(tree["hex"]) > 3000:
        return str(tree["hex"])  # Python refuses to write it in decimal
    return repr(thaw(tree))


def _class_name(tree: Tree) -> str:
    return str(tree.get("$class") or tree.get("$", "dict")).rpartition(":")[2].rpartition(".")[2]


def summary(tree: Tree) -> str:
    """A few words, at a cost that does not depend on the value's size."""
    if type(tree) is list and len(tree) <= 8 and all(type(item) in (int, float) for item in tree):
        return cut(repr(tree), 60)
    if type(tree) is list:
        return counted(len(tree), "message" if is_chat(tree) else "item")
    if type(tree) is dict and tree.get("$") in ("dataframe", "series", "ndarray", "bytes"):
        return {"dataframe": "DataFrame", "series": "Series"}.get(tree["$"]) or str(tree["$"])
    if type(tree) is dict and len(tree) <= 4 and "$" not in tree and ATOMS.issuperset(map(type, tree.values())):
        return cut("{" + ", ".join(f"{key[:60]}: {summary(item)}" for key, item in tree.items()) + "}", 60)
    if parts := children(tree):
        return f"{_class_name(tree)}, {counted(len(parts), 'field' if '$class' in tree else 'item')}"
    return cut(repr(tree[:80]) if isinstance(tree, str) else _whole(tree), 60)


def _chat(messages: list[Tree], before: Tree, address: Address, folds: Folds, editable: bool) -> Html:
    window = (*address, "chat")
    first = max(0, len(messages) - folds.room(window, MESSAGES))
    while first and [part for one in messages_of(messages[first]) for part in one.parts if part.kind == "result"]:
        first -= 1  # so that no result is parted from its call
    old, shown = before if type(before) is list else messages, []
    for i, item in enumerate(messages[first:], first):
        at, content = (*address, i, "content"), item.get("content") if type(item) is dict else None
        change = "added" if i >= len(old) else None if same(old[i], item) else "changed"
        can_edit = editable and type(content) is str and item.get("$") in (None, "dataclass", "model")
        editor = _editor(content, at, folds) if can_edit and folds.editing == at else None
        beside = join(_tag(change), can_edit and _edit_link(content, at, folds))
        shown += [bubbles.Bubble(one, (*address, i, n), beside, editor) for n, one in enumerate(messages_of(item))]
    return join(
        first > 0 and folds.more(window, counted(first, "earlier message")), bubbles.bubbles(shown, folds, value)
    )


def _table(frame: Any, address: Address, folds: Folds) -> Html:
    if not hasattr(frame, "iloc"):
        return h("span.atom", cut(repr(frame), CHARACTERS))
    frame = frame.to_frame() if frame.ndim == 1 else frame
    part = frame.iloc[: folds.room(address, ROWS), : folds.room(address, ITEMS)]

    def cell(tag: str, content: Any, *place: int) -> Html:
        text, at = str(content), (*address, "cell", *place)
        if len(text) <= CELL and "\n" not in text:
            return h(tag, text)
        start = text[: CELL - 1].partition("\n")[0] + "…"
        return h(f"{tag}.long", folds.fold(at, start, None, lambda: value(text, (*at, "text"), folds), False))

    head = h("tr", h("th"), [cell("th", name, -1, j) for j, name in enumerate(part.columns)])
    rows = [
        h("tr", cell("th", index, i, -1), [cell("td", one, i, j) for j, one in enumerate(row)])
        for i, (index, *row) in enumerate(part.itertuples())
    ]
    size = f"{counted(frame.shape[0], 'row')} × {counted(frame.shape[1], 'column')} "
    table = h("div.scroll", h("table.frame", h("thead", head), h("tbody", rows)), tabindex=0)
    return join(table, h("span.hint", size), part.shape != frame.shape and folds.more(address, "more"))


def _edit_link(tree: Tree, address: Address, folds: Folds) -> Html | None:
    if not (folds.can_edit and fields.can_edit(tree)):
        return None
    return link("Edit", "edit", address, aria_label=f"Edit {'.'.join(map(str, address[1:]))}", data_quiet=True)


def _editor(tree: Tree, address: Address, folds: Folds) -> Html:
    key = json.dumps([folds.opening, address])
    return forms.editor(fields.of_value(tree), key, "fork_edited", address, "Fork with this value", ("edit", None))
