"""`python -m procnb`: a look into a timeline or a JSONL export, for those who were handed one."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterator, Sequence

from procnb.errors import NotFound, ProcnbError, hint
from procnb.inspect.branches import standing_at
from procnb.inspect.calls import CallLog
from procnb.render.branch_table import in_words
from procnb.render.markup import columns, cut
from procnb.runtime.calls.usage import spent
from procnb.timeline.access import reader_of
from procnb.timeline.held_secrets import masker_of
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m procnb", description="Look into a timeline, with no flow code.")
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", help="list its threads and branches, with status and cost")
    export = commands.add_parser("export", help="write one thread as a page that opens in a browser")
    for command in (show, export):
        command.add_argument("file", help="a DuckDB, SQLite or .jsonl file, or a store's URL")
    export.add_argument("thread")
    export.add_argument("out", help="the HTML file to write")
    given = parser.parse_args(arguments)
    try:
        with _opened(given.file) as timeline:
            print(_listing(timeline) if given.command == "show" else _exported(timeline, given.thread, given.out))
    except (ProcnbError, ValueError) as error:
        sys.exit(str(error))


def _opened(file: str) -> Timeline:
    """It never makes a timeline where there was none."""
    path = os.path.expanduser(file.removeprefix("sqlite:///"))
    if "://" in path:
        return Timeline(file)
    if not os.path.isfile(path) or not os.path.getsize(path):
        raise NotFound(f"There is no file {path}, or it is empty. Check its name and folder.")
    if path.lower().endswith(".jsonl"):
        return Timeline().import_jsonl(path).timeline
    with open(path, "rb") as opened:
        return Timeline(f"sqlite:///{path}" if opened.read(6) == b"SQLite" else path)


def _exported(timeline: Timeline, name: str, out: str) -> str:
    if name not in (names := timeline.threads()):
        raise NotFound(f"There is no thread {name!r}. {hint(name, names, 'threads')}")
    return f"Wrote {timeline.thread(name).export_html(out)}"


def _listing(timeline: Timeline) -> str:
    head = ("thread", "branch", "status", "entries", "calls", "cost", "result or error")
    # A stranger's text must not steer the terminal.
    rows = [
        head,
        *(tuple(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", cell) for cell in row) for row in _rows(timeline)),
    ]
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell + " " * (width - columns(cell)) for cell, width in zip(row, widths, strict=True)) for row in rows
    ]
    return "\n".join(map(str.rstrip, lines)) if rows[1:] else "It has no threads."


def _rows(timeline: Timeline) -> Iterator[tuple[str, ...]]:
    for name in timeline.threads():
        reader = reader_of(timeline.thread(name))
        log = CallLog().catch_up(reader, index := reader.index())
        masker = masker_of(reader)
        for line in index.lines.values():
            how, usage = standing_at(reader, line.tip), log.by_branch.get(line.name)
            words = how.trouble or ("" if how.result is MISSING else in_words(masker.tree(how.result)))
            used = (f"{usage.calls:,}", spent(usage)) if usage else ("0", "")
            yield name, line.name, how.status or "saved", f"{line.count:,}", *used, cut(masker.text(words), 70)


if __name__ == "__main__":
    main()
