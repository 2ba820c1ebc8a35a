"""Who said what in an attempt's stream: each model's reply, and the step itself."""

from __future__ import annotations

import asyncio
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from procnb import clock

# A message's time and text, and the key of the call that came next, or of a question that was answered already.
Said = tuple[float, str, str | None]


@dataclass(eq=False, slots=True)
class _Reply:
    at: float
    is_new: bool  # it is not, if its call is inside a tool that was skipped
    pieces: list[str] = field(default_factory=list)
    unpassed: str = ""  # what has arrived, and the step has not given to `ctx.stream`
    reader: int = 0  # the task or thread that it last arrived on

    def after(self, piece: str) -> str | None:
        """What is left if the step passes on this piece. None if that is not what comes next."""
        for text in (self.unpassed, self.unpassed.lstrip()):
            if text.startswith(piece):
                return text[len(piece) :]
        return None


class _Run(NamedTuple):
    """Pieces that the step has streamed in a row."""

    at: float
    stretch: int
    reply: _Reply | None  # the one that they spell, so far
    pieces: list[str]


class Voices:
    """What a step streams is its own text, but for pieces that spell a whole streamed reply. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._replies: dict[str, _Reply] = {}  # by the id of the call, and the last to arrive is last
        self._runs: list[_Run] = []
        self._ends: list[str | None] = []  # for each stretch that is over, what `go_on` was given

    def arrived(self, call: str, text: str, *, is_new: bool = True) -> None:
        with self._lock:
            reply = self._replies.pop(call) if call in self._replies else _Reply(clock.now(), is_new)
            self._replies[call] = reply
            reply.pieces.append(text)
            reply.unpassed += text
            reply.reader = _reader()

    def streamed(self, piece: str) -> None:
        """Of two replies that go on with the same piece, it is of the one that this task or thread reads."""
        with self._lock:
            fitting = [one for one in reversed(self._replies.values()) if one.after(piece) is not None]
            reader = _reader()
            if reply := min(fitting, key=lambda one: one.reader != reader, default=None):
                reply.unpassed = reply.after(piece) or ""
            if not (self._runs and self._runs[-1].stretch == len(self._ends) and self._runs[-1].reply is reply):
                self._runs.append(_Run(clock.now(), len(self._ends), reply, []))
            self._runs[-1].pieces.append(piece)

    def go_on(self, key: str | None) -> None:
        """The step begins a call or a question, so what it streams next is another message."""
        self._ends.append(key)

    def own(self, *, is_over: bool) -> list[Said]:
        """Each message of the step's. Until it is over, it may yet pass on the rest of a reply."""
        found: dict[int, tuple[float, list[str]]] = {}
        with self._lock:
            for at, stretch, reply, pieces in self._runs:
                if reply is None or (is_over and reply.unpassed.strip()):
                    found.setdefault(stretch, (at, []))[1].extend(pieces)
        ends = [*self._ends, None]
        return [(at, "".join(pieces), ends[stretch]) for stretch, (at, pieces) in found.items()]

    def replies(self) -> list[tuple[str, float, str]]:
        """The id of each call that has streamed, when it began to, and its text so far."""
        with self._lock:
            return [(call, one.at, "".join(one.pieces)) for call, one in self._replies.items() if one.is_new]


def _reader() -> int:
    task = asyncio._get_running_loop() and asyncio.current_task()
    return id(task) if task else threading.get_ident()
