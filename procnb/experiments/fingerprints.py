"""A short name for code and all that it depends on, which changes when its behaviour may have.

It follows the user's own functions, classes and modules through their globals, closures and defaults. Of a library's
object it takes the settings, such as a model's name. What the code itself changes, such as a counter, is left out.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from procnb.engine.spec import Callback, Flow, StepSpec
from procnb.values import digest, freeze

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DATA = ("pandas", "numpy", "datetime", "decimal", "fractions", "pathlib", "uuid")
_NO_SETTING = re.compile(r"key|token$|secret|password|url|base|host|(^|_)id$|^_?name$|_set__$", re.IGNORECASE)
_CHANGES = re.compile(
    r"\b(\w+)(?:\[[^\]\n]*\])*(?:\.(?:append|appendleft|extend|add|update|pop|popleft|setdefault|insert|remove|clear)\("
    r"|\s*[-+|]=|(?<=\])\s*=(?!=))|\.(\w+)\s*=(?!=)|\b(?:global|nonlocal)\s+([\w, ]+)"
)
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
        shown = ("can_activate", "init", "state", "config", "keep", "join_on", "map")
        steps[name] = StepSpec(name, held.slots, held.required, **{key: getattr(held, key) for key in shown})
    bindings = tuple(binding for binding in flow.bindings if binding.step in steps)
    return dataclasses.replace(flow, name="", steps=steps, bindings=bindings)


def _is_the_users(module: str | None) -> bool:
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    is_library = not file or file.startswith(_LIBRARIES) or "-packages" in file
    return not is_library and module.partition(".")[0] != "procnb"


class _Walk:
    def __init__(self) -> None:
        self.names = {"__call__", "__init__"}  # the attributes that the code uses
        self.changed: set[str] = set()  # the variables and attributes that it changes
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
            fields = {name: repr(one) for name, one in vars(thing).get("__pydantic_fields__", {}).items() if own}
            return thing.__qualname__, re.sub(r" at 0x\w+", "", str(fields)), [self._used(vars(cls)) for cls in own]
        held = getattr(thing, "__dict__", {})
        if "__wrapped__" in held:
            return self.of(held["__wrapped__"])
        if _is_the_users(kind.__module__) or kind.__name__ == "SimpleNamespace":
            is_record = dataclasses.is_dataclass(thing) or hasattr(kind, "model_fields")
            self.names.update(held if is_record else ())
            return self.of(kind), self._used(held)
        return getattr(thing, "__qualname__", kind.__qualname__), self._settings(thing, 2)

    def _used(self, held: Mapping[str, Any]) -> Any:
        return [(name, self.of(held[name])) for name in sorted(self.names.intersection(held) - self.changed)]

    def _settings(self, thing: object, depth: int) -> Any:
        found = []
        for name, item in list(getattr(thing, "__dict__", {}).items()) if depth else ():
            texts = item if type(item) in (list, tuple) else [item]
            if type(thing).__module__.startswith("procnb.") or _NO_SETTING.search(name) or name in self.changed:
                continue
            if all(type(one) in (str, float) for one in texts) or (type(item) is int and "tokens" in name):
                found.append((name, repr(item)))
            elif name.lstrip("_") in ("model", "bound"):
                found.append((name, self._settings(item, depth - 1)))
        return found

    def _of_function(self, function: FunctionType) -> Any:
        codes = list(_codes(function.__code__))
        used = dict.fromkeys(name for code in codes for name in code.co_names)
        self.names.update(used)
        if function.__name__ != "__init__":
            self.changed.update(_changed_by(function.__code__))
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


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if type(inner) is CodeType else ()


def _changed_by(code: CodeType) -> set[str]:
    try:
        source = inspect.getsource(code)
    except (OSError, TypeError):
        return set()
    found = {name for match in _CHANGES.finditer(source) for name in re.findall(r"\w+", match[match.lastindex or 0])}
    return found - set(code.co_varnames)
