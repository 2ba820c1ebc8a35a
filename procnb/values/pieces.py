"""Encoding a large tree so that other threads run meanwhile. One call of the JSON encoder holds the GIL to its end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from procnb.values.tree import Tree

PIECE = 5000  # items, which take a millisecond or two
_CHARACTERS = 100  # as slow as one item
_WIDTH = 256  # items in a slice of a large list or dict
_DEPTH = 100  # cuts within cuts, so that a deep tree does not exhaust the stack


def is_large(tree: Tree) -> bool:
    """Breadth first, so that lengths mostly settle it before items are looked at."""
    room, found = PIECE, [tree]
    for part in found:
        kind = type(part)
        if kind is str:
            room -= len(part) // _CHARACTERS
        elif kind is dict or kind is list:
            room -= len(part)
            if room <= 0:
                break
            found += part.values() if kind is dict else part
    return room <= 0


def encode_in_pieces(tree: Tree, encode: Callable[[Tree], str], depth: int = 0) -> str:
    """The same text as `encode(tree)`."""
    if type(tree) is str and len(tree) > (width := PIECE * _CHARACTERS):
        return '"' + "".join(encode(tree[at : at + width])[1:-1] for at in range(0, len(tree), width)) + '"'
    if type(tree) not in (dict, list) or depth == _DEPTH or not is_large(tree):
        return encode(tree)
    if len(tree) > 1:
        inside = ",".join(encode_in_pieces(part, encode, depth + 1)[1:-1] for part in _slices(tree))
    elif type(tree) is list:
        inside = encode_in_pieces(tree[0], encode, depth + 1)
    else:
        [(key, item)] = tree.items()
        inside = f"{encode(key)}:{encode_in_pieces(item, encode, depth + 1)}"
    return f"[{inside}]" if type(tree) is list else f"{{{inside}}}"


def _slices(tree: Tree) -> Iterator[Tree]:
    items, width = iter(tree.items() if type(tree) is dict else tree), min(_WIDTH, len(tree) // 2)
    while part := type(tree)(islice(items, width)):
        yield part
