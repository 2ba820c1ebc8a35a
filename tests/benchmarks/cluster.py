"""A CPU-bound map, in the kernel and on two Dask workers."""

import logging

from dask.distributed import Client, LocalCluster

from procnb import Process
from tests.benchmarks.measuring import duration, header, interleaved, row

ITEMS, LIMIT = 16, 150_000


def count_primes(limit):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


def mapped(executor):
    flow = Process("primes").add_step("count", count_primes, map=True, executor=executor).on_event("start", "count")
    wanted = [count_primes(LIMIT)] * ITEMS

    def call():
        assert flow.run([LIMIT] * ITEMS).result == wanted

    return lambda _: call


def main():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        here, there = interleaved(mapped(None), mapped(client.get_executor()), rounds=3)
    header("Workload", "In the kernel", "On two Dask workers", "Speed-up")
    times = duration(here.seconds), duration(there.seconds)
    row(f"Count the primes below {LIMIT:,}, {ITEMS} times", *times, f"{1 / there.ratio:.2f} ×")
