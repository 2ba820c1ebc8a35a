"""Storing each large value once. A *part* is a piece of JSON that is kept under its hash, and referred to from others.

A long list or dict is cut into parts at places that depend only on its items, so two that are mostly alike share most
of theirs. docs/format.md shows the three kinds of reference.
"""

from __future__ import annotations

import hashlib
import re
import weakref
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import is_

from procnb.values import Ref, Tree, loads

LARGE = 2048  # characters, from which a value becomes a part
HASH_LENGTH = 20  # the hashes of source code and graphs are shorter
REFERENCE = re.compile(r'\{"\$":"[@*]([0-9a-f]{20})"\}|"([0-9a-f]{20})":\{"\$":"\+"\}')
_REFERENCE_SIZE = 30
BLOCK = 16  # messages
_REMEMBERED = 2**25  # characters of the trees that a packer knows by identity


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def references(text: str | None) -> list[str]:
    if not text or text[0] == '"' or '{"$":"' not in text:
        return []
    return [whole or members for whole, members in REFERENCE.findall(text)]


@dataclass(eq=False)
class Part:
    hash: str
    text: str
    inner: list[Part]


def texts_of(parts: Iterable[Part], stored: Container[str] = ()) -> dict[str, str]:
    """The parts and all that they refer to, without those that are stored already."""
    found, pending = dict[str, str](), list(parts)
    while pending:
        if (part := pending.pop()).hash not in found and part.hash not in stored:
            found[part.hash] = part.text
            pending += part.inner
    return found


class Packer:
    """It remembers recent trees by identity, so a value that is passed on is neither encoded nor hashed again."""

    def __init__(self, encode: Callable[[Tree], str], large: int = LARGE) -> None:
        self.encode, self._large = encode, large
        self.made = 0  # characters of new parts so far
        self._parts: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self._used: list[Part] = []  # keeps parts alive until `parts_in` has been asked for them
        self._known: dict[int, tuple[Tree, Part, int]] = {}
        self._older: dict[int, tuple[Tree, Part, int]] = {}
        self._remembered = 0
        self._blocks: dict[int, int] = {}  # the id of a block that may still be known, by that of its first item

    def pack(self, tree: Tree) -> Tree:
        """The tree, with references in place of what is large."""
        kind = type(tree)
        return (
            self._packed(tree)[0]
            if kind is dict or kind is list or (kind is str and len(tree) >= self._large)
            else tree
        )

    def pack_request(self, tree: Tree) -> Tree:
        """`pack`, for a dict whose long lists begin as those of the one before did, with the very same items."""
        if type(tree) is not dict:
            return self.pack(tree)
        chats = {name: self._in_blocks(one) for name, one in tree.items() if type(one) is list and len(one) >= BLOCK}
        return self.pack(tree | chats)

    def _in_blocks(self, items: list[Tree]) -> list[Tree]:
        whole, members = len(items) - len(items) % BLOCK, list[Tree]()
        if len(self._blocks) > 2**14:
            self._blocks.clear()
        for block in (items[at : at + BLOCK] for at in range(0, whole, BLOCK)):
            earlier = self._blocks.get(id(block[0]), 0)
            known = self._known.get(earlier) or self._older.get(earlier)
            is_known = known and type(known[0]) is list and len(known[0]) == BLOCK and all(map(is_, known[0], block))
            packed = self.pack(same := known[0] if known and is_known else block)
            self._blocks[id(block[0])] = id(same)
            members += packed if type(packed) is list else [{"$": f"*{packed['$'][1:]}"}]
        return members + items[whole:]

    def pack_whole(self, tree: Tree) -> tuple[str, int]:
        """The tree's JSON, and about how long that would be without references."""
        packed, _, size = self._packed(tree) if type(tree) in (dict, list) else (self.pack(tree), 0, 0)
        text = self.encode(packed)
        return text, max(size, len(text))

    def parts_in(self, *texts: str | None) -> list[Part]:
        """What the texts refer to. They are the JSON of all that has been packed since the last call."""
        if not self._used:
            return []
        found, self._used = [self._parts[key] for text in texts for key in references(text)], []
        return found

    def _packed(self, tree: Tree) -> tuple[Tree, int, int]:
        """With its size as it is packed, and its whole size."""
        if self._known and (known := self._known.get(id(tree)) or self._older.get(id(tree))):
            return self._refer(*known)
        if type(tree) is str:
            return self._refer(tree, self._part(self.encode(tree)), len(tree))
        is_list, large = type(tree) is list, self._large
        size, saved, packed = 2 if is_list else 2 + 10 * len(tree), 0, tree
        for key, item in enumerate(tree) if is_list else tree.items():
            kind = type(item)
            if kind is str and len(item) < large:
                size += len(item) + 3
            elif kind is dict or kind is list or kind is str:
                inner, small, whole = self._packed(item)
                size, saved = size + small, saved + whole - small
                if inner is not item:
                    packed = packed.copy() if packed is tree else packed
                    packed[key] = inner
            else:
                size += 8
        if size < large:
            return packed, size, size + saved
        text = self._cut(packed, size) if len(tree) > 4 and (is_list or "$" not in tree) else self.encode(packed)
        return self._refer(tree, self._part(text), size + saved)

    def _cut(self, packed: Tree, size: int) -> str:
        """The JSON of a list or dict, with runs of its members made into parts until what is left is short."""
        is_list, step = type(packed) is list, 1 if size > 24 * len(packed) else 256  # numbers go in whole slices
        members = packed if is_list else list(packed.items())
        if is_list and step == 1:
            texts = list(map(self.encode, members))
        else:
            texts = [self.encode(type(packed)(members[at : at + step]))[1:-1] for at in range(0, len(members), step)]
        while len(texts) > 4 and sum(map(len, texts)) > self._large:
            runs = [",".join(run) for run in self._runs(texts)]
            texts = [self._members(run, is_list) if len(run) > 2 * _REFERENCE_SIZE else run for run in runs]
        return ("[{}]" if is_list else "{{{}}}").format(",".join(texts))

    def _runs(self, texts: list[str]) -> Iterator[list[str]]:
        run, size, usual = [], 0, self._large // 2
        for text in texts:
            run.append(text)
            size += len(text)
            if len(run) > 1 and (zlib.crc32(text.encode()) % usual < len(text) or size > 8 * usual):
                yield run
                run, size = [], 0
        if run:
            yield run

    def _members(self, run: str, is_list: bool) -> str:
        key = self._part(f"[{run}]" if is_list else f"{{{run}}}").hash
        return f'{{"$":"*{key}"}}' if is_list else f'"{key}":{{"$":"+"}}'

    def _part(self, text: str) -> Part:
        if (part := self._parts.get(key := hash_of(text))) is None:
            part = self._parts[key] = Part(key, text, [self._parts[inner] for inner in references(text)])
            self.made += len(text)
        self._used.append(part)
        return part

    def _refer(self, tree: Tree, part: Part, size: int) -> tuple[Tree, int, int]:
        if id(tree) not in self._known:
            if self._remembered > _REMEMBERED:
                self._older, self._known, self._remembered = self._known, {}, 0
            self._known[id(tree)] = tree, part, size
            self._remembered += size
        self._used.append(part)
        return {"$": f"@{part.hash}"}, _REFERENCE_SIZE, size


class Unpacker:
    """Turns stored JSON into trees. A part that several hold is decoded once, and shared."""

    def __init__(self, texts: Mapping[str, str], pins: Mapping[str, Ref]) -> None:
        self._texts, self._pins = texts, pins
        self._trees: dict[str, Tree] = {}

    def loads(self, text: str) -> Tree:
        tree = loads(text, self._pins)
        return self._resolved(tree) if references(text) else tree

    def _part(self, key: str) -> Tree:
        if key not in self._trees:
            self._trees[key] = self.loads(self._texts[key])
        return self._trees[key]

    def _resolved(self, tree: Tree) -> Tree:
        if type(tree) is list:
            items = []
            for item in tree:
                if _tag(item).startswith("*"):
                    items += self._part(item["$"][1:])
                else:
                    items.append(self._resolved(item))
            return items
        if type(tree) is not dict:
            return tree
        if _tag(tree).startswith("@"):
            return self._part(tree["$"][1:])
        members: dict[str, Tree] = {}
        for key, item in tree.items():
            members |= self._part(key) if _tag(item) == "+" else {key: self._resolved(item)}
        return members


def _tag(tree: Tree) -> str:
    return str(tree.get("$", "")) if type(tree) is dict else ""
