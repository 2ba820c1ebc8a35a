"""Reading one thread from a store: its index, its rows, and the trees that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from procnb.errors import NotFound, TimelineError
from procnb.timeline.chain import Chain
from procnb.timeline.index import EntryRef, Index, ref_of
from procnb.timeline.packing import HASH_LENGTH, Unpacker, references
from procnb.timeline.stores.base import CallRow, Query, Row, Span, Store
from procnb.timeline.stores.searching import lowered, needles
from procnb.values import Ref, Tree

T = TypeVar("T")


class Removed(NotFound):
    """A row that one read saw was gone at the next."""


class Reader:
    """It sees what is stored, so not the entries that still wait to be written."""

    def __init__(self, store: Store, thread: str, pins: Mapping[str, Ref]) -> None:
        self.store, self.thread, self.pins = store, thread, pins

    def index(self) -> Index:
        return Index.read(self.store.heads(self.thread).get(self.thread))

    def steadily(self, read: Callable[[], T]) -> T:
        """Make several reads that belong together. If another writer removes a row between them, start again."""
        seen = None
        while True:
            try:
                return read()
            except Removed:
                if seen == (now := self.store.heads(self.thread)):
                    raise
                seen = now

    def rows(self, **conditions: Any) -> list[Row]:
        return self.store.scan(Query(self.thread, **conditions))

    def count(self, **conditions: Any) -> int:
        return self.store.count(Query(self.thread, **conditions))

    def find(self, id: str) -> EntryRef | None:
        return next(map(ref_of, self.rows(ids=[id])), None)

    def marked(self, mark: EntryRef) -> Row:
        """The row that an index pointed to."""
        for row in self.rows(seqs=[mark.seq]):
            return row
        raise Removed(f"Entry {mark.id!r} of thread {self.thread!r} was removed just now, or is damaged.")

    def row(self, id: str, *, heavy: bool = False) -> Row:
        for row in self.rows(ids=[id], heavy=heavy) if id.isascii() and id.isalnum() else ():
            return row
        raise NotFound(f"Thread {self.thread!r} has no entry {id!r}. thread.history() lists the ids.")

    def lineage(self, id: str) -> list[Row]:
        entry = ref_of(self.row(id))
        return self.rows(spans=self.index().lineage(entry))

    def links(self, rows: Sequence[Row]) -> dict[str, tuple[Chain, int]]:
        """For each of the rows, by id, its place in a chain that gives its tree."""
        spans: dict[str, Span] = {}
        for row in rows:
            span = spans.get(row.branch) or Span(row.branch, row.base, row.seq)
            spans[row.branch] = Span(row.branch, min(span.first, row.base), max(span.last, row.seq))
        needed = self.rows(spans=list(spans.values()), heavy=True) if spans else []
        links = chained(needed, Unpacker(self.parts(row.data for row in needed), self.pins))
        for row in rows:
            if row.id not in links:
                raise Removed(f"Entry {row.id!r} of thread {self.thread!r} was removed just now, or is damaged.")
        return links

    def tree(self, row: Row) -> Tree:
        chain, link = self.links([row])[row.id]
        return self.replayed(chain, link, row.id)

    def replayed(self, chain: Chain, link: int, id: str) -> Tree:
        try:
            return chain.tree(link)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise TimelineError(f"{self.store.name}: entry {id} is damaged ({error!r}). Try an earlier one.") from None

    def records(self, rows: Sequence[Row | CallRow]) -> list[dict[str, Any]]:
        """For a heavy row, what happened since its parent. For a call, all that is known of it."""
        unpacker = Unpacker(self.parts(row.record for row in rows), self.pins)
        return [unpacker.loads(row.record) if row.record else {} for row in rows]

    def record(self, row: Row) -> dict[str, Any]:
        return self.records([row])[0]

    def parts(self, texts: Iterable[str | None], known: Container[str] = ()) -> dict[str, str]:
        """All that the texts refer to, at any remove, but for those that are `known`."""
        found: dict[str, str] = {}
        while wanted := {key for text in texts for key in references(text) if key not in found and key not in known}:
            more = self.store.texts(self.thread, sorted(wanted))
            if len(more) < len(wanted):
                raise Removed(f"A value of thread {self.thread!r} was removed just now, or is damaged. Use a backup.")
            found, texts = found | more, more.values()
        return found

    def text(self, key: str | None) -> str | None:
        return self.store.texts(self.thread, [key]).get(key) if key else None

    def holders_of(self, text: str) -> list[str]:
        """The hashes of the large values that hold a text, by which a search finds the rows that refer to them."""
        parts = {key: body for key, body in self.store.texts(self.thread).items() if len(key) == HASH_LENGTH}
        found = {key for key, body in parts.items() if any(needle in lowered(body) for needle in needles(text))}
        outer = {key: set(references(body)) for key, body in parts.items()} if found else {}
        while more := {key for key, inner in outer.items() if key not in found and not inner.isdisjoint(found)}:
            found |= more
        return sorted(found)


def chained(rows: Sequence[Row], unpacker: Unpacker) -> dict[str, tuple[Chain, int]]:
    """Heavy rows in order of seq, sorted into chains. Those before their branch's first keyframe are left out."""
    chains: dict[str, Chain] = {}
    links = {}
    for row in rows:
        if row.base == row.seq:
            chains[row.branch] = Chain([row.data], unpacker)
        elif row.branch in chains:
            chains[row.branch].texts.append(row.data)
        else:
            continue
        links[row.id] = chains[row.branch], len(chains[row.branch].texts) - 1
    return links
