"""Finding the values of which a durable store would keep only the type and repr."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

from procnb.errors import NotSaved
from procnb.values import Ref, Tree, walk


def refs_in(parts: Mapping[str, Tree]) -> Iterator[tuple[str, Ref]]:
    for name, tree in parts.items():
        yield from ((path, node) for path, node in walk(tree, name) if type(node) is Ref)


def not_saved(who: str, path: str, ref: Ref) -> NotSaved:
    return NotSaved(
        f"{who}: {path} holds a {type(ref.target).__qualname__}, of which the timeline can keep only the type and "
        "repr. Pass such objects with resources=, or convert them to plain data."
    )


def warn_of_refs(parts: Mapping[str, Tree]) -> None:
    for path, ref in refs_in(parts):
        warnings.warn(not_saved("save()", path, ref), stacklevel=3)
        return
