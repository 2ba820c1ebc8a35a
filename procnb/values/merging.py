"""Joining two sets of changes that were made to one value side by side."""

from __future__ import annotations

from procnb.values.changes import same, starts_with
from procnb.values.digests import digest
from procnb.values.paths import child_path
from procnb.values.tree import MISSING, Tree

_MAPPINGS = ("dict", "ordereddict", "counter", "defaultdict")
_Items = dict[object, tuple[Tree, Tree]]  # each key and its value, under a stand-in for the key that can be hashed


class Clash(Exception):
    """Both sides changed the part at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path


def merged(base: Tree, mine: Tree, theirs: Tree, path: str) -> Tree:
    """`theirs` with the changes from `base` to `mine`. Any of the three may be MISSING.

    Two equal changes clash too: if both sides counted from 0 to 1, the right answer is not 1.
    """
    if same(base, mine):
        return theirs
    if same(base, theirs):
        return mine
    if type(base) is type(mine) is type(theirs) is list and starts_with(mine, base):
        return theirs + mine[len(base) :]
    before, ours, others = {} if base is MISSING else _items(base), _items(mine), _items(theirs)
    if before is None or ours is None or others is None or _wrapping(mine) != _wrapping(theirs):
        raise Clash(path)
    pairs = []
    for name, (key, _) in (others | ours).items():
        was, my, their = (items.get(name, (key, MISSING))[1] for items in (before, ours, others))
        item = merged(was, my, their, child_path(path, key) if type(key) in (str, int) else f"{path}[...]")
        if item is not MISSING:
            pairs.append([key, item])
    for name in before.keys() - ours.keys() - others.keys():  # each side took it out, perhaps to work on it
        raise Clash(child_path(path, name) if type(name) is str else f"{path}[...]")
    if _wrapping(mine) == {"$": "dict"} and all(type(key) is str and key != "$" for key, _ in pairs):
        return dict(pairs)
    return _wrapping(mine) | {"items": pairs}


def _items(tree: Tree) -> _Items | None:
    if type(tree) is not dict:
        return None
    if "$" not in tree:
        return {key: (key, item) for key, item in tree.items()}
    if tree["$"] not in _MAPPINGS:
        return None
    return {key if type(key) in (str, int) else (digest(key),): (key, item) for key, item in tree["items"]}


def _wrapping(mapping: Tree) -> dict[str, Tree]:
    return {name: part for name, part in mapping.items() if name != "items"} if "$" in mapping else {"$": "dict"}
