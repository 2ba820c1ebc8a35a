"""Values to trees."""

from __future__ import annotations

import marshal
import math
from itertools import repeat
from operator import is_
from typing import Any

from procnb.values import chats
from procnb.values.changes import same
from procnb.values.objects import Ref
from procnb.values.tree import MISSING, Document, NotData, Placeholder, Tree, encoder
from procnb.values.types import classes, registry, standard

MAX_DEPTH = 100
MAX_BYTES = 256 * 2**20
_INT64 = 2**63
_encode = encoder()
_TAG = marshal.dumps("$", 2)


def freeze(value: Any) -> Tree:
    """A tree that shares nothing mutable with `value`. Raises ValueError past the limits on depth and size."""
    kind = type(value)
    if value is None or kind is bool or (kind is int and -_INT64 <= value < _INT64):
        return value
    if kind is str and len(value) < MAX_BYTES // 6 and value.isascii():
        return value
    return _Freezer().freeze(value, 0)


def refreeze(old: Tree, value: Any, depth: int = 0) -> Tree:
    """`freeze(value)` for a value that was thawed from `old`: `old` itself if nothing changed, else sharing with it."""
    kind = type(value)
    if kind is int and -_INT64 <= value < _INT64:
        return old if type(old) is int and old == value else value
    if (kind is str and value is old) or (type(old) is Ref and value is old.target):
        return old
    if kind is type(old):
        if (more := appended(old, value, depth)) is not None:
            return old + more if more else old
        if kind is list and len(old) > 8 and (shared := _sharing_items(old, value, depth)) is not None:
            return old if same(old, shared) else shared
        if kind is dict and "$" not in old and _plain_keys(value):
            new = {key: refreeze(old.get(key, MISSING), item, depth + 1) for key, item in value.items()}
            return old if list(old) == list(new) and all(map(is_, old.values(), new.values())) else new
    tree = _Freezer().freeze(value, depth)
    return old if same(old, tree) else tree


def appended(old: Tree, value: Any, depth: int = 0) -> list[Tree] | None:
    """What a list that was thawed from `old` has gained, frozen; None unless it is plain to see that this is all."""
    if type(old) is type(value) is list and len(value) >= len(old) and chats.untouched(old, value[: len(old)]):
        more: list[Tree] = _Freezer().freeze(value[len(old) :], depth)
        return more
    return None


def _sharing_items(old: list[Tree], value: list[Any], depth: int) -> list[Tree] | None:
    """A list of plain data frozen, with the items of `old` wherever it has equal ones, even if they have moved.

    `marshal` serves as a quick and exact comparison: it tells 1 from True, and refuses any type that is not built in.
    """
    try:
        known = dict(zip(map(marshal.dumps, old, repeat(2)), old, strict=True))
        keys = list(map(marshal.dumps, value, repeat(2)))
    except ValueError:
        return None
    freezer = _Freezer()
    freezer.spend(sum(map(len, keys)) if len(value) > len(old) else 0)
    pairs = zip(keys, value, strict=True)
    return [known[key] if key in known and _TAG not in key else freezer.freeze(item, depth + 1) for key, item in pairs]


def _plain_keys(value: dict[Any, Any]) -> bool:
    for key in value:
        if type(key) is not str or not (key.isascii() or _utf8_size(key)):
            return False
    return "$" not in value


def _utf8_size(text: str) -> int:
    """0 for text with a lone surrogate, which no database takes."""
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        return 0


def _message_size(value: dict[Any, Any]) -> int:
    """The size of a dict that holds only texts, as most of a chat's do; or else 0."""
    size = 2
    for key, item in value.items():
        if type(item) is not str or type(key) is not str or key == "$" or not key.isascii():
            return 0
        if not (length := len(item) + 3 if item.isascii() else _utf8_size(item)):
            return 0
        size += len(key) + 4 + length
    return size if size < MAX_BYTES // 6 else 0


class _TooDeep(ValueError):
    pass


class _Freezer:
    __slots__ = ("deepest", "done", "in_instance", "size")

    def __init__(self) -> None:
        self.size = self.deepest = 0
        self.in_instance = False
        # A part that appears twice is frozen once, so a value that doubles at each level is refused at once.
        self.done: dict[int, tuple[Any, Tree, int, int]] = {}  # with its size and its height

    def spend(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise ValueError(
                f"A value takes over {MAX_BYTES >> 20} MB encoded. Keep it in a file and pass the path, "
                "or hand it to the run with resources=."
            )

    def freeze(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind is str:
            if size := len(value) + 3 if value.isascii() else _utf8_size(value):
                # Escapes make text up to six times as long, which is worth counting only near the limit.
                self.spend(len(_encode(value).encode()) if MAX_BYTES // 6 < size <= MAX_BYTES else size)
                return value
            self.spend(len(value) * 4 // 3)
            return {"$": "str", "base64": standard.to_base64(value.encode(errors="surrogatepass"))}
        if value is None or kind is bool:
            self.size += 4
            return value
        if kind is int and -_INT64 <= value < _INT64:
            self.size += 1 + value.bit_length() * 3 // 10
            return value
        if kind is float:
            self.size += 18
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        if kind is int:
            self.spend(value.bit_length() // 4)
            return {"$": "int", "hex": hex(value)}
        known = self.done.get(id(value))
        if known and depth + known[3] < MAX_DEPTH:
            self.spend(known[2])
            self.deepest = max(self.deepest, depth + known[3])
            return known[1]
        if depth > MAX_DEPTH or (depth == MAX_DEPTH and (kind in (list, dict) or classes.kind_of(kind))):
            raise _TooDeep(
                f"A value is nested over {MAX_DEPTH} deep, or holds itself. "
                "Flatten it, or hand it to the run with resources=."
            )
        before, outside, self.deepest = self.size, self.deepest, depth
        tree: Tree
        if kind is list:
            self.spend(len(value) + 2)
            tree = [self.freeze(item, depth + 1) for item in value]
        elif kind is dict and (size := _message_size(value)):
            self.size += size
            tree = value.copy()
        elif kind is dict and _plain_keys(value):
            self.spend(sum(map(len, value)) + 4 * len(value) + 2)
            tree = {key: self.freeze(item, depth + 1) for key, item in value.items()}
        else:
            tree = self.tagged(value, depth)
        if self.size > MAX_BYTES:
            self.spend(0)
        self.done[id(value)] = value, tree, self.size - before, self.deepest - depth
        if outside > self.deepest:
            self.deepest = outside
        return tree

    def tagged(self, value: Any, depth: int) -> Tree:
        kind: Any = type(value)
        if isinstance(value, (Document, Placeholder)):
            return value._tree
        if isinstance(value, NotData):
            raise TypeError(value.__misuse__)
        if codec := registry.codec_of(kind):
            data = self.freeze(codec.dump(value), depth + 1)
            return {"$": "registered", "$class": classes.name_of(kind), "value": data}
        if isinstance(value, type):
            return {"$": "class", "$class": classes.name_of(value)}
        found = self.library_parts(value)
        if found is None:
            tag = None if kind in standard.TAKE_APART else classes.kind_of(kind)
            return Ref(value) if tag is None else self.instance(value, tag, depth)
        tag, parts = found
        # Parts are wrapping, not nesting, so they do not count towards the depth. Nor do a dict's pairs.
        inner = depth - 1 if isinstance(value, dict) else depth
        tree: dict[str, Tree] = {"$": tag} | {name: self.freeze(item, inner) for name, item in parts.items()}
        if tag in ("set", "frozenset"):  # equal sets make equal trees, whatever their history
            return tree | {"items": sorted(tree["items"], key=repr)}
        return tree

    def instance(self, value: Any, tag: str, depth: int) -> Tree:
        """Objects that point back at each other, as a parent and its child do, are no tree. They are copied whole."""
        outermost = tag == "instance" and not self.in_instance
        self.in_instance |= outermost
        try:
            fields = classes.take_apart(value, tag)
            head = {"$": tag, "$class": classes.name_of(type(value))}
            return head | {name: self.freeze(item, depth + 1) for name, item in fields.items()}
        except _TooDeep:
            if not outermost:
                raise
            return Ref(value)
        finally:
            self.in_instance ^= outermost

    def library_parts(self, value: Any) -> tuple[str, standard.Parts] | None:
        kind = type(value)
        library = str(kind.__module__).partition(".")[0]
        if kind in (bytes, bytearray) or library == "numpy":
            raw = len(value) if library != "numpy" else getattr(value, "nbytes", 0)
            size = raw * 4 // 3 if isinstance(raw, int) else 0
            self.spend(size)  # refuse before encoding it
            self.size -= size
        if kind in standard.TAKE_APART:
            tag, take_apart = standard.TAKE_APART[kind]
            parts = take_apart(value)
            return None if parts is None else (tag, parts)
        if library == "numpy":
            from procnb.values.types import numeric

            return numeric.take_apart(value)
        if library == "pandas":
            from procnb.values.types import dataframes

            return dataframes.take_apart(value)
        return None
