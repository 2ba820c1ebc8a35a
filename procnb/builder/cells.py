"""Which notebook cell made each part of a flow, so that running a cell again replaces what it defined."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

Key = tuple[Any, ...]  # its kind (step, hook, binding, initial or handler), then what tells it from others of its kind

_all: weakref.WeakValueDictionary[str, Definitions] = weakref.WeakValueDictionary()  # the newest process of each name
_running: list[Hashable] = []  # the cell's id, if the front end gives one
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


class Definitions:
    """While a cell runs again, what it made before is `stale`. What it has not made again by its end is removed."""

    def __init__(self, name: str, changed: Callable[[], object], remove: Callable[[Key], str | None]) -> None:
        self.stale: set[Key] = set()
        self._name, self._changed, self._remove = name, changed, remove
        self._cells: dict[Key, Hashable] = {}
        self._born_in = _running[:]
        _all[name] = self
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        if shell is not None and shell not in _hooked:
            _hooked.add(shell)
            shell.events.register("pre_run_cell", _before_cell)
            shell.events.register("post_run_cell", _after_cell)

    def made(self, *key: Any) -> None:
        self.stale.discard(key)
        self._cells.pop(key, None)
        if _running and _running != self._born_in:  # the cell that makes the process makes a new one each time
            self._cells[key] = _running[0]

    def _begin(self, cell: Hashable) -> None:
        self.stale = {key for key, own in self._cells.items() if own == cell}
        if self.stale:
            self._changed()

    def _end(self, succeeded: bool) -> None:
        stale, self.stale = self.stale, set()
        gone = [key for key in self._cells if key in stale and succeeded]
        removed = [words for key in gone if self._cells.pop(key) is not None and (words := self._remove(key))]
        if removed:
            print(f"This cell no longer defines {', '.join(removed)}. Removed from process {self._name!r}.")
        if stale:
            self._changed()


def _before_cell(info: Any) -> None:
    _running[:] = filter(None, [getattr(info, "cell_id", None)])
    for definitions in list(_all.values()) if _running else ():
        definitions._begin(_running[0])


def _after_cell(result: Any) -> None:
    _running.clear()
    for definitions in list(_all.values()):
        definitions._end(bool(result and result.success))
