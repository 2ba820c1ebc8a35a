"""Reading a user's function: what it asks for, its source, and the events that it emits."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
import types
import typing
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from procnb.engine.spec import Callback

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        raise TypeError(f"{what} must be a function, not {function!r}.")


def callback(function: Callable[..., Any], what: str) -> Callback:
    check_callable(function, what)
    parameters = _parameters(function)
    named = [p for p in parameters if p.kind in _NAMED and p.name != "ctx"]
    code = getattr(inspect.unwrap(_inner(function)), "__code__", None)
    return Callback(
        function,
        names=tuple(p.name for p in named),
        required=tuple(p.name for p in named if p.default is p.empty),
        takes_ctx=any(p.name == "ctx" for p in parameters),
        takes_any=any(p.kind is p.VAR_KEYWORD for p in parameters),
        is_async=is_async(function),
        source=_source(code, code.co_filename) if code else "",
    )


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(_inner(function))


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """That of a parameter, or of "return". `Any` if there is none, or it cannot be worked out."""
    inner = inspect.unwrap(_inner(function))
    given = getattr(inner, "__annotations__", {}) if inspect.isroutine(inner) else {}
    if name not in given or (name == "return" and inner is not _inner(function)):  # a decorator may change it
        return Any
    try:
        holder = types.SimpleNamespace(__annotations__={name: given[name]})
        return typing.get_type_hints(holder, getattr(inner, "__globals__", {}))[name]
    except Exception:
        return Any


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-ins, such as dict
        return []


def _inner(function: Any) -> Any:
    """The function that runs when a partial or a callable object is called."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__


def shape_faults(function: Callable[..., Any]) -> Iterator[str]:
    """What makes a function unfit to be a callback, as the ends of sentences."""
    inner = inspect.unwrap(_inner(function))
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        yield "is a generator function. Return a value; use ctx.emit for events and ctx.stream for text."
    for p in _parameters(function):
        if p.kind is p.POSITIONAL_ONLY and p.default is p.empty:
            yield f"takes {p.name!r} by position only, but callbacks are called by name. Wrap it in a lambda."


@functools.lru_cache(maxsize=4096)
def _source(code: CodeType, filename: str) -> str:
    """`filename` is part of the cache's key: code objects of two cells that differ by a comment are equal."""
    try:
        return textwrap.dedent(inspect.getsource(code)).encode(errors="replace").decode()
    except OSError:  # typed at a prompt, or made by exec
        return ""


@functools.lru_cache(maxsize=4096)
def emitted_by(source: str) -> tuple[tuple[str, ...], bool]:
    """The literal names in `ctx.emit` calls, and whether the code may emit others."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # a lambda in the middle of a statement
        return (), True
    names: list[str | None] = []
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "ctx.emit":
            given = node.args[:1] or [keyword.value for keyword in node.keywords if keyword.arg == "name"]
            names += _literals(given[0]) if given else [None]
    used_in_place = {id(node.value) for node in nodes if isinstance(node, (ast.Attribute, ast.Subscript))}
    used_in_place |= {id(node.comparators[-1]) for node in nodes if isinstance(node, ast.Compare)}
    handed_on = any(isinstance(n, ast.Name) and n.id == "ctx" and id(n) not in used_in_place for n in nodes)
    return tuple(dict.fromkeys(filter(None, names))), not source or handed_on or None in names


def _literals(node: ast.expr) -> list[str | None]:
    if isinstance(node, ast.IfExp):
        return _literals(node.body) + _literals(node.orelse)
    return [node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None]
