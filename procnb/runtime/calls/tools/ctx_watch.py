"""What a tool reads from its step's `ctx` and does to it, however it came by that `ctx`.

Before a step's first tool runs, its ctx is given a subclass that reports each use to the tools that are under way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from procnb.engine.context import tree_of
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.tools.held import fingerprint
from procnb.runtime.calls.tools.in_place import become
from procnb.runtime.trace import frozen_or_repr
from procnb.values import MISSING, Tree, apply, changes, digest, freeze, same, thaw_for_step
from procnb.values.tree import ATOMS

Key = str | None  # None stands for ctx.state
_FIXED = ("config", "inputs", "pause", "resources", "attempt", "activation_id")
OF_THE_ATTEMPT = ("attr attempt", "attr activation_id")


def sight(ctx: Any, name: str) -> str | None:
    """A digest of what a tool that read this from the ctx would see now."""
    how, _, what = name.partition(" ")
    try:
        return fingerprint(_LOOKS[how](ctx, what))
    except (KeyError, TypeError):
        return None


_LOOKS: dict[str, Callable[[Any, str], Any]] = {
    "key": lambda ctx, key: [ctx[key]] if key in ctx else [],
    "has": lambda ctx, key: key in ctx,
    "items": lambda ctx, key: ctx.get(key) or [],  # before the tool appended to it
    "tail": lambda ctx, what: ctx.tail(what.partition(" ")[2], int(what.partition(" ")[0])),
    "keys": lambda ctx, _: list(ctx),
    "attr": getattr,
}


def started_with(ctx: Any, name: str) -> str:
    """A digest of `key <key>`, `attr state` or `attr config` as it was when the attempt began."""
    how, _, what = name.partition(" ")
    held = ctx._seed.view.get(what, MISSING) if how == "key" else getattr(ctx._seed, what)
    return "" if held is MISSING else digest(tree_of(held))[:16]


def objects_named(ctx: Any, names: list[str]) -> dict[str, Any]:
    keys = {name: ctx[name[4:]] for name in names if name.startswith("key ") and name[4:] in ctx}
    return keys | {name: getattr(ctx, name[5:]) for name in names if name.startswith("attr ")}


def read_so_far(ctx: Any) -> list[str]:
    """The names that `started_with` takes, for all that the step has looked at."""
    attributes = [f"attr {name}" for name in ("state", "config") if getattr(ctx, f"_{name}") is not MISSING]
    return [*(f"key {key}" for key in list(ctx._read)), *attributes]


class Watch:
    """The dealings of one tool call with the ctx."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.sees: dict[str, str | None] = {}  # each as it was when the tool first looked
        self.is_exact = True  # it is not, if other code used the same key meanwhile
        self._effects: list[tuple[Key, Any]] = []  # one whose values may still change is a function that freezes it
        self._known: set[Key] = set()  # keys whose value follows from what the tool has seen and done
        self._live: dict[Key, Any] = {}  # the objects whose changes in place are among the effects
        self._appended: dict[Key, int | None] = {}  # how many items it added to an unread key; None after a merge
        self._shared: set[Key] = set()
        self._fixed: dict[str, Any] = {}
        ctx = call.ledger.trace.ctx
        if ctx is not None and not isinstance(ctx, _Reporting):
            ctx.__class__ = _reporting(ctx.__class__)

    def effects(self) -> Tree:
        """When the tool has ended."""
        self._freeze(lambda _: True)
        self.is_exact &= not any(
            key in self._shared for key, effect in self._effects if effect and effect[0] == "change"
        )
        return [effect for _, effect in self._effects if effect]

    def changed_a_setting(self) -> bool:
        """Whether it changed its step's inputs, config or resources in place, which no effect repeats."""
        return any(fingerprint(value) != self.sees[name] for name, value in self._fixed.items())

    def read(self, key: Key, value: Any) -> None:
        if key not in self._known:
            self._known.add(key)
            if (count := self._appended.pop(key, 0)) is None:
                self.is_exact = False
            elif count:
                self.sees[f"items {key}"] = fingerprint(value[:-count])
            elif key is None:
                self.sees["attr state"] = fingerprint(value)
            else:
                self.sees[f"key {key}"] = fingerprint([] if value is MISSING else [value])
        if value is not MISSING and type(value) not in ATOMS and key not in self._live:
            self._freeze(lambda other: other == key)
            self._live[key], before = value, frozen_or_repr(value)
            self._effects.append((key, lambda: _change(key, before, value)))

    def look(self, name: str, value: Any, key: Key = "") -> None:
        """It saw something about a key, or something else than a key."""
        if key in self._known or name in self.sees:
            return
        self.is_exact &= key not in self._appended
        self.sees[name] = fingerprint(value)
        if name.startswith("attr "):
            self._fixed[name] = value

    def set(self, key: Key, value: Any) -> None:
        if key in self._live and self._live[key] is value:
            return
        self._known.add(key)
        self._live.pop(key, None)
        if value is not MISSING and type(value) not in ATOMS:
            self._live[key] = value
        if key is None:
            self.act(key, "__setattr__", "state", value)
        else:
            self.act(key, *(("pop", key, None) if value is MISSING else ("__setitem__", key, value)))

    def append(self, key: str, item: Any) -> None:
        if key not in self._live:
            self.act(key, "append", key, item)
            if key not in self._known and (count := self._appended.get(key, 0)) is not None:
                self._appended[key] = count + 1

    def merge(self, key: str, value: Any) -> None:
        self.act(key, "merge", key, value)
        self._freeze(lambda other: other == key)
        self._live.pop(key, None)
        self._appended[key] = None

    def act(self, key: Key, method: str, *args: Any, **kwargs: Any) -> None:
        self._effects.append((key, lambda: [method, frozen_or_repr(list(args)), freeze(kwargs)]))

    def act_now(self, method: str, *args: Any, **kwargs: Any) -> None:
        self._effects.append(("", [method, frozen_or_repr(list(args)), freeze(kwargs)]))

    def objects(self) -> dict[str, Any]:
        """The values of the ctx that the tool has had in its hands, by the names that `objects_named` takes."""
        return self._fixed | {"attr state" if key is None else f"key {key}": one for key, one in self._live.items()}

    def holds(self, key: Key) -> bool:
        return key in self._live

    def share(self, key: Key) -> None:
        """Other code has the key's value too, so a change in place may not be this tool's."""
        self._shared.add(key)

    def written_by_another(self, key: Key) -> None:
        self.is_exact &= not (key in self._known or key in self._appended or f"has {key}" in self.sees)

    def _freeze(self, is_final: Callable[[Key], bool]) -> None:
        self._effects = [(key, one() if callable(one) and is_final(key) else one) for key, one in self._effects]


def _change(key: Key, before: Tree, value: Any) -> Tree:
    after = frozen_or_repr(value)
    return None if same(before, after) else ["change", key, changes(before, after, [])]


def repeat(effects: Tree, ctx: Any) -> None:
    for method, first, second in effects:
        if method != "change":
            getattr(ctx, method)(*thaw_for_step(first, "an argument"), **thaw_for_step(second, "an argument"))
            continue
        value = ctx.state if first is None else ctx[first]
        changed = become(value, thaw_for_step(apply(freeze(value), second), "a value"))
        if changed is not value and first is None:
            ctx.state = changed
        elif changed is not value:
            ctx[first] = changed


def _watches(ctx: Any) -> tuple[list[Watch], list[Watch]]:
    """Those of the tools that the running code is inside, and the others."""
    ledger = ctx._trace.ledger
    own, watches = ledger.tools_under_way(), list(ledger.watches)
    return [one for one in watches if one.call in own], [one for one in watches if one.call not in own]


def _read(ctx: Any, key: Key, value: Any) -> Any:
    own, others = _watches(ctx)
    holders = [other for other in others if other.holds(key)]
    for watch in own:
        watch.read(key, value)
    for watch in (*own, *holders) if holders else ():
        watch.share(key)
    return value


def _writers(ctx: Any, key: Key) -> list[Watch]:
    own, others = _watches(ctx)
    for watch in others:
        watch.written_by_another(key)
    return own


def _looked(ctx: Any, name: str, value: Any, key: Key = "") -> Any:
    for watch in _watches(ctx)[0]:
        watch.look(name, value, key)
    return value


class _Reporting:
    __slots__ = ()


@functools.cache
def _reporting(base: Any) -> type:
    class Ctx(base, _Reporting):  # type: ignore[misc]
        __slots__ = ()

        def __getitem__(self, key: str) -> Any:
            try:
                return _read(self, key, super().__getitem__(key))
            except KeyError:
                _looked(self, f"has {key}", False, key)
                raise

        def __contains__(self, key: Any) -> bool:
            return bool(_looked(self, f"has {key}", super().__contains__(key), key))

        def __iter__(self) -> Iterator[str]:
            keys: list[str] = _looked(self, "keys", list(super().__iter__()))
            return iter(keys)

        def tail(self, key: str, n: int) -> Any:
            return _looked(self, f"tail {n} {key}", super().tail(key, n), key)

        def get(self, key: str, default: Any = None) -> Any:
            for watch in _watches(self)[0] if type(default) in (list, dict) and key not in self else ():
                watch.act_now("get", key, default)  # it decides how a later write merges with another step's
            return super().get(key, default)

        def setdefault(self, key: str, default: Any = None) -> Any:
            for watch in _writers(self, key) if key not in self else ():
                watch.read(key, MISSING)
                watch.act_now("setdefault", key, default)
            return super().setdefault(key, default)

        def __setitem__(self, key: str, value: Any) -> None:
            super().__setitem__(key, value)
            for watch in _writers(self, key):
                watch.set(key, value)

        def __delitem__(self, key: str) -> None:
            if key not in self:
                raise KeyError(key)
            super().__delitem__(key)
            for watch in _writers(self, key):
                watch.set(key, MISSING)

        def append(self, key: str, item: Any) -> None:
            super().append(key, item)
            for watch in _writers(self, key) if key in self._live else _watches(self)[0]:
                watch.append(key, item)

        def merge(self, key: str, value: Any) -> None:
            super().merge(key, value)
            for watch in _writers(self, key) if key in self._read else _watches(self)[0]:
                watch.merge(key, value)

        def emit(self, *args: Any, **kwargs: Any) -> None:
            super().emit(*args, **kwargs)
            for watch in _watches(self)[0]:
                watch.act_now("emit", *args, **kwargs)

        def stream(self, text: str) -> None:
            super().stream(text)
            for watch in _watches(self)[0]:
                watch.act_now("stream", text)

        @property
        def state(self) -> Any:
            return _read(self, None, super().state)

        @state.setter
        def state(self, value: Any) -> None:
            base.state.__set__(self, value)
            for watch in _writers(self, None):
                watch.set(None, value)

    for name in _FIXED:
        setattr(Ctx, name, _reported(name, getattr(base, name)))
    return Ctx


def _reported(name: str, plain: Any) -> property:
    return property(lambda ctx: _looked(ctx, f"attr {name}", plain.__get__(ctx)), plain.__set__)
