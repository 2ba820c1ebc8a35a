"""Putting stand-ins in place of secrets: in a text, a tree, or the events of a stream."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from procnb.masking.known_secrets import known
from procnb.masking.secret import SHORTEST, Secret, bytes_of, readings

# Each begins with its first letter, and only then looks behind it, which makes a search several times quicker.
_KEYS = r"""
    s{start}k-(?=[\w-]*[A-Z0-9])[\w-]{16,} | h{start}f_\w{30,} | g{start}(?:sk|h[pousr]|ithub_pat)_\w{30,}
    | x{start}ox[abprs]-[\w-]{20,} | A{start}(?:Iza[\w-]{35}|KIA[A-Z0-9]{16})
"""
_STARTS_A_WORD = r"(?:(?<![A-Za-z0-9].)|(?<=\\[nrt].)|(?<=%[0-9A-F]{2}.))"
# What the stand-in calls it, and a pattern whose first group is kept and whose second is the secret.
_AFTER_A_SIGN = [
    (
        "password",  # the scheme is asked for since a picture's pixels may spell all the rest
        r"(://(?<=[a-z][a-z0-9]://)[^\x00-\x20/:@\"'\\]*:)(?!\[masked|\*+@|\$?[{<]|%s@|\d+[,;)])"
        r"([^\x00-\x20/?#\"]+)(?=@[\w\[])",
    ),
    ("key", r"(Bearer(?: |%20))((?=[\w.~+/-]*[A-Z0-9])[\w.~+/-]{12,}=*)"),
    (
        "key",
        r"([?&](?i:(?:api[_-]?|subscription-)?key|(?:access_|api_|auth_)?token|(?:client_)?secret|password|sig)=)"
        r"((?=[\w.~%+/-]*[A-Z0-9])[\w.~%+/-]{8,}=*)",
    ),
]
_SHAPES, _SHAPES_IN_AN_ARRAY = (  # in an array, nothing need part one text from the next
    [
        *((name, re.compile(pattern, re.ASCII)) for name, pattern in _AFTER_A_SIGN),
        ("key", re.compile(_KEYS.replace("{start}", start), re.ASCII | re.VERBOSE)),
    ]
    for start in (_STARTS_A_WORD, "")
)
_SHORTEST_IN_A_DICT_KEY = 14  # longer than any short field name that a stored tree relies on


class Masker:
    """It masks those secrets, or else all that are known when it is made, and counts what it has masked.

    With `shapes` it also masks whatever looks like a key, or stands where a URL has its password.
    """

    def __init__(self, secrets: Iterable[Secret] | None = None, *, shapes: bool = True) -> None:
        self._secrets = known.secrets() if secrets is None else sorted(secrets, key=lambda secret: -len(secret.value))
        self._has_shapes = shapes
        self._met: dict[str, dict[str, int]] = {}  # by name, the number of each secret
        self.count = 0

    def text(self, text: str) -> str:
        if len(text) < SHORTEST:
            return text
        if (data := bytes_of(text)) and (hidden := self._bytes(data)) != data:
            text = base64.b64encode(hidden).decode()
        return self._replaced(text, _SHAPES, self._stand_in)

    def tree(self, tree: Any) -> Any:
        """JSON-shaped data with each of its texts masked."""
        if type(tree) is list:
            return list(map(self.tree, tree))
        if type(tree) is dict:
            return dict(zip(map(self._key, tree), map(self.tree, tree.values()), strict=True))
        return self.text(tree) if isinstance(tree, str) else tree

    def stream(self, events: list[Any]) -> list[Any]:
        """A streamed reply, in which a secret may be spread over the same field of many events.

        Where one is, the first of those events gets all of that field's text. If none is, it returns the same list.
        """
        count, spread = self.count, dict[tuple[Any, ...], str]()
        for path, places in _fields_of(events).items():
            pieces = [holder[key] for holder, key in places]
            if pieces.count(pieces[0]) == len(pieces):
                continue
            hidden = self._replaced(whole := "".join(pieces), _SHAPES, self._stand_in)
            if hidden != whole and hidden != "".join(map(self.text, pieces)):
                spread[path] = hidden
        self.count = count + len(spread)
        if spread:
            events = json.loads(json.dumps(events))  # a copy in which no two events share a part
            for path, places in _fields_of(events).items():
                for at, (holder, key) in enumerate(places if path in spread else ()):
                    holder[key] = "" if at else spread[path]
        return events

    def _key(self, key: str) -> str:
        return self.text(key) if len(key) >= _SHORTEST_IN_A_DICT_KEY else key

    def _bytes(self, data: bytes) -> bytearray:
        """Their length stays, or an array would no longer fit its shape."""
        hidden = bytearray(data)
        for part, text in readings(hidden):
            shapes = _SHAPES_IN_AN_ARRAY if part.step else _SHAPES
            if (replaced := self._replaced(text, shapes, _as_long)) != text:
                hidden[part] = replaced.encode("latin-1")
        return hidden

    def _replaced(
        self, text: str, shapes: list[tuple[str, re.Pattern[str]]], stand_in: Callable[[str, str, str], str]
    ) -> str:
        for secret in self._secrets:
            if secret.anchor in text:
                text, found = secret.pattern.subn(partial(_for_secret, stand_in, secret), text)
                self.count += found
        for name, shape in shapes if self._has_shapes else ():
            text, found = shape.subn(partial(_for_shape, stand_in, name), text)
            self.count += found
        return text

    def _stand_in(self, name: str, value: str, _: str) -> str:
        """Two different secrets stay different, so a dict that has both as keys loses no item."""
        met = self._met.setdefault(name, {})
        number = met.setdefault(value, len(met) + 1)
        return f"[masked {name}]" if number == 1 else f"[masked {name} {number}]"


def _as_long(_name: str, _value: str, written: str) -> str:
    return ("[masked]" if len(written) >= SHORTEST else "").ljust(len(written), "*")


def _for_secret(stand_in: Callable[[str, str, str], str], secret: Secret, found: re.Match[str]) -> str:
    return stand_in(secret.name, secret.value, found[0])


def _for_shape(stand_in: Callable[[str, str, str], str], name: str, found: re.Match[str]) -> str:
    kept, secret = found.groups() or ("", found[0])
    return kept + stand_in(name, secret, secret)


def _fields_of(events: list[Any]) -> dict[tuple[Any, ...], list[tuple[Any, Any]]]:
    """By each path to a text, what holds it in each event, and its key there. An `index` tells parts apart."""
    fields: dict[tuple[Any, ...], list[tuple[Any, Any]]] = {}

    def visit(holder: Any, path: tuple[Any, ...]) -> None:
        items: Iterator[tuple[Any, Any]] = enumerate(holder)
        if type(holder) is dict:
            items, path = iter(holder.items()), (*path, str(holder.get("index")))
        for key, item in items:
            if type(item) is str:
                fields.setdefault((path, key), []).append((holder, key))
            elif type(item) is dict or type(item) is list:
                visit(item, (*path, key))

    for event in events:
        if type(event) is dict or type(event) is list:
            visit(event, ())
    return fields


def masked(text: str) -> str:
    return Masker().text(text)
