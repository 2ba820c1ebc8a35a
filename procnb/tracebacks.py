"""Exceptions as text that starts at the user's line."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import sys
import traceback

_PLUMBING = tuple(
    os.path.dirname(path or "") + os.sep for path in (__file__, asyncio.__file__, concurrent.futures.__file__)
)


def format_error(error: BaseException) -> str:
    return format_report(traceback.TracebackException.from_exception(error))


def format_report(report: traceback.TracebackException) -> str:
    """The traceback without procnb's and asyncio's frames, and with notebook cells named as IPython names them."""
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [_named(frame) for frame in part.stack if not frame.filename.startswith(_PLUMBING)]
        pending += [cause for cause in (part.__cause__, part.__context__, *(part.exceptions or ())) if cause]
    return "".join(report.format())


def _named(frame: traceback.FrameSummary) -> traceback.FrameSummary:
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    label = shell and shell.compile.format_code_name(frame.filename)
    if label and frame.line:  # reading the line caches it, which needs the real file name
        frame.filename = " ".join(label)
    return frame


def reason_of(error: BaseException) -> str:
    """`str(error)`, which is the user's code too and may fail."""
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"
