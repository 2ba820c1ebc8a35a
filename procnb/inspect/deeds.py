"""All that was done along one lineage, indexed by what each deed gave to later ones. Large values are not read."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.inspect.records import Activation, Emission, record_from
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span


class Deed(NamedTuple):
    """An activation that committed, or something that came from outside the flow."""

    order: int
    row: Row
    kind: str  # step, sent, answered or given
    step: str | None
    number: int = 0  # its place among the activations, answers or events of its entry
    activation: Activation | None = None

    @property
    def at(self) -> float:
        return min(self.row.created_at, self.activation.ended_at) if self.activation else self.row.created_at


class Event(NamedTuple):
    name: str
    makers: list[Deed]
    row: Row
    number: int  # among the events of its entry


class Deeds:
    def __init__(self, reader: Reader, spans: Sequence[Span]) -> None:
        self.all: list[Deed] = []
        self.writers: dict[str, list[Deed]] = {}  # by a path, as in an entry's `changed`
        self.events: dict[str, Event] = {}  # by id, oldest first
        self.visits: dict[str, dict[str, list[Deed]]] = {}  # by step, then by visit
        self.answers: dict[int, list[Deed]] = {}  # by the deed that had them
        self._open: dict[tuple[str, int | None], list[Deed]] = {}  # answers, by step and item, until that has ended
        self._gathered: dict[str, list[Deed]] = {}  # by mapped sub-process: the deed that ended its last map
        for row in reader.rows(spans=spans, heavy=True) if spans else ():
            self._read(reader, row)

    def _add(self, row: Row, kind: str, step: str | None, number: int = 0, one: Activation | None = None) -> Deed:
        self.all.append(Deed(len(self.all), row, kind, step, number, one))
        return self.all[-1]

    def _read(self, reader: Reader, row: Row) -> None:
        record, changed = record_from(json.loads(row.record or "{}")), json.loads(row.changed)
        if row.parent_id is None and row.version == 1 and is_run(first := reader.tree(row)):
            given = [key for key in RunState(first).context if not any(key in one.writes for one in record.activations)]
            beginning = self._add(row, "given", None)
            self.writers |= {f"context.{key}": [beginning] for key in given}
        for i, event in enumerate(record.events):
            if event.source is None:
                self.events[event.id or ""] = Event(event.name, [self._add(row, "sent", None, i)], row, i)
        for i, answer in enumerate(record.answers):
            self._open.setdefault((answer.step, answer.item), []).append(self._add(row, "answered", answer.step, i))
        done = [(i, one) for i, one in enumerate(record.activations) if one.status in ("done", "paused", "failed")]
        own = [(self._add(row, "step", one.step, i, one), one) for i, one in done]
        deeds = [deed for deed, _ in own]
        for deed, one in own:
            self.visits.setdefault(one.step, {}).setdefault(one.visit, []).append(deed)
            self.answers[deed.order] = self._open.pop((one.step, one.item), [])
        for path in dict.fromkeys(changed):
            key = path.removeprefix("context.")
            writers = [deed for deed, one in own if key in one.writes or path == f"{one.step}.state"]
            self.writers.setdefault(path, []).extend(writers or deeds[-1:] or [self._add(row, "given", None)])
        for i, event in enumerate(record.events):
            if event.source is not None:
                self.events[event.id or f"{row.id}-{i}"] = Event(event.name, self._makers(event, deeds), row, i)

    def _makers(self, event: Emission, own: list[Deed]) -> list[Deed]:
        """A map's result is made by all of its items, and a sub-process's by the step inside it that ended last."""
        source = str(event.source)
        if source in self.visits:
            visit = next(reversed(self.visits[source].values()))
            items = [
                deed for deed in visit if (one := deed.activation) and one.item is not None and one.status == "done"
            ]
            return items if items and event.name.endswith(".done") else visit[-1:]
        inside = [deed for deed in own if str(deed.step).startswith((f"{source}/", f"{source}["))]
        if not inside or str(inside[-1].step).startswith(f"{source}/"):
            return inside[-1:]
        instances: dict[str, Deed] = {}
        for deed in reversed(self.all):
            if deed in self._gathered.get(source, ()):
                break
            if deed.activation and str(deed.step).startswith(f"{source}["):
                instances.setdefault(str(deed.step)[len(source) :].partition("/")[0], deed)
        self._gathered[source] = inside[-1:]
        return list(instances.values())
