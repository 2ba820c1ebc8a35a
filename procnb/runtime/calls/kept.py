"""A call's record, and the questions that are asked of one."""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from procnb.timeline.stores.base import CallRow
from procnb.values import Tree

Record = dict[str, Tree]  # as docs/format.md describes a call


class Interruption(BaseException):
    """Ends an attempt from inside a call. It is no `Exception`, since client libraries catch those and try again."""


class Kept(NamedTuple):
    """A record that a store has found. With a `row`, its large values are still references."""

    key: str
    outline: Record
    thread: str = ""
    row: CallRow | None = None


def key_of(base: str, occurrence: int) -> str:
    return hashlib.sha256(f"{base} {occurrence}".encode()).hexdigest()[:32]


def epoch_of(activation_id: str) -> str:
    return activation_id.partition(":")[0]


def work_of(activation_id: str) -> str:
    """The activation on whichever branch."""
    return activation_id.partition(":")[2]


def visit_of(activation_id: str) -> str:
    """What the items of a map, and a step's resumes, have in common."""
    return re.sub(r"(\[\d+\])?(\+\d+)?$", "", work_of(activation_id))


def without_request(record: Record) -> Record:
    return {name: value for name, value in record.items() if name not in ("request", "unedited")}


def as_asked(record: Record) -> Record:
    """With the model, address and request that the code gave, before any changes."""
    return {**record, **record.get("unedited", {})}


def is_usable(record: Record) -> bool:
    return bool(record["status"] == "done" and not record.get("incomplete"))


def ended_at(record: Record) -> float:
    return float(record["started_at"] + record["duration_ms"] / 1000)
