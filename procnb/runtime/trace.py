"""What one attempt did, besides its outcome: prints, streamed text and tool calls."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from procnb.engine.context import Write
from procnb.engine.spec import Guards
from procnb.engine.work import Carryover
from procnb.masking import masked, without_credentials
from procnb.runtime.voices import Said, Voices
from procnb.values import MISSING, Tree, freeze

PATIENCE = 60.0  # seconds that a run which fails waits for the calls that are already paid for
MAX_OUTPUT = 200_000  # characters of prints kept for one attempt
_making = threading.Lock()


@dataclass(eq=False, slots=True)
class Trace:
    step: str
    drawn_as: str
    id: str
    visit: str
    attempt: int
    inputs: Tree
    started_at: float
    source: str = ""
    answer: Tree = MISSING
    status: str = "running"  # then done, paused, retrying, failed or cancelled
    duration_ms: float = 0.0
    result: Tree = None
    failure: Tree = None
    output: list[str] = field(default_factory=list)
    stream: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # the ids of its model and tool calls
    item: int | None = None  # of a map
    map_inputs: Tree = None  # those of the whole map
    took: tuple[str, ...] = ()  # the ids of the events that gave it its inputs
    reads: Collection[str] = ()  # context keys
    writes: Collection[Write] = ()
    printed: int = 0
    depth: int = 0  # how many runs its own was started inside
    ctx: Any = None
    loop: object = None  # its run's
    entry: str | None = None  # for an attempt in a worker: its branch's last when it was sent
    own_fault: bool = False  # its own code raised, and not because a call had failed
    guards: Guards = field(default=Guards())
    host: Any = None  # see calls/host.py and calls/ledger.py
    ledger: Any = None
    carryover: Carryover = field(default=Carryover())
    span: Any = None
    streams: bool = False  # it has called ctx.stream
    unshown: str = ""
    echo: str = ""  # the end of a model's streamed reply, which the step has not passed to ctx.stream
    voices: Voices | None = None  # from when it or a model first streams
    own_stream: list[Said] | None = None  # what a worker made of that
    waits: tuple[float, ...] = ()  # when it began to wait for an answer, when it had none left to wait for, and so on
    # Told of new text, on any thread. It returns whether a view shows the text.
    tell: Callable[[Trace, str, str], bool] | None = None

    def write(self, kind: str, text: str) -> bool:
        """Keep `output` or `stream` text. Returns whether a view shows it."""
        if self.status != "running":
            return False
        if kind == "stream":
            self.stream.append(text)
        elif self.printed <= MAX_OUTPUT:
            kept = text[: MAX_OUTPUT - self.printed]
            self.printed += len(text)
            self.output.append(kept if kept == text else f"{kept}\n[cut at {MAX_OUTPUT:,} characters]\n")
        else:
            return False
        return self.tell is not None and self.tell(self, kind, text)

    def stream_reply(self, call: str, text: str) -> None:
        """A piece of a model's reply has arrived. It shows once the step has had its chance to stream for itself."""
        if text:
            self._voices().arrived(call, text)
        if not self.streams:
            self.unshown += text

    def expect_reply(self, call: str, text: str) -> None:
        """A skipped tool is about to stream again what it did, which may have been this reply."""
        self._voices().arrived(call, text, is_new=False)

    def show_reply(self) -> None:
        """The step has gone on: to the next piece, to another call or question, or to its end."""
        text, self.unshown = self.unshown, ""
        if text:
            self.echo += text
            self.write("stream", text)

    def stream_own(self, text: str) -> None:
        """If a library reads ahead of the step, text that the step passes on has been shown already."""
        self.streams, self.unshown = True, ""
        if text and self.status == "running":
            self._voices().streamed(text)
        if self.echo.startswith(text):
            self.echo = self.echo[len(text) :]
        else:
            rest, self.echo = text.removeprefix(self.echo), ""
            self.write("stream", rest)

    def _voices(self) -> Voices:
        if self.voices is None:
            with _making:
                self.voices = self.voices or Voices()
        return self.voices

    def streamed_itself(self, *, is_over: bool) -> list[Said] | None:
        """The step's own messages in its stream. None if it has made no call and put no question, so there is one."""
        if not (self.voices and self.ledger):
            return self.own_stream
        return [(at, _stored(text), key) for at, text, key in self.voices.own(is_over=is_over)]

    def replies(self) -> list[tuple[str, float, str]]:
        return [(call, at, _stored(text)) for call, at, text in self.voices.replies()] if self.voices else []

    def record(self) -> dict[str, Tree]:
        """As docs/format.md describes an activation, but for its source."""
        record = {
            "step": self.step,
            "id": self.id,
            "visit": self.visit,
            "attempt": self.attempt,
            "status": self.status,
            "started_at": self.started_at,
            "duration_ms": self.duration_ms,
            "inputs": self.inputs,
        }
        if self.took:
            record["took"] = self.took
        if self.reads:
            record["reads"] = list(self.reads)
        if self.writes and self.status in ("done", "paused"):
            record["writes"] = list({write.key: None for write in self.writes})
            if extends := {write.key: None for write in self.writes if write.op in ("append", "merge")}:
                record["extends"] = list(extends)
        if self.answer is not MISSING:
            record["answer"] = self.answer
        if self.status in ("done", "paused"):
            record["result"] = self.result
        if self.failure:
            record["error"] = {name: self.failure[name] for name in ("type", "reason", "traceback")}
            record["own_fault"] = self.own_fault
        if self.output:
            record["output"] = masked(_text(self.output))
        if self.stream:
            record["stream"] = _stored("".join(self.stream))
            if (own := self.streamed_itself(is_over=self.status != "running")) is not None:
                record["own_stream"] = list(map(list, own))
            record["partial"] = self.status not in ("done", "paused")
        if self.waits:
            record["waits"] = list(self.waits)
        if self.calls:
            record["calls"] = self.calls[:]
        return record


def _text(parts: list[str]) -> str:
    return "".join(parts).encode(errors="backslashreplace").decode()


def _stored(streamed: str) -> str:
    return without_credentials(_text([streamed]))


class NotRecorded(str):
    """Stands in a record for a value that could not be frozen."""


def frozen_or_repr(value: Any) -> Tree:
    """For a record, which must never make the thing that it records fail."""
    try:
        return freeze(value)
    except (ValueError, TypeError) as error:
        return NotRecorded(f"<{type(value).__name__} not recorded: {error}>")


inherited = threading.local()  # `is_so` in a thread that a step started
current: ContextVar[Trace | None] = ContextVar("procnb_trace", default=None)
