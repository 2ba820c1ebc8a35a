"""Reading an exported thread, of any format, and checking all of it before anything is stored."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TextIO

from procnb.errors import TimelineError, check_name
from procnb.timeline.index import BranchState, EntryRef, Index, ref_of
from procnb.timeline.packing import HASH_LENGTH, Unpacker, hash_of, references
from procnb.timeline.stores.base import AS_JSON, CallRow, Row, check_format
from procnb.values import Tree, apply, encoder

_TEXT = (str, type(None))
_KINDS: dict[str, Any] = {"seq": int, "id": str, "parent_id": _TEXT, "branch": str, "version": int, "base": int}
_KINDS |= {"created_at": (int, float), "duration_ms": (int, float, type(None)), "changed": list, "meta": dict}
_KINDS |= dict.fromkeys(("reason", "step", "status", "outcome"), _TEXT) | {"record": (dict, type(None))}
_encode = encoder()

MAX_HEADER = 16 * 2**20  # characters
MAX_LINE = 512 * 2**20
MAX_FILE = 4 * 2**30  # bytes
MAX_EXPANDED = 2**31  # characters of one line, with the large values that it refers to put back
MAX_NESTING = 320  # a value may be 100 deep, and a dict with odd keys takes three levels of JSON for each


def _in_range(name: str, value: Any) -> bool:
    if name == "changed":
        return all(type(item) is str for item in value)
    limit = 2**33 if name == "created_at" else 2**38  # seconds: pandas ends in the year 2262
    return type(value) is not bool and (not isinstance(value, (int, float)) or abs(value) < limit)


class Import:
    """A file that was read whole and found sound. Nothing is stored until then."""

    def __init__(self, path: Path) -> None:
        self.thread = ""
        self.index = Index()
        self.rows: dict[str, Row] = {}
        self.texts: dict[str, str] = {}
        self.calls: list[CallRow] = []
        self._unpacker = Unpacker(self.texts, {})
        self._sizes: dict[str, int] = {}  # of each large value, expanded
        self._depths: dict[int, tuple[Tree, int]] = {}  # by the id of a list or dict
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
            if len(line["hash"]) == HASH_LENGTH and line["hash"] != hash_of(line["text"]):
                raise ValueError("this value has been changed since it was exported")
        elif "call" in line:
            if type(line["record"]) is not dict or line["call"] != len(self.calls) + 1:
                raise ValueError("this call is damaged or out of order")
            self._expanded(record := check_name(_encode(line["record"]), "a call"), line["record"])
            self.index.calls += 1
            id, key = check_name(line["id"], "an id"), check_name(line["key"], "a key")
            self.calls.append(CallRow(self.index.calls, id, key, record))
        else:
            self._take_row(line)

    def _take_row(self, line: Tree) -> None:
        for name, kinds in _KINDS.items():
            if not isinstance(line[name], kinds) or not _in_range(name, line[name]):
                raise ValueError(f"{name} cannot be {line[name]!r:.60}")
        texts = {name: _encode(line[name]) for name in AS_JSON if name != "record" or line[name]}
        row = Row._make(texts.get(name) if name in AS_JSON else line[name] for name in Row._fields)
        for text in filter(None, (row.reason, row.step, row.status, row.outcome, *texts.values())):
            check_name(text, "each field")
        data = self._expanded(row.data, line["data"])
        self._expanded(row.record or "", line["record"])
        for change in data if row.base != row.seq else ():
            if len(change[1]) + self._depth(change[2:]) > MAX_NESTING:
                raise RecursionError
        if row.id in self.rows or row.seq <= self.index.seq or not (row.id.isascii() and row.id.isalnum()):
            raise ValueError(f"entry {row.id!r} is repeated, out of order or misnamed")
        branch = self.index.line(row.branch)
        if branch.head is None:
            branch.fork = self._mark(row.parent_id)
        elif row.parent_id != branch.head.id:
            raise ValueError(f"the parent of entry {row.id}, {row.parent_id}, is not the entry before it")
        if row.base == row.seq:
            self._trees[row.branch], branch.base = data, row.seq
        elif branch.head is None:
            raise ValueError(f"entry {row.id} holds changes, but the entry that they apply to is missing")
        else:
            self._trees[row.branch] = apply(self._trees[row.branch], data)
        self.rows[row.id] = row._replace(base=branch.base)
        self.index.seq, branch.head = row.seq, ref_of(row)
        branch.count += 1

    def _expanded(self, text: str, tree: Tree) -> Tree:
        if self._size(text) > MAX_EXPANDED:
            raise ValueError(f"it expands to over {MAX_EXPANDED >> 30} GB")
        tree = self._unpacker.loads(text) if references(text) else tree
        if self._depth(tree) > MAX_NESTING:
            raise RecursionError
        return tree

    def _size(self, text: str) -> int:
        for key in (keys := references(text)):
            if key not in self._sizes:
                self._sizes[key] = self._size(self.texts[key])
        return len(text) + sum(map(self._sizes.__getitem__, keys))

    def _depth(self, tree: Tree) -> int:
        """A value that many hold is measured once."""
        if type(tree) is not list and type(tree) is not dict:
            return 0
        if id(tree) in self._depths:
            return self._depths[id(tree)][1]
        depth = 1 + max(map(self._depth, tree.values() if type(tree) is dict else tree), default=0)
        if depth > 8 or len(tree) > 64:
            self._depths[id(tree)] = tree, depth
        return depth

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
