"""What a row's run writes. It is held back until it turns out to be worth storing, which an unchanged row's is not."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable

from procnb.runtime.calls.usage import Usage, is_unbilled, with_call
from procnb.runtime.recorder import Recorder
from procnb.timeline.branch_writer import PendingEntry
from procnb.timeline.committing import Pending, PendingCall
from procnb.timeline.packing import Unpacker, texts_of
from procnb.values import Tree


class Draft:
    """It sees each entry and call on its way to the store. From any thread."""

    def __init__(self, recorder: Recorder, is_held: bool) -> None:
        self._recorder, self._queue, self._lock = recorder, recorder.queue, threading.RLock()
        self._held: list[Pending] | None = [] if is_held else None
        self._entries: list[PendingEntry] = []
        self._records: list[Tree] = []
        self._calls: dict[str, tuple[PendingCall, Tree]] = {}  # by id, each with its outline
        recorder.writer.holds_back, recorder.is_held = self._holds_back, is_held

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def _holds_back(self, pending: Pending) -> bool:
        with self._lock:
            if isinstance(pending, PendingEntry):
                self._entries.append(pending)
            else:
                outline = json.loads(pending.record) | {"key": pending.key}
                self._calls[pending.id] = pending, outline
                if _must_be_kept(outline):
                    self.release()
            if self._held is not None:
                self._held.append(pending)
            return self._held is not None

    def release(self) -> None:
        """Store what was held back, and all that follows."""
        with self._lock:
            for pending in self._held or ():
                self._queue.enqueue(pending)
            self._held, self._recorder.is_held = None, False

    def stand_for(self, branch: str, entry: str | None) -> None:
        """The run did just what that stored branch holds, so it records no more, and reads its past from there."""
        with self._lock:
            self._held, self._recorder.on = None, False
            self._recorder.writer.branch, self._recorder.writer.last_id = branch, entry

    def close(self) -> None:
        """The run may be kept by a user, and should not keep all that it wrote."""
        with self._lock:
            if self._held is None:
                self._recorder.writer.holds_back = None

    def records(self) -> list[Tree]:
        """Those of its entries so far."""
        with self._lock:
            for entry in self._entries[len(self._records) :]:
                self._records.append(self._unpacked(entry) if entry.record else {})
            return self._records[:]

    def calls(self) -> dict[str, Tree]:
        """By id. A model call is only an outline, since its request may be large."""
        with self._lock:
            made = list(self._calls.values())
        return {one.id: self.whole(one.id) if outline["kind"] == "tool" else outline for one, outline in made}

    def whole(self, id: str) -> Tree:
        """None for a call that is not its own."""
        return self._unpacked(self._calls[id][0]) | {"key": self._calls[id][0].key} if id in self._calls else None

    def _unpacked(self, pending: Pending) -> Tree:
        return Unpacker(texts_of(pending.parts), self._queue.pins).loads(pending.record or "{}")


def _must_be_kept(call: Tree) -> bool:
    """What was paid for, or must not happen twice, is stored at once, in case the kernel dies."""
    if call.get("reused"):
        return False
    return bool(not is_unbilled(call) if call["kind"] == "model" else call["kind"] == "mark")


def price_of(calls: Iterable[Tree]) -> Usage:
    """Each model call counts once, at what it cost when it was made. So reuse makes no row look cheap."""
    usage, paid = Usage(), set()
    for call in calls:
        if call["kind"] == "model" and not (call.get("reused") and call["key"] in paid):
            usage = with_call(usage, call | ({"cost": call.get("saved")} if call.get("reused") else {}))
            paid |= {call["key"]} if call["status"] == "done" else set()
    return usage
