"""Sorting prints by the step that made them, across tasks and threads."""

from __future__ import annotations

import io
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from procnb.runtime.trace import current


class _Proxy:
    """Stands in for a stream in every way but `write`. The stream is not patched, since IPython would undo that."""

    _stream: TextIO

    def __init__(self, stream: TextIO) -> None:
        vars(self)["_stream"] = stream

    def write(self, text: str) -> int:
        trace = current.get()
        if trace is None or not isinstance(text, str) or not text:
            return self._stream.write(text)
        # A view takes the place of the notebook's output, but never of a buffer that someone means to read.
        if trace.write("output", text) and not isinstance(self._stream, io.StringIO):
            return len(text)
        token = current.set(None)  # the stream may be another's wrapper around an earlier proxy
        try:
            return self._stream.write(text)
        finally:
            current.reset(token)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __enter__(self) -> _Proxy:
        self._stream.__enter__()
        return self

    def __exit__(self, *error: Any) -> Any:
        return self._stream.__exit__(*error)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stream)

    def __next__(self) -> str:
        return next(self._stream)

    def __bool__(self) -> bool:
        return bool(self._stream)

    def __dir__(self) -> list[str]:
        return dir(self._stream)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._stream.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "write":  # IPython wraps it during each cell, and its wrapper calls this one
            vars(self)[name] = value
        else:
            setattr(self._stream, name, value)

    def __delattr__(self, name: str) -> None:
        if name == "write":
            del vars(self)[name]
        else:
            delattr(self._stream, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self._stream == other

    def __hash__(self) -> int:
        return hash(self._stream)

    def __repr__(self) -> str:
        return repr(self._stream)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return getattr, (sys, "stderr" if self is sys.stderr else "stdout")


# print() holds no reference to its stream, so a proxy must outlive a print on another thread when it is swapped out.
_recent: deque[_Proxy] = deque(maxlen=8)


def capture_prints() -> None:
    """Cheap enough to call before each step, which it must be: others replace the streams too."""
    if type(sys.stdout) is type(sys.stderr) is _Proxy:
        return
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if type(stream) is not _Proxy and stream is not None:
            _recent.append(proxy := _Proxy(stream))
            setattr(sys, name, proxy)
