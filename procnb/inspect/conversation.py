"""A lineage as a conversation: what was sent, asked, called, streamed and returned, in the order that it happened."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.inspect import call_tree, echoes
from procnb.inspect.calls import CallLog, in_full
from procnb.inspect.records import CallRecord, Record, label_of, record_from, work_of
from procnb.inspect.turns import Turn, kept, of_record, turn_id, turn_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING


class _Read(NamedTuple):
    record: Record
    turns: list[Turn]


class Conversation:
    """It keeps what it has read, so that a redraw reads only the entries and calls that are new."""

    def __init__(self) -> None:
        self._of_rows: dict[str, _Read] = {}
        self._of_calls: dict[str, Turn] = {}

    def read(self, reader: Reader, log: CallLog, spans: Sequence[Span], most: int, open_on: str | None) -> list[Turn]:
        """From the newest `most` entries. Calls on the branch `open_on` count although no entry follows them yet."""
        rows = reader.rows(spans=spans, newest_first=True, limit=most)[::-1] if spans else []
        self._read_rows(reader, rows)
        sources, turns = _Sources(), list[Turn]()
        for row in rows:
            record, own = self._of_rows[row.id]
            sources.add(row, record)
            turns += [one._replace(heard=sources.behind(one.heard)) if one.heard else one for one in own]
        began = [one.started_at for read in self._of_rows.values() for one in read.record.activations]
        since = -math.inf if len(rows) < most else min(rows[0].created_at, *began, math.inf)
        until = {row.branch: row.created_at for row in rows} | ({open_on: math.inf} if open_on else {})
        listed = {id for read in self._of_rows.values() for one in read.record.activations for id in one.calls}
        begun = [one for one in log.outlines.values() if since <= one.started_at <= until.get(one.branch, 0)]
        ended = listed | {one.id for one in begun if one.ended_at <= until[one.branch]}
        wanted = ended | {one.id for one in begun if one.kind == "tool"}
        calls = self._read_calls(reader, log.among(wanted))
        turns += [turn if turn.id in ended else _under_way(turn) for turn in calls]
        return sorted(turns, key=lambda turn: turn.at)

    def _read_calls(self, reader: Reader, outlines: Sequence[CallRecord]) -> list[Turn]:
        known = self._of_calls = {one.id: self._of_calls[one.id] for one in outlines if one.id in self._of_calls}
        known |= {turn.id: turn for turn in of_calls(reader, [one for one in outlines if one.id not in known])}
        return [known[one.id] for one in outlines]

    def _read_rows(self, reader: Reader, rows: list[Row]) -> None:
        known = self._of_rows = {row.id: self._of_rows[row.id] for row in rows if row.id in self._of_rows}
        if not (new := [row.seq for row in rows if row.id not in known]):
            return
        heavy = reader.rows(seqs=new, heavy=True)
        changing = [row for row in heavy if '"context.' in row.changed and row.parent_id]
        parents = reader.rows(ids=[str(row.parent_id) for row in changing]) if changing else []
        links = reader.links([*parents, *changing])
        for row, record in zip(heavy, map(record_from, reader.records(heavy)), strict=True):
            turns = list(of_record(row, record))
            if row.id in links and row.parent_id in links:
                before, after = (reader.replayed(*links[id], id) for id in (row.parent_id, row.id))
                turns += kept(row, record, before, after) if is_run(before) and is_run(after) else []
            known[row.id] = _Read(record, turns)


def of_calls(reader: Reader, outlines: Sequence[CallRecord]) -> list[Turn]:
    return list(map(turn_of, in_full(reader, outlines)))


def _under_way(turn: Turn) -> Turn:
    """A tool as it was at the lineage's last entry on its branch. How it ended belongs to another future."""
    assert turn.call
    return turn._replace(call=dataclasses.replace(turn.call, status="unfinished", result=MISSING, error=MISSING))


class _Sources:
    """Where each activation had its inputs from, by the ids of the events that it took."""

    def __init__(self) -> None:
        self._makers: dict[str, list[str]] = {}  # by event: the turn that sent it, or the works that made it
        self._inputs: dict[str, list[str]] = {}  # by work: the makers of all that it was given
        self._spoken: dict[str, list[str]] = {}  # by work or turn: the nearest turns of the user that led to it
        self._visits: dict[str, tuple[str, list[str]]] = {}  # by step: its last visit, and the works of that
        self._asked: dict[str, list[str]] = {}  # by label: the pause and answers of an activation that has not ended

    def add(self, row: Row, record: Record) -> None:
        for i, event in enumerate(record.events):
            if event.source is None:
                self._makers[event.id or ""] = self._spoken[turn_id(row, "sent", i)] = [turn_id(row, "sent", i)]
        for i, given in enumerate(record.answers):
            id = turn_id(row, "answered", i)
            self._spoken[id] = [id]
            self._asked.setdefault(label_of(given.step, given.item), []).append(id)
        for one in record.activations:
            if one.status not in ("done", "paused"):
                continue
            work, asked = work_of(one.id), self._asked.pop(one.label, [])
            inputs = self._inputs[work] = [*asked, *(maker for id in one.took for maker in self._makers.get(id, ()))]
            nearest = asked if one.answer is not MISSING else inputs
            self._spoken[work] = list(dict.fromkeys(turn for id in nearest for turn in self._spoken.get(id, ())))[:50]
            if one.status == "paused":
                self._asked[one.label] = [work]
                self._spoken[work] = []
            if self._visits.get(one.step, ("",))[0] != one.visit:
                self._visits[one.step] = one.visit, []
            self._visits[one.step][1].append(work)
            for event in record.events:
                if event.source == one.step or one.step.startswith((f"{event.source}/", f"{event.source}[")):
                    self._makers[event.id or ""] = self._visits[one.step][1]

    def behind(self, works: Iterable[str]) -> tuple[str, ...]:
        """The works, those that they had their inputs from, and what the user last said on the way to them."""
        found = [*works, *(one for work in works for one in self._inputs.get(work, ()))]
        return tuple(dict.fromkeys([*found, *(turn for one in found for turn in self._spoken.get(one, ()))]))


def woven(turns: Sequence[Turn]) -> list[Turn]:
    """Each thing once: a call with its result and with what happened inside it, and no copy of a reply."""
    return call_tree.nested(echoes.paired(echoes.without_copies(call_tree.merged(turns))))
