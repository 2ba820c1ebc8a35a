"""The figures in docs/stores.md: python -m tests.stores.measure"""

import itertools
import json
import statistics
import tempfile
import time

import pandas as pd

from procnb import Timeline
from procnb.timeline.index import Index, Line, mark_of
from procnb.timeline.stores.base import Row, Span
from tests.stores.servers import Postgres, Redis

ENTRIES = 100_000
FORK = ENTRIES // 2


def rows():
    """Two branches, the second going on from the first, with a keyframe every 200 entries."""
    for seq in range(1, ENTRIES + 1):
        base, step = seq - (seq - 1) % 200, f"step{seq % 10}"
        data = {"n": seq} if base == seq else [["set", ["n"], seq]]
        record = {"activations": [{"step": step, "status": "done", "result": f"Result {seq}. " + "word " * 30}]}
        place = seq, f"e{seq}", f"e{seq - 1}" if seq > 1 else None, "main" if seq <= FORK else "fork", seq, 1.7e9, base
        label = "step_done", step, "running", "done" if seq % 1000 else "failed", 1.5, '["n"]', "{}"
        yield Row(*place, *label, json.dumps(data), json.dumps(record))


def fill(index: Index):
    every = list(rows())
    fork, head = mark_of(every[FORK - 1]), mark_of(every[-1])
    index.lines["main"] = Line("main", None, fork, every[FORK - 1].base, FORK)
    index.lines["fork"] = Line("fork", fork, head, every[-1].base, ENTRIES - FORK)
    index.seq, index.current, index.position = ENTRIES, "fork", head
    return every, (), {}


def milliseconds(action, repeats=5):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return round(statistics.median(times) * 1000, 1)


def measure(location):
    with Timeline(location) as timeline:
        figures = {"import": milliseconds(lambda: timeline._archive.change("t", fill), 1)}
        thread, reader, numbers = timeline.thread("t"), timeline._archive.reader("t"), itertools.count()
        lineage = [Span("fork", 0, ENTRIES), Span("main", 0, FORK)]

        def page(**conditions):
            return lambda: (reader.rows(**conditions, newest_first=True, limit=50), reader.count(**conditions))

        actions = {
            "load an entry": lambda: thread.load("e25100").data,
            "history(limit=50)": lambda: thread.history(limit=50),
            "go back and forward": lambda: (thread.go_back(), thread.go_forward()),
            "page and count": page(),
            "... in the middle": page(offset=FORK),
            "... of a lineage": page(spans=lineage),
            "... of a step": page(step="step3"),
            "... notable": page(notable=True),
            "... notable in a lineage": page(notable=True, spans=lineage),
            "... of a text": page(text="RESULT 777."),
        }
        figures |= {name: milliseconds(action) for name, action in actions.items()}
        figures["first sql()"] = milliseconds(lambda: timeline.sql("SELECT count(*) FROM entries"), 1)
        figures["next sql()"] = milliseconds(lambda: timeline.sql("SELECT count(*) FROM entries"))
        figures["save"] = milliseconds(lambda: thread.save(next(numbers)), 21)
    return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync="on") as postgres, Redis() as redis:
        locations = {"DuckDB": f"{folder}/t.duckdb", "SQLite": f"sqlite:///{folder}/t.sqlite"}
        locations |= {"PostgreSQL": postgres.new_location(), "Redis": redis.new_location()}
        print(pd.DataFrame({name: measure(location) for name, location in locations.items()}))
