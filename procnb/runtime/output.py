"""Sorting prints by the step that made them, across tasks and threads."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from procnb.runtime.trace import current


class _Proxy:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        trace = current.get()
        if trace is not None and isinstance(text, str) and text and trace.write("output", text):
            return len(text)
        return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def capture_prints() -> None:
    """Cheap enough to call before each step, which it must be: others replace the streams too."""
    if type(sys.stdout) is not _Proxy and sys.stdout is not None:
        sys.stdout = _Proxy(sys.stdout)
    if type(sys.stderr) is not _Proxy and sys.stderr is not None:
        sys.stderr = _Proxy(sys.stderr)
