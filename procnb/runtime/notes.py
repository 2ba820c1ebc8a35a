"""What subscribers hear."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from typing import Any, Literal

NoteKind = Literal["started", "finished", "failed", "event", "stream", "output", "status"]


@dataclass(frozen=True)
class Note:
    """Something that a run did. `at` is in UTC, and `data` depends on `kind`.

    started: the inputs. finished: the returned value, or the `OpenPause`. failed: a `StepFailure`, for each attempt.
    event: an `Event`. stream and output: the new text. status: the new status.
    """

    kind: NoteKind
    step: str | None
    data: Any
    at: dt.datetime
