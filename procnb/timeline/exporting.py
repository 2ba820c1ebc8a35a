"""A thread as a JSON Lines file, with its secrets masked. docs/format.md describes the lines."""

from __future__ import annotations

import logging
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from procnb.errors import TimelineError
from procnb.masking import Masker
from procnb.timeline import held_secrets
from procnb.timeline.index import Index
from procnb.timeline.packing import HASH_LENGTH, REFERENCE, Unpacker, hash_of
from procnb.timeline.reader import Reader, Removed
from procnb.timeline.stores.base import AS_JSON, FORMAT, CallRow, Row
from procnb.values import Tree, encoder, loads

_encode = encoder()
_log = logging.getLogger("procnb")


def export(reader: Reader, path: Path) -> None:
    report_masked(write_masked(reader, path), path)


def write_masked(reader: Reader, path: Path) -> Masker:
    made = _Export(reader)
    lines = list(made.lines())
    write_whole(path, (line + "\n" for line in lines))
    return made.masker


def report_masked(masker: Masker, path: Path) -> None:
    if masker.count:
        _log.warning("Masked %d occurrence(s) of a key or password in %s.", masker.count, path)


def write_whole(path: Path, texts: Iterable[str]) -> None:
    scratch = path.parent / f"procnb-{secrets.token_hex(4)}.tmp"  # so a failure spares an earlier export
    try:
        with scratch.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(texts)
        os.replace(scratch, path)
    except OSError as error:
        raise TimelineError(f"Cannot write {path}: {error.strerror}. Check the folder and the disk's space.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def _whole(reader: Reader) -> tuple[Index, list[Row], list[CallRow], dict[str, str]]:
    index = reader.index()
    rows = [row for row in reader.rows(heavy=True) if row.seq <= index.seq]
    calls, texts = reader.store.calls(reader.thread)[: index.calls], reader.store.texts(reader.thread)
    if len(rows) != sum(line.count for line in index.lines.values()) or len(calls) != index.calls:
        raise Removed(f"Thread {reader.thread!r} lacks some of its entries. Use a backup.")
    bodies = [*(text for row in rows for text in (row.data, row.record)), *(call.record for call in calls)]
    return (
        index,
        rows,
        calls,
        texts | reader.parts([*bodies, *(text for key, text in texts.items() if len(key) == HASH_LENGTH)], texts),
    )


class _Export:
    """A large value that has been masked is another value, so it gets a new hash, and so does all that refers to it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._index, self._rows, self._calls, self._stored = reader.steadily(partial(_whole, reader))
        stored = held_secrets.texts_in(self._rows, self._calls, self._stored.values())
        self.masker = masker = held_secrets.masker_for(self._index, stored)
        self._texts = {key: masker.text(text) for key, text in self._stored.items() if len(key) != HASH_LENGTH}
        self._renamed: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        index, mask = self._index, self.masker.tree
        rest = [self._line(row._asdict()) for row in self._rows]
        rest += [self._masked({"call": c.seq, "id": c.id, "key": c.key, "record": self._call(c)}) for c in self._calls]
        header = {
            "procnb": FORMAT,
            "thread": self._reader.thread,
            "current": index.current,
            "position": index.position and index.position.id,
            "branches": [{"name": one.name, "fork_point": one.fork and one.fork.id} for one in index.lines.values()],
            "lines": 1 + len(self._texts) + len(rest),
        }
        yield _encode(mask(header) | {"masked": self.masker.count})
        yield from (_encode({"hash": key, "text": text}) for key, text in sorted(self._texts.items()))
        yield from rest

    def _call(self, row: CallRow) -> Tree:
        record = loads(row.record, self._reader.pins)
        if record.get("encoding") in ("sse", "ndjson"):
            events = Unpacker(self._stored, self._reader.pins).loads(_encode(record["response"]))
            if type(events) is list and (hidden := self.masker.stream(events)) != events:
                record["response"] = hidden
        return record

    def _line(self, fields: dict[str, Tree]) -> str:
        trees = {name: fields[name] and loads(fields[name], self._reader.pins) for name in AS_JSON}
        return self._masked(fields | trees)

    def _masked(self, tree: Tree) -> str:
        text = _encode(self.masker.tree(tree))
        return REFERENCE.sub(lambda found: found[0].replace(key := found[1] or found[2], self._new_hash(key)), text)

    def _new_hash(self, key: str) -> str:
        if key not in self._renamed:
            text = self._masked(loads(self._stored[key], self._reader.pins))
            self._renamed[key] = hash_of(text)
            self._texts[self._renamed[key]] = text
        return self._renamed[key]
