"""Where rows are kept. This folder holds the only database imports, and makes them on first use."""

from __future__ import annotations

import hashlib
import os
import re

from procnb.timeline.stores.address import Address, split_options
from procnb.timeline.stores.base import Store
from procnb.timeline.stores.memory import MemoryStore

_CHOICES = "Use a path, sqlite:///path, postgresql://host/database or redis://host."
# Taken for a path, a mistyped URL would become a file's name, password and all.
_NEARLY_A_URL = re.compile(
    r"(?![/.~]|[a-z]:[/\\])(.*(:/|:.*@|password\s*=)|\W*(sqlite|postgres\w*|rediss?):)", re.I | re.S
)


def locate(location: str | os.PathLike[str] | None) -> tuple[str | None, Store]:
    """A store that is not yet open, after a key that is equal for two names of one place."""
    if location is None or location == ":memory:":
        return None, MemoryStore()
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text:
        given = "an empty string" if text == "" else type(text).__name__  # its repr may hold a password
        raise TypeError(f"A timeline's location is a path, a URL, or None for memory; not {given}.")
    if url := re.match(r"([\w+]+)://", text):
        scheme = url[1].lower()
        if scheme == "sqlite":
            return _sqlite(text[url.end() :])
        if scheme in ("postgresql", "postgres", "redis", "rediss"):
            # By the whole URL, so that a wrong password never borrows the connection of a right one.
            address = Address(text)
            return hashlib.sha256(text.encode()).hexdigest(), _server(address)
        raise ValueError(f"No store answers to {url[0]}. {_CHOICES}")
    if _NEARLY_A_URL.match(text):
        raise ValueError(
            f"The location looks like a mistyped URL. It is not shown, as it may hold a password. {_CHOICES} "
            "Give a URL as a str; if it is a file's name, start it with ./"
        )
    from procnb.timeline.stores.duckdb_file import FileStore

    path = os.path.realpath(os.path.expanduser(text))
    return path, FileStore(path)


def _sqlite(rest: str) -> tuple[str, Store]:
    from procnb.timeline.stores.sqlite import SqliteStore

    path, _, written = rest.partition("?")
    options, timeout = split_options(written)
    if not path.startswith("/") or path in ("/", "/:memory:") or options:
        raise ValueError(
            "A SQLite URL is sqlite:///relative/path or sqlite:////absolute/path, and its only option is ?timeout=. "
            "For a timeline in memory, use Timeline()."
        )
    path = os.path.realpath(os.path.expanduser(path[1:]))
    return f"sqlite:///{path}", SqliteStore(path, timeout)


def _server(address: Address) -> Store:
    is_redis = address.scheme.startswith("redis")
    try:
        if is_redis:
            from procnb.timeline.stores.redis import RedisStore

            return RedisStore(address)
        from procnb.timeline.stores.postgres import PostgresStore

        return PostgresStore(address)
    except ImportError as error:
        library = "redis" if is_redis else '"psycopg[binary]"'
        raise ImportError(f"A {address.scheme}:// timeline needs its client. Run: pip install {library}") from error
