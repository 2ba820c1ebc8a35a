"""What a thread hands out."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from procnb.values import Tree, thaw


@dataclass(frozen=True)
class Entry:
    """One saved version. `thread` is the thread's name, and `created_at` is in UTC."""

    id: str
    thread: str
    parent_id: str | None = field(compare=False)  # pruning may change it
    version: int
    branch: str
    created_at: dt.datetime
    _meta: Tree = field(repr=False, compare=False)
    _load: Callable[[], Tree] = field(repr=False, compare=False)
    _home: Any = field(repr=False, compare=False)  # its Thread

    @cached_property
    def _tree(self) -> Tree:
        return self._load()

    @property
    def data(self) -> Any:
        """A fresh copy of what was saved. For a run's entry, a `Snapshot`."""
        return thaw(self._tree)

    @property
    def meta(self) -> dict[str, Any]:
        """A fresh copy of the `meta` that was saved with it."""
        meta: dict[str, Any] = thaw(self._meta)
        return meta


@dataclass(frozen=True)
class Branch:
    """`fork_point` and `head` are entry ids: None for a root branch, and for one with no entries of its own."""

    name: str
    fork_point: str | None
    head: str | None
