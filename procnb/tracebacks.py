"""Exceptions as text that starts at the user's line, with secrets masked."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import re
import sys
import traceback
from collections.abc import Callable

from procnb.masking import masked

_PLUMBING = tuple(
    os.path.dirname(path or "") + os.sep for path in (__file__, asyncio.__file__, concurrent.futures.__file__)
)


def format_error(error: BaseException) -> str:
    """The traceback without procnb's and asyncio's frames."""
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_PLUMBING)]
        pending += [cause for cause in (part.__cause__, part.__context__, *(part.exceptions or ())) if cause]
    return masked(name_cells("".join(report.format())))


def name_cells(text: str) -> str:
    """A traceback with notebook cells named as IPython names them, in place of their made-up files."""
    ipython = sys.modules.get("IPython")
    shell = ipython and hasattr(ipython, "get_ipython") and ipython.get_ipython()
    if not shell:
        return text

    def named(place: re.Match[str]) -> str:
        label = shell.compile.format_code_name(place[1])
        return f"{' '.join(label)}, line" if label else place[0]

    return re.sub(r'File "(.+?)", line', named, text)


def reason_of(error: BaseException) -> str:
    """`str(error)`, which is the user's code too and may fail."""
    try:
        return masked(str(error))
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def glimpse(value: object) -> str:
    """The start of a value's repr, for a message. It is masked before it is cut, so no half of a secret is left."""
    try:
        text = masked(repr(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"
    return text if len(text) <= 80 else f"{text[:77]}..."


def causes_of(error: BaseException, ends_at: Callable[[BaseException], bool] = lambda _: False) -> list[BaseException]:
    """The error, and all that it wraps or was raised from, short of those that `ends_at` picks."""
    causes, pending = list[BaseException](), [error]
    while pending:
        if (cause := pending.pop()) not in causes and not ends_at(cause):
            causes.append(cause)
            inner = cause.__cause__, cause.__context__, *cause.args, *getattr(cause, "exceptions", ())
            pending += (one for one in inner if isinstance(one, BaseException))
    return causes
