"""Why a value is what it is: the step that last changed it, and all that went into that step."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.errors import NotFound
from procnb.inspect.deeds import Deed, Deeds, Event
from procnb.inspect.records import label_of, record_from
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING, same

_TICK = 2e-6  # seconds; stored times are rounded
_ENDINGS = {"done": "returned", "paused": "paused", "failed": "failed"}


class Role(NamedTuple):
    """A deed's part in a value."""

    words: str
    gave: str = "outcome"  # what it gave: its own outcome, an event, an input, or a path as in an entry's `changed`
    key: Any = None  # the event's number in the deed's entry, the step and slot of the input, or the path


class Cause(NamedTuple):
    deed: Deed
    roles: list[Role]

    @property
    def what(self) -> str:
        return "; ".join(role.words for role in self.roles[:3])


class Why(NamedTuple):
    subject: str
    causes: list[Cause]  # newest first


Found = Iterable[tuple[Deed, Role]]


class History:
    """It explains any entry of one lineage."""

    def __init__(self, reader: Reader, spans: Sequence[Span]) -> None:
        self._reader, self._deeds = reader, Deeds(reader, spans)

    def explain(self, row: Row, address: Sequence[Any]) -> Why:
        """`address` is where the inspector shows the value at that entry."""
        subject, nearest = self.nearest(row, address)
        return Why(subject, self._behind(nearest))

    def nearest(self, row: Row, address: Sequence[Any]) -> tuple[str, Found]:
        """What the value is called, and the deeds that gave it. `inputs` leads on from each."""
        root, *keys = address
        if root in ("context", "states"):
            path = f"context.{keys[0]}" if root == "context" else f"{keys[0]}.state"
            return f"{path} at #{row.version}", self._of_path(row, path)
        if root == "outcome":
            return "the result", self._of_outcome(row)
        own = [deed for deed in self._until(self._deeds.all, row) if deed.row.id == row.id and deed.activation]
        own = [deed for deed in own if (deed.number == keys[0] if root == "activation" else deed.step == row.step)]
        if not own or not (one := own[-1].activation):
            return f"{row.step} at #{row.version}", []
        if root == "inputs":
            return f"{keys[0]} of {one.label} at #{row.version}", self._taken(own[-1], keys[0])
        return f"{one.label} at #{row.version}", [(own[-1], Role(_ENDINGS[one.status]))]

    def _until(self, deeds: list[Deed], row: Row) -> list[Deed]:
        return deeds[: bisect_right(deeds, row.seq, key=lambda deed: deed.row.seq)]

    def _of_path(self, row: Row, path: str) -> Found:
        for writer in self._until(self._deeds.writers.get(path, []), row)[-1:]:
            return [(writer, Role(f"{'changed' if writer.kind == 'step' else 'gave'} {path}", "path", path))]
        raise NotFound(f"No entry records a change of {path}. The entries were pruned, or the run keeps none.")

    def _of_outcome(self, row: Row) -> Found:
        """What returned the result. A run that has none yet is explained by what failed, or by what it waits for."""
        if not is_run(tree := self._reader.tree(row)):
            return []
        state, steps = RunState(tree), [deed for deed in self._until(self._deeds.all, row)[::-1] if deed.activation]

        def last(labels: set[str], status: str) -> list[Deed]:
            found = {one.label: deed for deed in steps[::-1] if (one := deed.activation) and one.label in labels}
            return [deed for deed in found.values() if deed.activation and deed.activation.status == status]

        if error := state.error:
            failed = [deed for deed in steps if deed.step == error.step and deed.row.seq >= row.seq - 1]
            return [(deed, Role("failed")) for deed in failed if deed.activation and deed.activation.error][:1]
        if state.status == "paused" and state.questions:
            return self._of_questions(state, last({label_of(one.step, one.item) for one in state.questions}, "paused"))
        if state.closed_by is not None:
            words = "ended the run" if state.result is None else "returned the result"
            return [(deed, Role(words)) for deed in steps if deed.step == state.closed_by][:1]
        if state.result is None:
            return [(deed, Role("ran last, and no step has returned a result")) for deed in steps[:1]]
        words = "returned the result" if state.status == "completed" else "returned the latest value"
        for event in reversed(self._deeds.events.values()):
            if event.row.seq <= row.seq and event.name.endswith(".done"):
                data = record_from(self._reader.record(event.row)).events[event.number].data
                if same(data, state.result):
                    return self._made(event, words if len(event.makers) == 1 else "returned an item of the result")
        return []

    def _of_questions(self, state: RunState, paused: list[Deed]) -> Iterator[tuple[Deed, Role]]:
        """A step that asks from inside its code has not ended, so only what it took can explain it."""
        yield from ((deed, Role("paused")) for deed in paused)
        for step, id in state.taken_by_askers:
            if event := self._deeds.events.get(id):
                yield from self._made(event, f"{_verb(event)} {event.name}, which {step} took before it asked")

    def _behind(self, first: Found) -> list[Cause]:
        found: dict[int, tuple[Deed, dict[Role, None]]] = {}
        pending = deque(first)
        while pending:
            deed, role = pending.popleft()
            if deed.order not in found:
                pending.extend(self.inputs(deed))
            found.setdefault(deed.order, (deed, {}))[1][role] = None
        return [Cause(deed, list(roles)) for _, (deed, roles) in sorted(found.items(), reverse=True)]

    def _made(self, event: Event, words: str) -> Found:
        """Each item of a map has its own part of the event's data."""
        is_whole = len(event.makers) == 1 and event.makers[0].row.id == event.row.id
        return [(maker, Role(words, "event", event.number) if is_whole else Role(words)) for maker in event.makers]

    def _taken(self, deed: Deed, only: str | None = None) -> Iterator[tuple[Deed, Role]]:
        """What gave an activation its inputs, or just one of them."""
        one, edits = deed.activation, self._edits(deed)
        assert one
        slots: Sequence[str | None] = [None] * len(one.took)
        if edits or only:
            inputs = record_from(self._reader.record(deed.row)).activations[deed.number].inputs
            slots = list(inputs) if len(inputs) == len(one.took) else slots
        for slot, editor in edits.items():
            if only in (None, slot):
                yield editor, Role(f"edited {slot}, an input of {one.label}", "input", (one.step, slot))
        for id, taker in zip(one.took, slots, strict=True):
            is_wanted = taker not in edits and only not in edits and (only is None or taker in (None, only))
            if is_wanted and (event := self._deeds.events.get(id)):
                is_item = only and one.item is not None and len(event.makers) > 1
                words = f"{_verb(event)} {event.name}, which {one.label} took"
                yield from self._made(event, words + " a part of" * bool(is_item))

    def _edits(self, deed: Deed) -> dict[str, Deed]:
        """By slot, the edits of a step's inputs that were made for this visit of it."""
        found: dict[str, Deed] = {}
        visits = self._deeds.visits[str(deed.step)]
        for editor in self._deeds.writers.get(f"{deed.step}.inputs", ()):
            later = next((visit for visit, deeds in visits.items() if deeds[-1].order > editor.order), None)
            if deed.activation and later == deed.activation.visit and editor.order < deed.order:
                rows = editor.row, self._reader.row(str(editor.row.parent_id))
                new, old = (RunState(self._reader.tree(row)).inputs_of(str(deed.step)) for row in rows)
                found |= {slot: editor for slot in new if not same(new[slot], old.get(slot, MISSING))}
        return found

    def inputs(self, deed: Deed) -> Iterator[tuple[Deed, Role]]:
        if (one := deed.activation) is None:
            return
        yield from self._taken(deed)
        for key in dict.fromkeys((*one.reads, *one.extends)):
            is_read, path = key in one.reads, f"context.{key}"
            if writer := self._writer_before(path, deed, is_read):
                verb = "changed" if writer.kind == "step" else "gave"
                yield (
                    writer,
                    Role(f"{verb} {path}, which {one.label} {'read' if is_read else 'added to'}", "path", path),
                )
        if writer := self._writer_before(path := f"{one.step}.state", deed, False):
            yield writer, Role(f"left the state of {one.label}", "path", path)
        for answer in self._deeds.answers.get(deed.order, ()):
            yield answer, Role(f"answered {one.label}")
        for other in self._deeds.visits[one.step][one.visit] if one.answer is not MISSING else ():
            asked = other.activation
            if asked and other.order < deed.order and (asked.status, asked.item) == ("paused", one.item):
                yield other, Role(f"asked, before {one.label} went on")

    def _writer_before(self, path: str, deed: Deed, as_it_began: bool) -> Deed | None:
        """A step reads the context as it was when the step began, but adds to it as it is when the step commits."""
        writers, one = self._deeds.writers.get(path, []), deed.activation
        assert one
        for at in reversed(range(bisect_left(writers, deed.order, key=lambda writer: writer.order))):
            if not as_it_began or writers[at].kind != "step" or writers[at].at <= one.started_at + _TICK:
                return writers[at]
        return None


def _verb(event: Event) -> str:
    return "sent" if event.makers and event.makers[0].kind == "sent" else "emitted"
