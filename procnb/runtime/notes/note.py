"""What subscribers hear."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from typing import Any, Literal

from procnb.engine.commands import Emitted
from procnb.engine.messages import Event
from procnb.values import thaw

NoteKind = Literal[
    "started",
    "finished",
    "failed",
    "event",
    "stream",
    "output",
    "status",
    "model_started",
    "model_finished",
    "tool_started",
    "tool_finished",
]


@dataclass(frozen=True)
class Note:
    """Something that a run did. `at` is in UTC, and `data` depends on `kind`.

    started: the inputs. finished: the returned value, or the `OpenPause`. failed: a `StepFailure`, for each attempt.
    event: an `Event`. stream and output: the new text. status: the new status.
    model_started, model_finished, tool_started and tool_finished: a dict of facts about the call.

    `activation_id`, `attempt` and a map's `item` say which attempt it belongs to, if it belongs to one.
    """

    kind: NoteKind
    step: str | None
    data: Any
    at: dt.datetime
    activation_id: str | None = None
    attempt: int | None = None
    item: int | None = None


# A note as it is kept: its kind, step, data (still frozen), time, activation id, attempt and item.
Kept = tuple[Any, str | None, Any, float, str | None, int | None, int | None]


def opened(kept: Kept) -> Note:
    kind, step, data, at = kept[:4]
    if type(data) is Emitted:
        data = Event(data.name, thaw(data.data), data.source, data.type)
    else:
        data = data() if callable(data) else thaw(data)
    return Note(kind, step, data, dt.datetime.fromtimestamp(at, dt.UTC), *kept[4:])
