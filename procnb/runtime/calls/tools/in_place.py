"""Making a value equal to another without replacing it, or any part of it that a step may hold."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from procnb.values import attributes, digest, freeze
from procnb.values.types.classes import kind_of


def become(value: Any, wanted: Any) -> Any:
    """`value`, changed to equal `wanted`; or `wanted` itself, if it is of a kind that is not changed in place."""
    kind = type(value)
    if kind is not type(wanted):
        return wanted
    if isinstance(value, dict):
        pairs = [(key, become(value[key], item) if key in value else item) for key, item in wanted.items()]
        value.clear()
        for key, item in pairs:
            value[key] = item
    elif isinstance(value, (list, deque)):
        items = _items_becoming(list(value), list(wanted))
        value.clear()
        value.extend(items)
    elif isinstance(value, set):
        value.clear()
        value.update(wanted)
    elif kind_of(kind) in ("dataclass", "model", "instance") and not _is_frozen(kind):
        old_parts, new_parts = attributes(value), attributes(wanted)
        for name in old_parts.keys() - new_parts.keys():
            object.__delattr__(value, name)
        for name, item in new_parts.items():
            object.__setattr__(value, name, become(old_parts[name], item) if name in old_parts else item)
    else:
        return wanted
    return value


def _items_becoming(old: list[Any], wanted: list[Any]) -> list[Any]:
    """An item that is unchanged stays the same object wherever it has moved. So does one that changed in its place."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, item in enumerate(old):
        places[digest(freeze(item))].append(place)
    sources = [same.popleft() if (same := places[digest(freeze(item))]) else None for item in wanted]
    left = set(range(len(old))).difference(sources)
    return [
        old[source] if source is not None else become(old[place], item) if place in left else item
        for place, (source, item) in enumerate(zip(sources, wanted, strict=True))
    ]


def _is_frozen(kind: type) -> bool:
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))
