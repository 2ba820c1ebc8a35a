"""The figures in docs/performance.md: `make bench`, or `make bench BENCH_ARGS="peers growth"` for some groups."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version

GROUPS = ("release", "peers", "calls", "storage", "growth", "stores", "notebook", "cluster")
PACKAGES = (
    "duckdb",
    "openai",
    "mlflow-skinny",
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "apache-burr",
    "distributed",
    "ipykernel",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    chosen = parser.parse_args().groups or GROUPS
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}; the groups are {', '.join(GROUPS)}")
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
    for group in chosen:
        print(f"\n## {group}")
        importlib.import_module(f"tests.benchmarks.{group}").main()
