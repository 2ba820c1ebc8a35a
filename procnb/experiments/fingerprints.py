"""A short name for code and all that it depends on, which changes when its behaviour may have.

It follows the user's own functions, classes and modules through their globals, closures and defaults. Of a library's
object it takes the settings, such as a model's name. What the code itself changes, such as a counter, is left out.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import re
import sys
import sysconfig
import typing
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from procnb.engine.spec import Callback, Flow, StepSpec
from procnb.experiments.mutations import changed_by, codes_in
from procnb.values import attributes, digest, freeze

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DATA = ("pandas", "numpy", "datetime", "decimal", "fractions", "pathlib", "uuid")
_NO_SETTING = re.compile(
    r"key|token$|secret|password|url|base|host|client|cache|(^|_)id$|^_?name$|_set__$", re.IGNORECASE
)
_DEEPEST = 8  # levels of a library's objects
_NOT_BEHAVIOUR = ("executor", "max_concurrency", "inline", "faults", "mismatches")


def fingerprint(*things: object) -> str:
    walk = _Walk()
    while True:  # what it learns of the code on one pass decides what the next one looks at
        known = len(walk.names), len(walk.changed)
        walk.seen = {}
        text = repr(walk.of(things))
        if known == (len(walk.names), len(walk.changed)):
            return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def before(flow: Flow, name: str) -> Flow:
    """The part of a flow that can run without that step."""
    pending, kept = ["start", *flow.initial, *flow.externals], {flow.handler} - {None, name}
    for event in pending:
        for step in (flow.steps[binding.step] for binding in flow.routes.get(event, ())):
            if step.name != name and step.name not in kept:
                kept.add(step.name)
                unnamed = [event for event in flow.routes if event not in flow.emitters] if step.emits_more else []
                pending += [step.done, step.failed, *step.emits, *unnamed]
    steps = {key: step for key, step in flow.steps.items() if key in kept}
    if name in flow.steps:  # how it takes its inputs decides where the run holds
        held = flow.steps[name]
        shown = ("can_activate", "init", "state", "config", "keep", "join_on", "pair", "map")
        steps[name] = StepSpec(name, held.slots, held.required, **{key: getattr(held, key) for key in shown})
    bindings = tuple(binding for binding in flow.bindings if binding.step in steps)
    return dataclasses.replace(flow, name="", steps=steps, bindings=bindings)


def _is_the_users(module: str | None) -> bool:
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    is_library = not file or file.startswith(_LIBRARIES) or "-packages" in file
    return not is_library and module.partition(".")[0] != "procnb"


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")


class _Walk:
    def __init__(self) -> None:
        self.names = {"__call__", "__init__"}  # the attributes that the code uses
        self.changed: set[str] = set()  # the variables that it changes, and after a dot the attributes
        self.seen: dict[int, object] = {}

    def of(self, thing: Any) -> Any:
        if thing is None or type(thing) in (str, bytes, int, float, bool, range) or isinstance(thing, enum.Enum):
            return repr(thing)
        if isinstance(thing, (list, tuple)):
            return self._once(thing) or [self.of(item) for item in thing]
        if isinstance(thing, (set, frozenset)):
            return sorted(repr(self.of(item)) for item in thing)
        if isinstance(thing, dict):
            return self._once(thing) or [(self.of(key), self.of(item)) for key, item in thing.items()]
        if origin := typing.get_origin(thing):
            return repr(origin), self.of(typing.get_args(thing))
        if type(thing).__module__.partition(".")[0] in _DATA:
            with suppress(Exception):
                return digest(freeze(thing))
        return self._once(thing) or self._of_object(thing)

    def _once(self, thing: object) -> str | None:
        """A number in place of what has been met before. Equal tuples may or may not be one object."""
        if type(thing) is not tuple and id(thing) in self.seen:
            return f"#{list(self.seen).index(id(thing))}"
        if type(thing) is not tuple:
            self.seen[id(thing)] = thing
        return None

    def _of_object(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Callback:
            return self.of(thing.function)
        if kind.__module__ == "procnb.engine.spec":
            names = [field.name for field in dataclasses.fields(thing) if field.name not in _NOT_BEHAVIOUR]
            return [self.of(getattr(thing, name)) for name in names]
        if kind is functools.partial:
            return self.of((thing.func, thing.args, thing.keywords))
        if kind is MethodType:
            return self.of((thing.__func__, thing.__self__))
        if kind is FunctionType and _is_the_users(thing.__globals__.get("__name__")):
            return self._of_function(thing)
        if isinstance(thing, re.Pattern):
            return thing.pattern, thing.flags
        if isinstance(thing, (staticmethod, classmethod, property)):
            return self.of(getattr(thing, "fget", None) or getattr(thing, "__func__", None))
        if isinstance(thing, ModuleType):
            return thing.__name__, _is_the_users(thing.__name__) and self._used(vars(thing))
        if isinstance(thing, type):
            own = [cls for cls in thing.__mro__ if _is_the_users(cls.__module__)]
            fields = vars(thing).get("__pydantic_fields__", {}) if own else {}
            hints = [
                *(one.annotation for one in fields.values()),
                *(own and getattr(thing, "__annotations__", {}).values()),
            ]
            schema = re.sub(r" at 0x\w+", "", str(fields)), self.of(tuple(hints)), fields and thing.__doc__
            return thing.__qualname__, schema, [self._used(vars(cls)) for cls in own]
        held = attributes(thing)
        if "__wrapped__" in held:
            return self.of(held["__wrapped__"])
        if _is_the_users(kind.__module__) or kind.__name__ == "SimpleNamespace":
            self.names.update(held if _is_record(kind) else ())
            return self.of(kind), self._used(held)
        return getattr(thing, "__qualname__", None), self._settings(thing, _DEEPEST, True)

    def _used(self, held: Mapping[str, Any]) -> Any:
        names = sorted(name for name in self.names.intersection(held) if f".{name}" not in self.changed)
        return [(name, self.of(held[name])) for name in names]

    def _settings(self, thing: Any, depth: int, is_declared: bool) -> Any:
        """Of a library's object. A whole number counts only in a declared field, since others tend to be counters."""
        kind = type(thing)
        if kind in (str, float) or isinstance(thing, enum.Enum) or (kind in (int, bool) and is_declared):
            return repr(thing)
        if isinstance(thing, (list, tuple, dict)):
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
            found = [(key, self._settings(item, depth - 1, is_declared)) for key, item in items if depth > 0]
            return [pair for pair in found if pair[1] and type(pair[0]) in (str, int)]
        owner = thing.__globals__.get("__name__") if kind is FunctionType else getattr(thing, "__module__", "builtins")
        if isinstance(thing, (type, FunctionType)) or _is_the_users(kind.__module__):
            return self.of(thing) if _is_the_users(owner) else None
        package = kind.__module__.partition(".")[0]
        if depth < _DEEPEST and (package in sys.stdlib_module_names or depth <= 0 or self._once(thing)):
            return None
        is_opaque = package == "procnb" or any("Client" in cls.__name__ for cls in kind.__mro__)
        held, fields = {} if is_opaque else attributes(thing), _is_record(kind)
        depth = 2 if package in sys.stdlib_module_names else depth
        found = [
            (
                name,
                self._settings(item, depth - 1, (fields and name[0] != "_") or "tokens" in name or "settings" in name),
            )
            for name, item in held.items()
            if not (_NO_SETTING.search(name) or f".{name}" in self.changed)
            if not isinstance(getattr(kind, name, None), functools.cached_property)
        ]
        return kind.__qualname__, [pair for pair in found if pair[1]]

    def _of_function(self, function: FunctionType) -> Any:
        codes = list(codes_in(function.__code__))
        used = dict.fromkeys(name for code in codes for name in code.co_names)
        self.names.update(used)
        if function.__name__ != "__init__":
            self.changed.update(changed_by(function.__code__))
        outer = {name: function.__globals__[name] for name in used if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not set yet
                outer[name] = cell.cell_contents
        body = [
            (
                code.co_code,
                code.co_names,
                code.co_varnames,
                self.of(tuple(c for c in code.co_consts if type(c) is not CodeType)),
            )
            for code in codes
        ]
        depends = [(name, self.of(item)) for name, item in outer.items() if name not in self.changed]
        return body, self.of((function.__defaults__, function.__kwdefaults__, function.__doc__)), depends
