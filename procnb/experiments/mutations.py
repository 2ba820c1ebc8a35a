"""Which outer variables and attributes a function adds to, as it would a counter, a log or a cache."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType

_METHODS = (
    "append",
    "appendleft",
    "extend",
    "add",
    "update",
    "pop",
    "popleft",
    "setdefault",
    "insert",
    "remove",
    "clear",
)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from codes_in(inner) if type(inner) is CodeType else ()


def changed_by(code: CodeType) -> set[str]:
    """An attribute's name comes after a dot. Assigning one does not count, since that is also how a prompt is set."""
    lines = {line for one in codes_in(code) for *_, line in one.co_lines() if line}
    changes = _changes_in("".join(linecache.getlines(code.co_filename)))
    found = {name for line, name in changes if min(lines, default=0) <= line <= max(lines, default=0)}
    return found - {*code.co_varnames, *code.co_cellvars}


@functools.lru_cache(maxsize=64)
def _changes_in(source: str) -> list[tuple[int, str]]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # the file has been edited since
        return []
    return [(getattr(node, "lineno", 0), name) for node in nodes for name in _changed_at(node)]


def _changed_at(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names) | ast.Nonlocal(names):
            return names
        case ast.Call(ast.Attribute(target, method)) if method in _METHODS:
            return _name_of(target)
        case ast.AugAssign(target) | ast.Subscript(target, _, ast.Store() | ast.Del()):
            return _name_of(target)
    return []


def _name_of(target: ast.expr) -> list[str]:
    match target:
        case ast.Subscript(holder):
            return _name_of(holder)
        case ast.Name(name):
            return [name]
        case ast.Attribute(_, name):
            return [f".{name}"]
    return []
