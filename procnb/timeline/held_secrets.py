"""The secrets that a thread's own data holds. Its index has a mark of each, so that any process can mask them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from procnb.masking import Masker, Secret, known, marked_in, marks_in
from procnb.timeline.index import Index
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import CallRow, Edit, Row


def texts_in(rows: Iterable[Row], calls: Iterable[CallRow], texts: Iterable[str]) -> Iterator[str]:
    yield from (text for row in rows for text in (row.data, row.record or "", row.meta, row.changed))
    yield from chain((call.record for call in calls), texts)


def mark(index: Index, edit: Edit, secrets: Collection[Secret]) -> None:
    """Add to the index the marks of those secrets that the edit stores."""
    if secrets:
        index.secrets |= marks_in(list(texts_in(edit.add, edit.calls, edit.texts.values())), secrets)


def unmark(index: Index, reader: Reader, edit: Edit) -> None:
    """Take from the index the marks of the secrets that the edit removes, or a guess could be tested against them."""
    if index.secrets:
        removed, unused = set(edit.remove), set(edit.remove_texts)
        rows = [*(row for row in reader.rows(heavy=True) if row.seq not in removed), *edit.add]
        texts = [text for key, text in reader.store.texts(reader.thread).items() if key not in unused]
        kept = texts_in(rows, reader.store.calls(reader.thread), [*texts, *edit.texts.values()])
        index.secrets = set(marked_in(kept, index.secrets))


def masker_of(reader: Reader) -> Masker:
    """For what is handed on from the thread."""
    if not (index := reader.index()).secrets:
        return masker_for(index, ())
    store, thread = reader.store, reader.thread
    return masker_for(index, texts_in(reader.rows(heavy=True), store.calls(thread), store.texts(thread).values()))


def masker_for(index: Index, stored: Iterable[str]) -> Masker:
    """It knows this process's secrets, and those that were secrets when the texts were stored."""
    secrets = list(known.for_data())
    for found in sorted(marked_in(stored, index.secrets).values(), key=lambda one: (len(one.value), one.value)):
        if not any(secret.anchor in found.value and secret.pattern.fullmatch(found.value) for secret in secrets):
            secrets.append(found)
    return Masker(secrets)
