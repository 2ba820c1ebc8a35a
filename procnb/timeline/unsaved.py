"""Finding the objects that cannot be copied, or of which a durable store would keep only the type and repr."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

from procnb.errors import NotSaved
from procnb.values import Ref, Tree, walk


def refs_in(parts: Mapping[str, Tree]) -> Iterator[tuple[str, Ref]]:
    for name, tree in parts.items():
        yield from ((path, node) for path, node in walk(tree, name) if type(node) is Ref)


def not_saved(who: str, path: str, ref: Ref) -> NotSaved:
    start = f"{who}: {path} holds a {type(ref.target).__qualname__}"
    if ref.shared:
        return NotSaved(
            f"{start}, which cannot be copied. So all steps, retries and forks share that one object, and a stored "
            "timeline keeps only its type and repr. Pass such objects with resources=."
        )
    return NotSaved(
        f"{start}, of which the timeline can keep only the type and repr. Convert it to plain data, "
        "teach procnb its type with procnb.register_type, or pass it with resources=."
    )


def warn_of_refs(parts: Mapping[str, Tree], durable: bool) -> None:
    for path, ref in refs_in(parts):
        if durable or ref.shared:
            warnings.warn(not_saved("save()", path, ref), stacklevel=3)
            return
