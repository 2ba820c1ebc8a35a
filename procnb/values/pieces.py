"""Encoding a large tree so that other threads run meanwhile. One call of the JSON encoder holds the GIL to its end."""

from __future__ import annotations

from collections.abc import Callable

from procnb.values.tree import Tree

PIECE = 5000  # items, which take a millisecond or two
_CHARACTERS = 100  # as slow as one item
_MOST_SPLITS = 100  # in a row, so that a deep tree does not exhaust the stack


def is_large(tree: Tree) -> bool:
    room, todo = PIECE, [tree]
    while todo and room > 0:
        part = todo.pop()
        if type(part) is str:
            room -= len(part) // _CHARACTERS
        elif type(part) in (dict, list) and (room := room - len(part)) > 0:
            todo += part.values() if type(part) is dict else part
    return room <= 0


def encode_in_pieces(tree: Tree, encode: Callable[[Tree], str], splits: int = 0) -> str:
    """The same text as `encode(tree)`."""
    if type(tree) not in (dict, list) or splits == _MOST_SPLITS or not is_large(tree):
        return encode(tree)
    items, middle = list(tree), len(tree) // 2
    if not middle:
        inner = encode_in_pieces(tree[items[0] if type(tree) is dict else 0], encode, splits + 1)
        return f"{{{encode(items[0])}:{inner}}}" if type(tree) is dict else f"[{inner}]"
    first, second = (
        encode_in_pieces({key: tree[key] for key in half} if type(tree) is dict else half, encode, splits + 1)
        for half in (items[:middle], items[middle:])
    )
    return f"{first[:-1]},{second[1:]}"
