"""Where rows are kept. This folder holds the only database imports, and makes them on first use."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from procnb.timeline.stores.base import Commit, Query, Store
from procnb.timeline.stores.duckdb_file import FileStore
from procnb.timeline.stores.duckdb_memory import MemoryStore

if TYPE_CHECKING:
    import pandas as pd


def locate(location: str | os.PathLike[str] | None) -> tuple[str | None, Store]:
    """A store that is not yet open, after a key that is equal for two names of one place."""
    if location is None or location == ":memory:":
        return None, MemoryStore()
    if not isinstance(location, (str, os.PathLike)) or not os.fspath(location):
        raise TypeError(f"A timeline's location is a path, a URL, or None for memory; not {location!r}.")
    if scheme := re.match(r"([\w+]+)://", os.fspath(location)):
        raise ValueError(f"No store answers to {scheme[0]}. Use a path, sqlite:///, postgresql:// or redis://.")
    path = os.path.realpath(os.path.expanduser(location))
    return path, FileStore(path)


def query(store: Store, sql: str, params: Any) -> pd.DataFrame:
    """Run DuckDB's SQL over the views. Another kind of store is copied into memory first."""
    if isinstance(store, MemoryStore):
        return store.query(sql, params)
    copy = MemoryStore()
    for thread, head in store.heads().items():
        copy.commit(Commit(thread, None, head, store.scan(Query(thread, heavy=True)), (), store.texts(thread)))
    return copy.query(sql, params)
