"""Each store with a thread of 100,000 entries on 50 branches, all recorded by real runs."""

import json
import random
import statistics
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from procnb import Timeline
from procnb.views import Dashboard
from tests.benchmarks.flows import counter
from tests.benchmarks.measuring import duration, header, row, seconds_of
from tests.stores.servers import Postgres, Redis

BRANCHES, LENGTH = 50, 2000


def record(flow, path):
    """Each branch forks from the middle of an earlier one. Returns an entry's id from each."""
    dice, timeline = random.Random(0), Timeline(path)
    runs = [flow.run(context={"n": 0}, timeline=timeline, thread="big")]
    middles = [runs[0].thread.history("main").id.iloc[LENGTH // 2]]
    while len(runs) < BRANCHES:
        runs.append(runs[0].fork(at=dice.choice(middles), context={"n": 0}).wait())
        middles.append(timeline.thread("big").history(runs[-1].branch).id.iloc[LENGTH // 2])
    assert len(runs[0].thread.history()) >= BRANCHES * LENGTH
    runs[0].thread.export_jsonl(path.with_suffix(".jsonl"))
    timeline.close()
    return middles


def bytes_read():
    with suppress(FileNotFoundError):
        return int(Path("/proc/self/io").read_text().split()[1])
    return 0


def measure(flow, location, middles):
    def median(action, repeats=7):
        return duration(statistics.median(seconds_of(action) for _ in range(repeats)))

    def reopen():
        with Timeline(location) as timeline:
            assert timeline.thread("big").latest().data.status == "completed"

    def dashboard():
        view = Dashboard(Timeline(location).thread("big"))
        sizes.append(len(json.dumps(view.get_state())))
        view.close()

    figures, sizes, dice = {"Open, and load the newest entry": median(reopen)}, [], random.Random(0)
    before = bytes_read()
    reopen()
    figures["... reads from files"] = f"{(bytes_read() - before) / 1e6:.1f} MB"
    with Timeline(location) as timeline:
        thread = timeline.thread("big")
        held = flow.restore(thread.load(middles[0]), breakpoints=["work"]).wait()
        figures["`history(limit=50)`"] = median(lambda: thread.history(limit=50))
        figures["Load any entry"] = median(lambda: thread.load(dice.choice(middles)).data)
        figures["Fork at any entry"] = median(lambda: held.fork(at=dice.choice(middles)).stop())
        held.stop()
        figures["Make its dashboard"] = median(dashboard, 3)
        figures["... which sends"] = f"{sizes[-1] / 1e3:.0f} kB"
        query = partial(timeline.sql, "SELECT count(*) FROM entries")
        figures["The first `sql()`"], figures["A repeated `sql()`"] = median(query, 1), median(query)
        after_one = statistics.median([thread.save(0), seconds_of(query)][1] for _ in range(7))
        figures["`sql()` after one new entry (target: 5 × repeated)"] = duration(after_one)
        figures["`thread.save`"] = median(lambda: timeline.thread("notes").save(dice.random()), 21)
    return figures


def main():
    flow = counter(LENGTH)
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync="on") as postgres, Redis() as redis:
        path = Path(folder, "big.duckdb")
        middles = record(flow, path)
        print(f"\nThe DuckDB file takes {path.stat().st_size / 1e6:.0f} MB.")
        others = {"SQLite": f"sqlite:///{folder}/big.sqlite", "PostgreSQL": postgres.new_location()}
        others["Redis"] = redis.new_location()
        for location in others.values():
            with Timeline(location) as timeline:
                timeline.import_jsonl(path.with_suffix(".jsonl"))
        columns = {name: measure(flow, place, middles) for name, place in ({"DuckDB": path} | others).items()}
    header("", *columns)
    for name in columns["DuckDB"]:
        row(name, *(figures[name] for figures in columns.values()))
