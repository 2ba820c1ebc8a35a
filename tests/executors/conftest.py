"""One real kernel, which holds a thread pool, a process pool and a two-worker Dask cluster."""

import pytest

from tests.kernel.notebook import Notebook

SETUP = """
    import multiprocessing, os, pathlib, signal, tempfile
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from dask.distributed import Client, LocalCluster

    class Instant(ProcessPoolExecutor):  # as on a fast machine, the reply is there before anyone waits for it
        def submit(self, *call):
            future = super().submit(*call)
            future.exception()
            return future

    def process_pool(kind=ProcessPoolExecutor):
        spawn = multiprocessing.get_context("spawn")
        return kind(2, spawn, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=".",
        scheduler_kwargs={"dashboard": False}, preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
    )
    client = Client(cluster)
    executors = {
        "local": None, "threads": ThreadPoolExecutor(2), "processes": process_pool(), "dask": client.get_executor(),
        "instant": process_pool(Instant),
    }

    def wait_for(path):
        while not path.exists():
            time.sleep(0.01)

    async def until(ready):
        while not ready():
            await asyncio.sleep(0.01)
"""


@pytest.fixture(scope="package")
def kernel(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("executors")) as notebook:
        notebook.run(SETUP)
        yield notebook


@pytest.fixture
def nb(kernel, where):
    """The kernel, with a new `flow`, an empty `folder`, and `executor` set to the one that `where` names."""
    kernel.run(f"""
        executor, folder = executors[{where!r}], pathlib.Path(tempfile.mkdtemp(dir=".")).resolve()
        flow = Process("work", reducers={{"total": lambda old, new: old + new}})
    """)
    yield kernel
    kernel.run("for live in procnb.runs(): live.stop()")
