"""Queues, deaths and values that cannot travel."""

import pytest

everywhere = pytest.mark.parametrize("where", ["threads", "processes", "dask"])
on_workers = pytest.mark.parametrize("where", ["processes", "dask"])
on_dask = pytest.mark.parametrize("where", ["dask"])

GATED_MAP = """
    @flow.step(on="start", executor=executor, map=True)
    def work(n):
        (folder / f"began-{n}").write_text(str(os.getpid()))
        wait_for(folder / "go")
        return n * n

    began = lambda: [path for path in folder.glob("began-*") if path.read_text()]
    run = flow.start(list(range(20)))
    await until(lambda: len(began()) >= 2)
"""


@everywhere
def test_stop_cancels_what_is_queued(nb):
    nb.run(GATED_MAP)
    nb.run("""
        run.stop()
        assert (await run).status == "stopped"
        if executor is executors["dask"]:
            held = lambda dask_worker: len(dask_worker.state.tasks)
            await until(lambda: sum(client.run(held).values()) <= 2)
        (folder / "go").touch()
        await asyncio.gather(*(asyncio.wrap_future(executor.submit(pow, os.getpid(), n)) for n in range(8)))
        assert len(began()) <= 5, began()  # a process pool hands three more to its workers ahead of time
        assert (await run.fork()).result == [n * n for n in range(20)]
    """)


@everywhere
def test_time_in_the_queue_is_not_counted(nb):
    nb.run("""
        blockers = [executor.submit(time.sleep, 1.2 + n / 1000 + os.getpid() / 1e9) for n in range(2)]
        flow.step(on="start", name="quick", executor=executor, timeout=1)(lambda: "in time")
        assert (await flow.start()).raise_for_status().result == "in time"
    """)


@on_workers
def test_an_interrupt_loses_no_item(nb):
    nb.run(GATED_MAP)
    cell = nb.queue("asyncio.get_running_loop().call_soon(lambda: print('waiting', flush=True))\nawait run")
    nb.watch(lambda: "waiting" in cell.text)
    nb.interrupt()
    assert nb.finish(cell).status == "error"
    nb.run("(folder / 'go').touch(); assert (await run).raise_for_status().result == [n * n for n in range(20)]")


@on_dask
def test_a_killed_worker_loses_no_item(nb):
    nb.run(GATED_MAP)
    nb.run("""
        os.kill(int(began()[0].read_text()), signal.SIGKILL)
        (folder / "go").touch()
        assert (await run).raise_for_status().result == [n * n for n in range(20)]
        assert run.step_states["work"].activation_count == 20
        client.wait_for_workers(2)
    """)


@pytest.mark.parametrize("where", ["processes"])
def test_a_broken_pool_fails_the_step_and_a_rerun_takes_a_new_one(nb):
    nb.run("executor = process_pool()")
    nb.run(GATED_MAP)
    nb.run("""
        os.kill(int(began()[0].read_text()), signal.SIGKILL)
        (folder / "go").touch()
        assert (await run).error.type == "BrokenProcessPool"
        executor.shutdown()
        flow.step(on="start", name="work", executor=executors["processes"], map=True)(work)
        assert (await run.rerun()).result == [n * n for n in range(20)]
    """)


@pytest.mark.parametrize(
    ("where", "make", "close"),
    [
        ("threads", "executor = ThreadPoolExecutor(2)", "executor.shutdown(wait=False, cancel_futures=True)"),
        ("processes", "executor = process_pool()", "executor.shutdown(wait=False, cancel_futures=True)"),
        ("dask", "executor = client.get_executor()", "executor.shutdown(wait=False)"),
        ("dask", "mine = Client(cluster, set_as_default=False); executor = mine.get_executor()", "mine.close()"),
    ],
)
def test_a_closed_executor_fails_the_step_clearly(nb, make, close):
    nb.run(make)
    nb.run(GATED_MAP)
    nb.run(f"""
        {close}
        try:
            await run.finished(20)
        finally:
            (folder / "go").touch()
        assert "Make a new executor" in run.error.reason, run.error
        assert "executor takes no work" in (await flow.start([1])).error.reason
    """)


@on_workers
@pytest.mark.parametrize(
    ("body", "options", "said"),
    [
        ("ctx.resources['lock']", "resources={'lock': lock}", "The resource 'lock' cannot travel to a worker (cannot"),
        ("ctx.resources.locked()", "resources=lock", "The object given as resources= cannot travel"),
        ("ctx['lock']", "context={'lock': lock}", "The context key 'lock' cannot travel"),
        ("lock.locked()", "", "The step's function, or a global that it uses, cannot travel"),
        ("None", "lock", "The input 'input' cannot travel"),
        ("threading.Lock()", "", "cannot travel back from the worker"),
    ],
)
def test_what_cannot_travel_is_named(nb, body, options, said):
    nb.run(f"""
        lock = threading.Lock()
        flow.step(on="start", name="work", executor=executor)(lambda ctx: {body})
        error = (await flow.start({options})).error
        assert {said!r} in error.reason, error
    """)


@on_workers
def test_what_cannot_travel_troubles_no_step_that_leaves_it_alone(nb):
    nb.run("""
        lock = threading.Lock()
        make_lock = procnb.tool(lambda: threading.Lock())
        flow.step(on="start", name="work", executor=executor)(lambda ctx: make_lock() and ctx["n"])
        for resources in (lock, {"lock": lock}):
            run = await flow.start(resources=resources, context={"lock": lock, "n": 1})
            assert run.raise_for_status().result == 1
            assert len(run.thread.timeline.sql("select * from tool_calls")) == 1
    """)


@on_workers
def test_a_package_that_the_worker_lacks_is_named(nb):
    nb.run("""
        import types
        kernel_only = sys.modules["kernel_only"] = types.ModuleType("kernel_only")
        flow.step(on="start", name="work", executor=executor)(lambda: kernel_only.__name__)
        reason = (await flow.start()).error.reason
        assert "could not be unpacked on the worker" in reason and "No module named 'kernel_only'" in reason, reason
    """)


@pytest.mark.parametrize("where", ["processes", "instant", "dask"])
def test_a_map_packs_what_its_items_share_once(nb):
    nb.run("""
        from types import SimpleNamespace

        class Counted:
            packed = 0

            def __reduce__(self):
                Counted.packed += 1
                return SimpleNamespace, (), {"n": 1}

        used, resource, held = Counted(), Counted(), Counted()

        @flow.step(on="start", executor=executor, map=True)
        def add(n, ctx):
            return n + used.n + ctx.resources["r"].n + ctx["c"].n

        run = flow.start(list(range(30)), resources={"r": resource}, context={"c": held}, breakpoints=[add])
        Counted.packed = 0  # the context tried to copy it
        run.release()
        await run
        assert run.raise_for_status().result == list(range(3, 33))
        assert Counted.packed == 3, Counted.packed
    """)


@pytest.mark.parametrize("where", ["threads"])
def test_a_slow_submit_does_not_hold_the_loop(nb):
    nb.run("""
        from concurrent.futures import Executor
        loop = asyncio.get_running_loop()

        class Slow(Executor):
            def submit(self, *arguments):
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(20)
                return executor.submit(*arguments)

        flow.step(on="start", name="negate", executor=Slow(), map=True)(lambda n: -n)
        assert (await flow.start([1, 2])).raise_for_status().result == [-1, -2]
    """)


@pytest.mark.skipif("sys.platform != 'linux'", reason="forking a kernel is for Linux")
@pytest.mark.parametrize("where", ["processes"])
def test_a_pool_forked_in_a_blocking_wait_runs_async_steps(nb):
    nb.run("""
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as forked:
            @flow.step(on="start", executor=forked, map=True, timeout=20)
            async def negate(n):
                await asyncio.sleep(0.001)
                return -n

            assert flow.run([1, 2, 3]).raise_for_status().result == [-1, -2, -3]
    """)
