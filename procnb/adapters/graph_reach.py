"""What a tool gets from its LangGraph graph with no parameter, as by `get_config`, `get_store` or a stream writer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from procnb.adapters.library_call import LibraryCall
from procnb.runtime.trace import frozen_or_repr
from procnb.values import MISSING, thaw

RUNTIME = "__pregel_runtime"
WHOLE_CONFIG = ("config", "config.thread_id")


def config_variable() -> Any:
    return sys.modules["langchain_core.runnables.config"].var_child_runnable_config


def part_of(settings: Mapping[str, Any], name: str) -> Any:
    """The thread's id is no part of "config", since a replay lets it differ."""
    if name == "config":
        return {key: one for key, one in settings.items() if _is_the_users(key) and key != "thread_id"}
    key = name.removeprefix("config.")
    return MISSING if key == name else (key in settings, settings.get(key))


def _is_the_users(key: object) -> bool:
    return isinstance(key, str) and not key.startswith(("__", "checkpoint_"))


class _Settings(dict[str, Any]):
    """A config's `configurable`, which tells what is read from it. Any copy that is no `copy()` reads it all."""

    def __init__(self, settings: Iterable[tuple[str, Any]], reach: Callable[[str], None]) -> None:
        super().__init__(settings)
        self._reach = reach

    def _read(self, key: Any) -> Any:
        if key == RUNTIME or _is_the_users(key):
            self._reach("store" if key == RUNTIME else f"config.{key}")
        return key

    def _whole(self) -> dict[str, Any]:
        for name in (*WHOLE_CONFIG, "store"):
            self._reach(name)
        return dict(super().items())

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(self._read(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._read(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._read(key), default)

    def copy(self) -> _Settings:
        return _Settings(super().items(), self._reach)

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def items(self) -> Any:
        return self._whole().items()

    def keys(self) -> Any:
        return self._whole().keys()

    def values(self) -> Any:
        return self._whole().values()

    def __repr__(self) -> str:
        return repr(self._whole())

    def __reduce__(self) -> Any:
        return dict, (self._whole(),)


class Reach:
    """Made where LangChain has set the tool's config. `injected` are the values that its graph passes to it."""

    def __init__(self, injected: Iterable[Any]) -> None:
        self._config = config_variable().get() or {}
        self._settings = dict(dict.items(self._config.get("configurable") or {}))
        self._runtime = self._settings.get(RUNTIME)
        tool_runtime = getattr(sys.modules.get("langgraph.prebuilt"), "ToolRuntime", ())
        self._writers: list[Any] = [one for one in injected if isinstance(one, tool_runtime)]

    def part(self, name: str) -> Any:
        return getattr(self._runtime, "store", None) if name == "store" else part_of(self._settings, name)

    @contextmanager
    def watched(self, call: LibraryCall) -> Iterator[None]:
        """The tool's own code runs in this."""
        settings = dict(self._settings)
        if runtime := self._runtime:

            def write(value: Any) -> None:
                call.note(written=[*(call.noted("written") or ()), frozen_or_repr(value)])
                runtime.stream_writer(value)

            settings[RUNTIME] = runtime.override(stream_writer=write)
            for one in self._writers:
                one.stream_writer = write
        token = config_variable().set(self._config | {"configurable": _Settings(settings.items(), call.reach)})
        try:
            yield
        finally:
            config_variable().reset(token)

    def write_again(self, call: LibraryCall) -> None:
        """For a tool that was skipped."""
        for tree in (self._runtime and call.noted("written")) or ():
            self._runtime.stream_writer(thaw(tree))  # type: ignore[union-attr]
