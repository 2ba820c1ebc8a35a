"""A thread as a JSON Lines file: a header, then its texts, then its rows. docs/format.md describes them."""

from __future__ import annotations

import json
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from procnb.errors import TimelineError, check_name
from procnb.masking import Masker
from procnb.timeline.index import BranchState, EntryRef, Index, ref_of
from procnb.timeline.reader import Reader, Removed
from procnb.timeline.stores.base import FORMAT, Row, check_format
from procnb.values import Tree, apply, encoder, loads

_AS_JSON = ("changed", "meta", "data", "record")
_TEXT = (str, type(None))
_KINDS: dict[str, Any] = {"seq": int, "id": str, "parent_id": _TEXT, "branch": str, "version": int, "base": int}
_KINDS |= {"created_at": (int, float), "duration_ms": (int, float, type(None)), "changed": list, "meta": dict}
_KINDS |= dict.fromkeys(("reason", "step", "status", "outcome"), _TEXT) | {"record": (dict, type(None))}
_encode = encoder()
_log = logging.getLogger("procnb")

MAX_HEADER = 16 * 2**20  # characters
MAX_LINE = 512 * 2**20
MAX_FILE = 4 * 2**30  # bytes
MAX_NESTING = 320  # a value may be 100 deep, and a dict with odd keys takes three levels of JSON for each


def export(reader: Reader, path: Path) -> None:
    scratch = path.parent / f"procnb-{secrets.token_hex(4)}.tmp"  # so a failure spares an earlier export
    try:
        masker, lines = Masker(), _lines(reader)
        header = masker.tree(next(lines))
        rest = [_encode(masker.tree(line)) + "\n" for line in lines]
        with scratch.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines([_encode(header | {"masked": masker.count}) + "\n", *rest])
        os.replace(scratch, path)
        if masker.count:
            _log.warning("Masked %d occurrence(s) of a key or password in %s.", masker.count, path)
    except TimelineError:
        raise
    except OSError as error:
        raise TimelineError(f"Cannot write {path}: {error.strerror}. Check the folder and the disk's space.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def _whole(reader: Reader) -> tuple[Index, list[Row]]:
    index = reader.index()
    rows = [row for row in reader.rows(heavy=True) if row.seq <= index.seq]
    if len(rows) != sum(line.count for line in index.lines.values()):
        raise Removed(f"Thread {reader.thread!r} lacks some of its entries. Use a backup.")
    return index, rows


def _lines(reader: Reader) -> Iterator[Tree]:
    index, rows = reader.steadily(partial(_whole, reader))
    texts = reader.store.texts(reader.thread)
    yield {
        "procnb": FORMAT,
        "thread": reader.thread,
        "current": index.current,
        "position": index.position and index.position.id,
        "branches": [{"name": line.name, "fork_point": line.fork and line.fork.id} for line in index.lines.values()],
        "lines": 1 + len(texts) + len(rows),
    }
    yield from ({"hash": key, "text": text} for key, text in sorted(texts.items()))
    for row in rows:
        line = row._asdict()
        yield line | {name: line[name] and loads(line[name], reader.pins) for name in _AS_JSON}


def _in_range(name: str, value: Any) -> bool:
    if name == "changed":
        return all(type(item) is str for item in value)
    limit = 2**33 if name == "created_at" else 2**38  # seconds: pandas ends in the year 2262
    return type(value) is not bool and (not isinstance(value, (int, float)) or abs(value) < limit)


def _check_nesting(tree: Tree, depth: int) -> None:
    level = [tree]
    while level := [part for part in level if type(part) in (list, dict)]:
        if (depth := depth + 1) > MAX_NESTING:
            raise RecursionError
        level = [item for part in level for item in (part.values() if type(part) is dict else part)]


class Import:
    """A file that was read whole and found sound. Nothing is stored until then."""

    def __init__(self, path: Path) -> None:
        self.thread = ""
        self.index = Index()
        self.rows: dict[str, Row] = {}
        self.texts: dict[str, str] = {}
        self._header: dict[str, Any] = {}
        self._trees: dict[str, Tree] = {}  # each branch's head
        self._number = 0  # of the line that is being read
        try:
            if path.stat().st_size > MAX_FILE:
                raise TimelineError(f"{path} is over {MAX_FILE >> 30} GB. Prune the thread, and export it again.")
            with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
                self._read(file, path)
        except TimelineError:
            raise
        except OSError as error:
            raise TimelineError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except UnicodeEncodeError:
            where = f"{path}, line {self._number}"
            raise TimelineError(f"{where}: not UTF-8 text. Save it as UTF-8, or export it again.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            if isinstance(error, json.JSONDecodeError):
                why = f"not JSON ({error.msg}, column {error.colno})"
            elif isinstance(error, RecursionError):
                why = f"its JSON is nested over {MAX_NESTING} deep"
            raise TimelineError(f"{path}, line {self._number}: {why}. Nothing was imported; export it again.") from None

    def _read(self, file: TextIO, path: Path) -> None:
        count, first, last = 0, 0, 0
        while text := file.readline((limit := MAX_LINE if self._header else MAX_HEADER) + 1):
            self._number += 1
            if len(text) > limit:
                raise ValueError(f"{'the line' if self._header else 'its header'} is over {limit >> 20} MB long")
            if not text.isspace():
                text.encode()  # raises for a byte that was not UTF-8
                count, first, last = count + 1, first or self._number, self._number
                self._take(json.loads(text), path)
        if not count:
            raise TimelineError(f"{path} is empty. Make an export with thread.export_jsonl(path).")
        self._number = last
        if count != self._header["lines"]:
            raise ValueError(f"the file ends after {count} lines, but its header says {self._header['lines']}")
        self._number = first
        self._finish()

    def _take(self, line: Tree, path: Path) -> None:
        _check_nesting(line, 0)
        if not self._header:
            if type(line) is not dict or "procnb" not in line:
                raise ValueError("not the header that thread.export_jsonl writes")
            check_format(line["procnb"], str(path))
            self._header, self.thread = line, check_name(line["thread"], "the thread's name")
            names = [check_name(branch["name"], "a branch's name") for branch in line["branches"]]
            self.index.lines = {name: BranchState(name) for name in names}
        elif type(line) is not dict:
            raise ValueError("not a JSON object")
        elif "procnb" in line:
            raise ValueError("a second header, but a file holds one thread")
        elif "hash" in line:
            self.texts[check_name(line["hash"], "a hash")] = check_name(line["text"], "a text")
        else:
            self._take_row(line)

    def _take_row(self, line: Tree) -> None:
        for name, kinds in _KINDS.items():
            if not isinstance(line[name], kinds) or not _in_range(name, line[name]):
                raise ValueError(f"{name} cannot be {line[name]!r:.60}")
        texts = {name: _encode(line[name]) for name in _AS_JSON if name != "record" or line[name]}
        row = Row._make(texts.get(name) if name in _AS_JSON else line[name] for name in Row._fields)
        for text in filter(None, (row.reason, row.step, row.status, row.outcome, *texts.values())):
            check_name(text, "each field")
        if row.base != row.seq:
            for change in line["data"]:
                _check_nesting(change[2:], len(change[1]))
        if row.id in self.rows or row.seq <= self.index.seq or not (row.id.isascii() and row.id.isalnum()):
            raise ValueError(f"entry {row.id!r} is repeated, out of order or misnamed")
        branch = self.index.line(row.branch)
        if branch.head is None:
            branch.fork = self._mark(row.parent_id)
        elif row.parent_id != branch.head.id:
            raise ValueError(f"the parent of entry {row.id}, {row.parent_id}, is not the entry before it")
        if row.base == row.seq:
            self._trees[row.branch], branch.base = line["data"], row.seq
        elif branch.head is None:
            raise ValueError(f"entry {row.id} holds changes, but the entry that they apply to is missing")
        else:
            self._trees[row.branch] = apply(self._trees[row.branch], line["data"])
        self.rows[row.id] = row._replace(base=branch.base)
        self.index.seq, branch.head = row.seq, ref_of(row)
        branch.count += 1

    def _finish(self) -> None:
        header, index = self._header, self.index
        for saved in header["branches"]:
            if index.lines[saved["name"]].head is None:
                index.lines[saved["name"]].fork = self._mark(saved["fork_point"])
        index.current = check_name(header["current"], "the current branch")
        index.position = self._mark(header["position"])

    def _mark(self, id: str | None) -> EntryRef | None:
        if id is not None and id not in self.rows:
            raise ValueError(f"the entry {id!r}, to which it refers, is missing")
        return None if id is None else ref_of(self.rows[id])
