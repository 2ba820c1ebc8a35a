"""Why a value is what it is: the step that last changed it, and all that went into that step."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.errors import NotFound, hint
from procnb.inspect.records import Activation, Emission, record_from
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING

if TYPE_CHECKING:
    import pandas as pd

_TICK = 2e-6  # seconds; stored times are rounded


class Deed(NamedTuple):
    """An activation that committed, or something that came from outside the flow."""

    order: int
    row: Row
    kind: str  # step, sent, answered or given
    step: str | None
    name: str = ""  # of the event that was sent
    activation: Activation | None = None

    @property
    def at(self) -> float:
        return min(self.row.created_at, self.activation.ended_at) if self.activation else self.row.created_at


class Cause(NamedTuple):
    deed: Deed
    what: str  # in words: its part in the value


class History:
    """Every deed along one lineage. Large values are not read."""

    def __init__(self, reader: Reader, spans: Sequence[Span]) -> None:
        self._deeds: list[Deed] = []
        self._writers: dict[str, list[Deed]] = {}  # by a path, as in an entry's `changed`
        self._emitters: dict[str, tuple[str, list[Deed]]] = {}  # by event id: its name, and who made it
        self._visits: dict[str, dict[str, list[Deed]]] = {}  # by step, then by visit
        self._answers: dict[tuple[str, int | None], list[Deed]] = {}  # by step and item, until the step has ended
        self._answered: dict[int, list[Deed]] = {}  # by the deed that had them
        self._gathered: dict[str, list[Deed]] = {}  # by mapped sub-process: the deed that ended its last map
        for row in reader.rows(spans=spans, heavy=True) if spans else ():
            self._read(reader, row)

    def _add(self, row: Row, kind: str, step: str | None, name: str = "", one: Activation | None = None) -> Deed:
        self._deeds.append(Deed(len(self._deeds), row, kind, step, name, one))
        return self._deeds[-1]

    def _read(self, reader: Reader, row: Row) -> None:
        record, changed = record_from(json.loads(row.record or "{}")), json.loads(row.changed)
        if row.parent_id is None and row.version == 1 and is_run(first := reader.tree(row)):
            given = [key for key in RunState(first).context if not any(key in one.writes for one in record.activations)]
            beginning = self._add(row, "given", None)
            self._writers |= {f"context.{key}": [beginning] for key in given}
        for answer in record.answers:
            self._answers.setdefault((answer.step, answer.item), []).append(self._add(row, "answered", answer.step))
        done = [one for one in record.activations if one.status in ("done", "paused", "failed")]
        own = [self._add(row, "step", one.step, one=one) for one in done]
        for deed, one in zip(own, done, strict=True):
            self._visits.setdefault(one.step, {}).setdefault(one.visit, []).append(deed)
            self._answered[deed.order] = self._answers.pop((one.step, one.item), [])
        for path in dict.fromkeys(changed):
            key = path.removeprefix("context.")
            writers = [d for d, one in zip(own, done, strict=True) if key in one.writes or path == f"{one.step}.state"]
            self._writers.setdefault(path, []).extend(writers or own[-1:] or [self._add(row, "given", None)])
        for event in record.events:
            is_sent = event.source is None
            makers = [self._add(row, "sent", None, event.name)] if is_sent else self._makers(event, own)
            self._emitters[event.id or ""] = event.name, makers

    def _makers(self, event: Emission, own: list[Deed]) -> list[Deed]:
        """A map's result is made by all of its items, and a sub-process's by the step inside it that ended last."""
        source = str(event.source)
        if source in self._visits:
            visit = next(reversed(self._visits[source].values()))
            items = [
                deed for deed in visit if (one := deed.activation) and one.item is not None and one.status == "done"
            ]
            return items if items and event.name.endswith(".done") else visit[-1:]
        inside = [deed for deed in own if str(deed.step).startswith((f"{source}/", f"{source}["))]
        if not inside or str(inside[-1].step).startswith(f"{source}/"):
            return inside[-1:]
        instances: dict[str, Deed] = {}
        for deed in reversed(self._deeds):
            if deed in self._gathered.get(source, ()):
                break
            if deed.activation and str(deed.step).startswith(f"{source}["):
                instances.setdefault(str(deed.step)[len(source) :].partition("/")[0], deed)
        self._gathered[source] = inside[-1:]
        return list(instances.values())

    def of_path(self, path: str) -> list[Cause]:
        """`path` is as in an entry's `changed`: `context.key` or `step.state`."""
        if path not in self._writers:
            raise NotFound(f"No entry records a change of {path}. The entries were pruned, or the run keeps none.")
        writer = self._writers[path][-1]
        return self._behind(writer, f"changed {path}" if writer.kind == "step" else f"gave {path}")

    def of_step(self, step: str | None) -> list[Cause]:
        """What led to that step's last activation; by default, to the last one that returned something."""
        for deed in reversed(self._deeds):
            if deed.activation and (deed.step == step or (step is None and deed.activation.result is not None)):
                return self._behind(deed, "ran" if step else "returned the result")
        return []

    def _behind(self, first: Deed, what: str) -> list[Cause]:
        found, pending = {first.order: (first, {what: None})}, deque([first])
        while pending:
            for deed, words in self._inputs(pending.popleft()):
                if deed.order not in found:
                    pending.append(deed)
                found.setdefault(deed.order, (deed, {}))[1][words] = None
        return [Cause(deed, "; ".join(list(words)[:3])) for _, (deed, words) in sorted(found.items(), reverse=True)]

    def _inputs(self, deed: Deed) -> Iterator[tuple[Deed, str]]:
        if (one := deed.activation) is None:
            return
        for id in one.took:
            name, makers = self._emitters.get(id, ("", []))
            for maker in makers:
                yield maker, f"{'sent' if maker.kind == 'sent' else 'emitted'} {name}, which {one.label} took"
        for key in dict.fromkeys((*one.reads, *one.extends)):
            is_read = key in one.reads
            if writer := self._writer_before(f"context.{key}", deed, is_read):
                verb = "changed" if writer.kind == "step" else "gave"
                yield writer, f"{verb} context.{key}, which {one.label} {'read' if is_read else 'added to'}"
        if writer := self._writer_before(f"{one.step}.state", deed, False):
            yield writer, f"left the state of {one.label}"
        if writer := self._writer_before(f"{one.step}.inputs", deed, False):
            yield writer, f"edited the inputs of {one.label}"
        for answer in self._answered.get(deed.order, ()):
            yield answer, f"answered {one.label}"
        for other in self._visits[one.step][one.visit] if one.answer is not MISSING else ():
            asked = other.activation
            if asked and other.order < deed.order and (asked.status, asked.item) == ("paused", one.item):
                yield other, f"asked, before {one.label} went on"

    def _writer_before(self, path: str, deed: Deed, as_it_began: bool) -> Deed | None:
        """A step reads the context as it was when the step began, but adds to it as it is when the step commits."""
        writers, one = self._writers.get(path, []), deed.activation
        assert one
        for at in reversed(range(bisect_left(writers, deed.order, key=lambda writer: writer.order))):
            if not as_it_began or writers[at].kind != "step" or writers[at].at <= one.started_at + _TICK:
                return writers[at]
        return None


def why(reader: Reader, last_id: str | None, key: str | None, keys: Sequence[str]) -> pd.DataFrame:
    import pandas as pd

    if key is not None and key not in keys:
        raise NotFound(f"The context has no key {key!r}. {hint(key, keys, 'keys')}")
    history = History(reader, reader.index().lineage(reader.find(last_id)) if last_id else [])
    causes = history.of_step(None) if key is None else history.of_path(f"context.{key}")
    rows = [
        (deed.row.id, deed.row.version, deed.step, deed.activation and deed.activation.item, deed.kind, what)
        for deed, what in causes
    ]
    frame = pd.DataFrame(rows, columns=["entry_id", "version", "step", "item", "kind", "what"], dtype=object)
    return frame.astype({"version": "int64"})
