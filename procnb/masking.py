"""Hiding API keys and passwords in text that is recorded or handed on."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

_SECRET_NAME = re.compile(r"_(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-(?=[\w-]*[A-Z0-9])[\w-]{16,}|(?:hf|gsk|gh[pousr]|github_pat)_\w{30,}|xox[abprs]-[\w-]{20,}"
    r"|AIza[\w-]{35}|AKIA[A-Z0-9]{16})|(?<=Bearer )(?=[\w.~+/-]*[A-Z0-9])[\w.~+/-]{12,}=*",
    re.ASCII,
)
_SHORTEST = 8  # characters; a shorter value would also match ordinary text
_SHORTEST_IN_A_DICT_KEY = 14  # longer than any short field name that a stored tree relies on


def _is_secret(name: str, value: str) -> bool:
    """`SORT_KEY=created_at` names a column. A password may well be a plain word."""
    is_a_word = re.fullmatch(r"[a-z_]{1,15}", value) and name.upper().endswith(("_KEY", "_TOKEN"))
    return len(value) >= _SHORTEST and not is_a_word


class Masker:
    """It knows the environment as it was when it was made, and counts what it has masked."""

    def __init__(self) -> None:
        named = ((name, os.environ.get(name, "").strip()) for name in list(os.environ) if _SECRET_NAME.search(name))
        self._secrets = sorted(((value, name) for name, value in named if _is_secret(name, value)), key=_longest_first)
        self.count = 0

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST:
            return text
        for value, name in self._secrets:
            if value in text:
                self.count += text.count(value)
                text = text.replace(value, f"[masked {name}]")
        text, found = _SHAPES.subn(_stand_in, text)
        self.count += found
        return text

    def tree(self, tree: Any) -> Any:
        """JSON-shaped data with each of its texts masked."""
        if type(tree) is list:
            return list(map(self.tree, tree))
        if type(tree) is dict:
            return dict(zip(map(self._key, tree), map(self.tree, tree.values()), strict=True))
        return self.text(tree) if isinstance(tree, str) else tree

    def stream(self, events: list[Any]) -> list[Any]:
        """A streamed reply, in which a secret may be spread over the same field of many events.

        Where one is, the first of those events gets all of that field's text.
        """
        events = list(json.loads(json.dumps(events)))  # a copy in which no two events share a part
        fields: dict[tuple[Any, ...], list[tuple[Any, Any]]] = {}
        for event in events:
            for path, holder, key in _texts_in(event, ()):
                fields.setdefault(path, []).append((holder, key))
        for places in fields.values():
            whole = "".join(holder[key] for holder, key in places)
            if (hidden := self.text(whole)) != whole:
                for at, (holder, key) in enumerate(places):
                    holder[key] = "" if at else hidden
        return events

    def _key(self, key: str) -> str:
        return self.text(key) if len(key) >= _SHORTEST_IN_A_DICT_KEY else key


def _texts_in(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    """Each text's path, what holds it, and its key there. An `index` tells apart the parts that are streamed."""
    items = tree.items() if type(tree) is dict else enumerate(tree) if type(tree) is list else ()
    for key, item in items:
        place = (*path, key, str(tree.get("index")) if type(tree) is dict else None)
        yield from [(place, tree, key)] if isinstance(item, str) else _texts_in(item, place)


def _longest_first(secret: tuple[str, str]) -> int:
    return -len(secret[0])


def _stand_in(key: re.Match[str]) -> str:
    """Two different keys stay different, so a dict that has both as keys loses no item."""
    return f"[masked {hashlib.sha256(key[0].encode()).hexdigest()[:6]}]"


def masked(text: str) -> str:
    return Masker().text(text)
