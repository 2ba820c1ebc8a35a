"""What a tool does to its step's `ctx`, so that a call which is reused does it again."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from procnb.runtime.step.ctx import Ctx
from procnb.values import Tree, apply, changes, freeze, refreeze, thaw_for_step

_ACTIONS = ("append", "merge", "emit", "stream")


class WatchedCtx(MutableMapping[str, Any]):
    """Stands in for the ctx. It notes actions as they happen, and finds changes in place when the tool has ended."""

    _ctx: Ctx

    def __init__(self, ctx: Ctx) -> None:
        vars(self).update(_ctx=ctx, _actions=[], _seen={})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Ctx

    def __getattr__(self, name: str) -> Any:
        if name == "state":
            self._look(None)
        if name not in _ACTIONS:
            return getattr(self._ctx, name)

        def act(*args: Any, **kwargs: Any) -> None:
            getattr(self._ctx, name)(*args, **kwargs)
            if name not in ("append", "merge") or (args or [kwargs["key"]])[0] not in self._seen:
                self._actions.append([name, list(args), kwargs])

        return act

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "state":
            self._look(None)
        setattr(self._ctx, name, value)

    def __getitem__(self, key: str) -> Any:
        self._look(key)
        return self._ctx[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._ctx[key] = value
        if key not in self._seen:
            self._actions.append(["__setitem__", [key, value], {}])

    def __delitem__(self, key: str) -> None:
        del self._ctx[key]
        self._seen.pop(key, None)
        self._actions.append(["pop", [key, None], {}])

    def __contains__(self, key: object) -> bool:
        return key in self._ctx

    def __iter__(self) -> Iterator[str]:
        return iter(self._ctx)

    def __len__(self) -> int:
        return len(self._ctx)

    def __bool__(self) -> bool:
        return True

    def _value(self, key: str | None) -> Any:
        return self._ctx.state if key is None else self._ctx[key]

    def _look(self, key: str | None) -> None:
        if key not in self._seen and (key is None or key in self._ctx):
            self._seen[key] = freeze(self._value(key))

    def reads(self) -> dict[str | None, Tree]:
        """Each value as the tool first saw it; under None, the state. What it had set itself is left out."""
        own = {args[0] for name, args, _ in self._actions if name == "__setitem__"}
        return {key: tree for key, tree in self._seen.items() if key not in own}

    def effects(self) -> Tree:
        found = freeze(self._actions)
        for key, before in self._seen.items():
            if (after := refreeze(before, self._value(key))) is not before:
                found.append(["change", key, changes(before, after, [])])
        return found


def repeat(effects: Tree, ctx: Ctx) -> None:
    for name, first, second in effects:
        if name != "change":
            getattr(ctx, name)(*thaw_for_step(first, "an argument"), **thaw_for_step(second, "an argument"))
            continue
        value = ctx.state if first is None else ctx[first]
        changed = thaw_for_step(apply(freeze(value), second), "a value")
        if type(value) is type(changed) is list:  # in place, since the step may hold it
            value[:] = changed
        elif type(value) is type(changed) is dict:
            value.clear()
            value.update(changed)
        elif first is None:
            ctx.state = changed
        else:
            ctx[first] = changed
