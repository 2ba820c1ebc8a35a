"""How Redis finds rows: one sorted set for each thread, ordered by its members' text.

A row has a member for each way to find it, such as `b` NUL `main` NUL and then its seq, padded with zeros.
So the rows of a branch, a step or a status lie side by side, in order of seq. No name holds NUL.
"""

from __future__ import annotations

from collections.abc import Sequence

from procnb.timeline.stores.base import LAST, NOTABLE, Query, Row, Span
from procnb.timeline.stores.searching import storable

WIDTH = len(str(LAST))
Range = tuple[bytes, bytes]  # as ZRANGEBYLEX takes it


def members(row: Row) -> list[str]:
    statuses = {row.status, row.outcome} - {None}
    facets = [("a", ""), ("b", row.branch), *(("o", status) for status in statuses)]
    if row.step is not None:
        facets.append(("s", row.step))
    if statuses.intersection(NOTABLE):
        facets.append(("n", ""))
    return [f"{kind}\0{name}\0{row.seq:0{WIDTH}}" for kind, name in facets]


def conditions(query: Query) -> list[list[Range]]:
    """For each of the query's conditions that the index can answer, ranges that do not overlap."""
    found = []
    first, last = 0, LAST
    if query.spans is not None:
        spans = _merged(query.spans)
        found.append([each for span in spans for each in _between("b", *span)])
        first, last = min((s.first for s in spans), default=0), max((s.last for s in spans), default=0)
    if query.seqs is not None:
        found.append([each for seq in set(query.seqs) for each in _between("a", "", seq, seq)])
    for kind, name in ("s", query.step), ("o", query.status), ("n", "" if query.notable else None):
        if name is not None:
            found.append(_between(kind, name, first, last))
    if query.within is not None:  # the one range that is not in order of seq
        start = f"[s\0{query.within}".encode(errors="replace")
        found.append([(start, start + b"\xff")] if storable(query.within) else [])
    return found


def holds(ranges: Sequence[Range], row: Row) -> bool:
    marks = [f"[{member}".encode() for member in members(row)]
    return any(low <= mark <= high for low, high in ranges for mark in marks)


def _between(kind: str, name: str, first: int, last: int) -> list[Range]:
    if not storable(name):
        return []
    start = f"[{kind}\0{name}\0"
    return [(f"{start}{first:0{WIDTH}}".encode(), f"{start}{last:0{WIDTH}}".encode())]


def _merged(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(span for span in spans if span.first <= span.last):
        if merged and merged[-1].branch == span.branch and span.first <= merged[-1].last:
            merged[-1] = merged[-1]._replace(last=max(merged[-1].last, span.last))
        else:
            merged.append(span)
    return merged


EVERY_ROW = _between("a", "", 0, LAST)
