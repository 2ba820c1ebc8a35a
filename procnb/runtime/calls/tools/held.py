"""A digest of a whole value as a tool holds it: an argument, its `self`, or something in its closure."""

from __future__ import annotations

import copyreg
import functools
import hashlib
import pickle
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from procnb.values import attributes
from procnb.values.objects import is_meant_to_be_shared

MAX_PARTS = 100_000
MAX_BYTES = 16 * 2**20
_ATOMS = frozenset({type(None), bool, float, complex, range, types.EllipsisType})
_CONTAINERS = (list, tuple, dict, set, frozenset, deque, types.SimpleNamespace, functools.partial)
_NAMED = (type, types.ModuleType)
_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))
_clients: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # so that each is walked only once


class _TooLarge(Exception):
    pass


def fingerprint(value: Any) -> str | None:
    """Equal for equal values, in any kernel. None if the value is too large to compare.

    A client counts only by its class. That is a library's object that cannot be copied, or an object of the user's
    that itself holds a lock, a socket or a file.
    """
    try:
        return hashlib.sha256(_Walk().text(value).encode(errors="surrogatepass")).hexdigest()[:16]
    except (_TooLarge, RecursionError, RuntimeError):  # the last if another thread is changing it
        return None


def parts_of(name: str, owner: Any) -> dict[str, Any]:
    """A tool's `self`, attribute by attribute. It is looked into even if it holds what cannot be copied."""
    if isinstance(owner, _CONTAINERS) or not (found := attributes(owner)):
        return {name: owner}
    return {name: type(owner)} | {f"{name}.{key}": value for key, value in found.items()}


def closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not set yet
            found[name] = cell.cell_contents
    return found


def code_digest(code: types.CodeType) -> str:
    """It does not change with the file's name or the line numbers."""

    def constant(value: Any) -> str:
        if isinstance(value, frozenset):
            return repr(sorted(map(repr, value)))
        return code_digest(value) if isinstance(value, types.CodeType) else repr(value)

    parts = code.co_code, code.co_names, code.co_varnames, list(map(constant, code.co_consts))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def is_library(module: str) -> bool:
    """Whether the module is Python's own or an installed one."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and ("-packages" in file or file.startswith(_INSTALLED))


def _name(thing: Any) -> str:
    return f"<{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', None) or thing.__name__}>"


class _Walk:
    def __init__(self) -> None:
        self._parts = self._bytes = 0
        self._uncopied = 0  # how many objects that cannot be copied it has met
        self._seen: dict[int, tuple[Any, str, bool]] = {}  # each with its text, and whether it holds such an object
        self._stop_at_uncopied = 0

    def text(self, value: Any) -> str:
        kind = type(value)
        self._parts += 1
        if kind is str or kind is bytes or kind is bytearray or kind is pickle.PickleBuffer:
            return self._raw(value)
        if self._parts > MAX_PARTS:
            raise _TooLarge
        if kind is int:
            return hex(value)
        if kind in _ATOMS:
            return repr(value)
        if issubclass(kind, _NAMED):
            return _name(value)
        if known := self._seen.get(id(value)):
            self._uncopied += known[2]
            return known[1]
        self._seen[id(value)], before = (value, f"<again {len(self._seen)}>", False), self._uncopied
        text = self._whole(value, kind)
        if len(text) > 64:
            text = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
        self._seen[id(value)] = value, text, self._uncopied > before
        return text

    def _raw(self, value: Any) -> str:
        self._bytes += (size := len(value) if type(value) is str else memoryview(value).nbytes)
        if self._bytes > MAX_BYTES:
            raise _TooLarge
        return f"s{size}:{value}" if type(value) is str else f"b{hashlib.sha256(bytes(value)).hexdigest()}"

    def _each(self, items: Iterable[Any]) -> Iterator[str]:
        before = self._uncopied
        for item in items:
            yield self.text(item)
            if self._stop_at_uncopied and self._uncopied > before:
                return

    def _whole(self, value: Any, kind: type) -> str:
        if kind is list or kind is tuple:
            return f"{kind.__name__}[{','.join(self._each(value))}]"
        if kind is dict:
            return f"{{{','.join(self._each(part for pair in value.items() for part in pair))}}}"
        if kind is set or kind is frozenset:
            return f"set[{','.join(sorted(self._each(value)))}]"
        if kind is types.MethodType:
            return f"method[{self.text(value.__func__)},{self._owner(value.__self__)}]"
        if kind is types.FunctionType:
            return self._function(value)
        if kind is types.BuiltinFunctionType:  # `log.append` holds its list
            return _name(value) + self.text(value.__self__)
        if str(kind.__module__).partition(".")[0] == "procnb":  # what a tool does with `ctx` is watched apart
            return "<procnb>"
        return self._instance(value, kind)

    def _owner(self, owner: Any) -> str:
        is_users = not is_library(str(type(owner).__module__)) and not str(type(owner).__module__).startswith("procnb.")
        return self.text(parts_of("", owner) if is_users else owner)

    def _function(self, function: Any) -> str:
        """Copying never looks into a function, so what it holds makes nothing a client."""
        before, stop, self._stop_at_uncopied = self._uncopied, self._stop_at_uncopied, 0
        module = str(function.__globals__.get("__name__"))
        if is_library(module) or module.startswith("procnb."):  # perhaps a decorator around the user's
            text = _name(function) + self.text(getattr(function, "__wrapped__", None))
        else:
            held = closure_of(function), function.__defaults__, function.__kwdefaults__
            text = code_digest(function.__code__) + self.text(held)
        self._uncopied, self._stop_at_uncopied = before, stop
        return text

    def _instance(self, value: Any, kind: type) -> str:
        """It is taken apart as `copy` would do it."""
        parts = None if _clients.get(id(value)) is value else _reduced(value)
        is_container, is_ours = isinstance(value, _CONTAINERS), not is_library(str(kind.__module__))
        if parts is not None and is_ours and not is_container:
            parts = None if any(map(_is_a_handle, attributes(value).values())) else parts
        if parts is not None:
            may_be_client, before = not (is_ours or is_container), self._uncopied
            self._stop_at_uncopied += may_be_client
            text = _name(kind) + ",".join(self._each(parts))
            self._stop_at_uncopied -= may_be_client
            if not may_be_client or self._uncopied == before:
                return text
            self._forget_since(value)
            with suppress(TypeError):
                _clients[id(value)] = value
        self._uncopied += 1
        return f"client{_name(kind)}"

    def _forget_since(self, client: Any) -> None:
        """What was met inside a client may have been walked only in part."""
        while next(reversed(self._seen)) != id(client):
            self._seen.popitem()


def _is_a_handle(value: Any) -> bool:
    """Whether it is a lock, a socket, a file or the like: an object of Python's own that cannot be taken apart."""
    kind = type(value)
    if kind in _ATOMS or issubclass(kind, (str, bytes, int, *_CONTAINERS, *_NAMED)) or callable(value):
        return False
    module = str(kind.__module__).partition(".")[0]
    return module in sys.stdlib_module_names and module != "logging" and _reduced(value) is None


def _reduced(value: Any) -> list[Any] | None:
    if is_meant_to_be_shared(type(value)):
        return None
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        found: Any = reduce(value) if reduce else value.__reduce_ex__(5)
        if isinstance(found, str):
            return [found]
        padded: list[Any] = [*found, None, None, None]
        arguments, state, items, pairs = padded[1:5]
        if isinstance(value, (set, frozenset)):
            arguments = set(value)
        return [arguments, state, items and list(items), pairs and list(pairs)]
    except Exception:
        return None
