"""Removing entries so that every survivor loads as before."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable

from procnb.timeline import held_secrets
from procnb.timeline.index import EntryRef, Index, ref_of
from procnb.timeline.packing import HASH_LENGTH, Packer, texts_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Edit, Row, Span


def surplus(reader: Reader, index: Index, keep_last: int, branches: Iterable[str]) -> list[Row]:
    """The rows of those branches, but for the newest of each, the position, the heads and the fork points."""
    marks = [index.position, *(mark for line in index.lines.values() for mark in (line.fork, line.head))]
    spared = {mark.id for mark in marks if mark}
    doomed = []
    for name in branches:
        if name in index.lines and (extra := index.lines[name].count - keep_last) > 0:
            doomed += [row for row in reader.rows(spans=[Span(name)], limit=extra) if row.id not in spared]
    return doomed


def remove(reader: Reader, index: Index, doomed: Collection[Row], packer: Packer) -> Edit:
    """Mend the index, and return what to add and remove. Children pass to the nearest ancestor."""
    gone = {row.id: row for row in doomed}
    heirs: dict[str | None, str | None] = {}
    for row in sorted(doomed):  # by seq, so parents first
        heirs[row.id] = heirs.get(row.parent_id, row.parent_id)

    def heir(mark: EntryRef | None) -> EntryRef | None:
        if mark is None or mark.id not in gone:
            return mark
        id = heirs[mark.id]
        return None if id is None else ref_of(reader.row(id))

    forks = {line.name for line in index.lines.values() if line.fork and line.fork.id in gone}
    # A gap ends where a doomed row has no doomed child on its own branch.
    inner = {row.parent_id for row in doomed if row.parent_id in gone and gone[row.parent_id].branch == row.branch}
    gaps = [Span(row.branch, row.seq + 1) for row in doomed if row.id not in inner]
    rewritten: dict[int, Row] = {}
    repacked: set[int] = set()
    for span in [*gaps, *map(Span, forks)]:
        for orphan in reader.rows(spans=[span], limit=1, heavy=True):
            if orphan.id not in gone and orphan.parent_id in gone:
                repacked |= {orphan.seq} - {orphan.base}
                data = orphan.data if orphan.base == orphan.seq else packer.pack_whole(reader.tree(orphan))[0]
                rewritten[orphan.seq] = orphan._replace(parent_id=heirs[orphan.parent_id], base=orphan.seq, data=data)

    for row in doomed:
        index.lines[row.branch].count -= 1
    for line in index.lines.values():
        line.fork = heir(line.fork)
        if line.head and line.head.id in gone:
            line.head = heir(line.head) if line.count else None
            line.base = reader.row(line.head.id).base if line.head else 0
    for row in rewritten.values():
        index.lines[row.branch].base = max(index.lines[row.branch].base, row.seq)
    index.position = heir(index.position)
    if index.position is None and index.latest:  # the root went, so the position passes to the next entry
        oldest = reader.rows(spans=index.lineage(index.latest), limit=len(gone) + 1)
        index.position = next((ref_of(row) for row in oldest if row.id not in gone), None)
    index.removals = secrets.token_hex(4)
    added, removed = list(rewritten.values()), [*(row.seq for row in doomed), *rewritten]
    # Only the rows that became keyframes were packed here. The others refer to parts that are stored.
    texts = texts_of(packer.parts_in(*(row.data for row in added if row.seq in repacked)))
    edit = Edit(added, removed, texts, (), _unused_parts(reader, added, set(removed), texts))
    held_secrets.unmark(index, reader, edit)
    return edit


def _unused_parts(reader: Reader, added: list[Row], removed: set[int], new: dict[str, str]) -> list[str]:
    stored = {key for key in reader.store.hashes(reader.thread) if len(key) == HASH_LENGTH}
    if not stored:
        return []
    kept = [row for row in reader.rows(heavy=True) if row.seq not in removed] + added
    texts = [text for row in kept for text in (row.data, row.record)]
    texts += [*new.values(), *(call.record for call in reader.store.calls(reader.thread))]
    return sorted(stored - new.keys() - reader.parts(texts, new).keys())
