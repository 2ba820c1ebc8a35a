"""A tool may return a part of what it holds, such as one of `self.orders`. When it is skipped, the step gets that very
object again, so that what the step does to it is not lost."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from procnb.runtime.calls.tools.held import MAX_PARTS
from procnb.runtime.trace import frozen_or_repr
from procnb.values import Tree, attributes, same
from procnb.values.tree import ATOMS
from procnb.values.types.classes import kind_of

Path = list[int | str]  # a position in a container, or an attribute's name


def aliases_in(result: Any, roots: Mapping[str, Any]) -> Tree:
    """For each: its path in the result, the name of the root that holds it too, and its path there."""
    own = {id(part): path for path, part in islice(_parts(result, [], set()), MAX_PARTS)}
    found, seen = [], set[int]()
    for name, root in roots.items() if own else ():
        for path, part in islice(_parts(root, [], seen, own), MAX_PARTS):
            if id(part) in own:
                found.append([own[id(part)], name, path])
    return found


def with_aliases(result: Any, aliases: Tree, roots: Mapping[str, Any]) -> Any:
    for where, name, path in aliases:
        with suppress(LookupError):  # a once-only tool is skipped even if what it held has changed
            if same(frozen_or_repr(live := _at(roots[name], path)), frozen_or_repr(_at(result, where))):
                result = _replaced(result, where, live)
    return result


def _children(value: Any) -> dict[int | str, Any]:
    if isinstance(value, (dict, list, tuple, deque)):
        return dict(enumerate(list(value.values() if isinstance(value, dict) else value)))
    return dict(attributes(value).items()) if kind_of(type(value)) in ("dataclass", "model", "instance") else {}


def _parts(value: Any, path: Path, seen: set[int], ends: Any = ()) -> Iterator[tuple[Path, Any]]:
    """Each object that could be changed in place. It does not go into those whose ids are in `ends`."""
    if type(value) in ATOMS or id(value) in seen or callable(value) or len(path) > 100:
        return
    seen.add(id(value))
    children = _children(value)
    if not isinstance(value, tuple) and (children or type(value).__hash__ is None):
        yield path, value
    for step, child in children.items() if id(value) not in ends or isinstance(value, tuple) else ():
        if type(child) not in ATOMS:
            yield from _parts(child, [*path, step], seen, ends)


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = _children(value)[step]
    return value


def _replaced(value: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    step, child = path[0], _replaced(_children(value)[path[0]], path[1:], new)
    if isinstance(step, str):
        object.__setattr__(value, step, child)
    elif isinstance(value, tuple):
        return tuple.__new__(type(value), (*value[:step], child, *value[step + 1 :]))
    else:
        value[list(value)[step] if isinstance(value, dict) else step] = child
    return value
