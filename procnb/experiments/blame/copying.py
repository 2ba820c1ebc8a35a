"""The thread that holds a blame's forks. It begins as a copy of the run, so that each fork has its whole past."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from procnb.experiments.blame.subject import Subject
from procnb.runtime.calls.pipeline import as_reused
from procnb.timeline import access
from procnb.timeline.index import Index, ref_of
from procnb.timeline.packing import HASH_LENGTH
from procnb.timeline.stores.base import Edit
from procnb.timeline.thread import Thread


def thread_for(subject: Subject) -> Thread:
    return subject.thread.timeline.thread(f"{subject.thread.name}/blame-{subject.name}")


def is_of_a_blame(thread: str) -> bool:
    return bool(re.search(r"/blame-[0-9a-f]{8}$", thread))


def copy_into(thread: Thread, subject: Subject) -> None:
    """Entries and calls keep their ids. The calls count as reused, so that no total has their cost twice."""
    reader, queue, rows = subject.reader, access.queue_of(thread), subject.rows
    source, calls = reader.index(), []
    for seq, row in enumerate(subject.stored, 1):
        record = json.loads(row.record)
        calls.append(row._replace(seq=seq, record=queue.encode(record | as_reused(record))))
    texts = {key: text for key, text in reader.store.texts(reader.thread).items() if len(key) != HASH_LENGTH}
    texts |= reader.parts([*(text for row in rows for text in (row.data, row.record)), *(one.record for one in calls)])

    def edit(index: Index) -> Edit | None:
        if index.lines:
            return None
        for name, last in {row.branch: row for row in rows}.items():
            count = sum(row.branch == name for row in rows)
            index.lines[name] = replace(source.lines[name], head=ref_of(last), base=last.base, count=count)
        index.seq, index.current, index.position = rows[-1].seq, rows[-1].branch, ref_of(rows[-1])
        index.calls, index.secrets = len(calls), source.secrets
        return Edit(rows, (), texts, calls)

    queue.change(thread.name, edit)
