import pytest

GATED = """
    flow, gate = Process("gated"), threading.Event()

    @flow.step(on="start")
    def work():
        time.sleep(0.05)  # for the loop to fall quiet
        print("working", flush=True)
        gate.wait()
        print("through", flush=True)
        return "done"
"""
DOUBLE = """
    flow = Process("double")

    @flow.step(on="start")
    async def first(n):
        await asyncio.sleep(0.05)
        return n

    @flow.step(on=first)
    def second(n):
        return n * 2
"""


def test_a_run_goes_on_between_cells(nb):
    nb.run(GATED)
    started = nb.finish(nb.queue("run = flow.start()"))
    nb.watch(lambda: "working" in started.text)
    nb.run("assert run.status == 'running'; gate.set()")
    nb.watch(lambda: "through" in started.text)
    nb.run("assert run.result == 'done'")


def test_run_all_loses_no_cell(fresh):
    waits = ["await flow.start({})", "await flow.start({})", "flow.run({})", "flow.run({})", "await flow.start({})"]
    waits += ["flow.start({}).wait(until='finished')", "(await flow.start(0)) and flow.run({})"]
    fresh.queue(DOUBLE + "\n    order = []")
    cells = [
        fresh.queue(f"run = {wait.format(n)}\norder.append({n})\nprint(run.result)") for n, wait in enumerate(waits)
    ]
    assert [(fresh.finish(cell).status, cell.text) for cell in cells] == [("ok", f"{n * 2}\n") for n in range(7)]
    fresh.run("assert order == list(range(7)), order")


def test_the_first_blocking_wait_leaves_a_busy_loop_alive(fresh):
    fresh.run(DOUBLE)
    fresh.run("""
        loop = asyncio.get_running_loop()
        ahead = asyncio.Future()
        loop.call_soon(lambda: (ahead.set_result(0), [loop.call_soon(int) for _ in range(50)]))
        await ahead  # so this cell goes on first in a pass of the loop that has 50 callbacks to come
        assert flow.run(1).result == 2
    """)
    fresh.run("assert flow.run(2).result == 4")


@pytest.mark.parametrize("wait", ["await run", "await run.finished()", "run.wait()", "run.wait(); await run"])
def test_an_interrupt_ends_the_wait_and_not_the_run(nb, wait):
    nb.run(GATED)
    cell = nb.queue(f"run = flow.start()\n{wait}")
    nb.watch(lambda: "working" in cell.text)
    nb.interrupt()
    assert nb.finish(cell).status == "error"
    assert "The run goes on. To end it, call run.stop()" in cell.error
    nb.run("assert run.status == 'running' and run in procnb.runs(); gate.set(); assert run.wait().result == 'done'")


def test_a_second_interrupt_frees_a_step_that_holds_the_loop(nb):
    cell = nb.queue("""
        import signal
        flow = Process("stuck")

        @flow.step(on="start", inline=True)
        def stuck():
            signal.raise_signal(signal.SIGINT)
            print("stuck", flush=True)
            while True:
                time.sleep(0.01)

        run = flow.start()
        run.wait()
    """)
    nb.watch(lambda: "stuck" in cell.text)
    nb.interrupt()
    assert nb.finish(cell).status == "error"
    nb.run("assert run.error.type == 'KeyboardInterrupt'")


def test_a_wait_that_times_out_leaves_the_run_alive(nb):
    nb.run(GATED + "\n    run = flow.start()")
    for wait in ("run.wait(0.01)", "await run.finished(0.01)"):
        assert "TimeoutError: The wait ended after 0.01 s. The run goes on." in nb.finish(nb.queue(wait)).error
    nb.run("gate.set(); assert (await run).result == 'done'")


def test_asyncio_and_httpx_work_during_and_after_a_blocking_wait(nb):
    nb.run("""
        import httpx

        async def reply(reader, writer):
            await reader.readuntil(b"\\r\\n\\r\\n")
            writer.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nhi")
            writer.close()

        server = await asyncio.start_server(reply, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        flow = Process("modern")

        @flow.step(on="start")
        async def fetch():
            try:
                async with asyncio.timeout(0.01):
                    await asyncio.Event().wait()
            except TimeoutError:
                async with httpx.AsyncClient(trust_env=False) as client, asyncio.TaskGroup() as group:
                    tasks = [group.create_task(client.get(url)) for _ in range(2)]
                return [task.result().text for task in tasks]
    """)
    for wait in ("flow.run()", "await flow.start()", "flow.run()"):
        nb.run(f"assert ({wait}).raise_for_status().result == ['hi', 'hi']")
    nb.run("async with asyncio.timeout(60):\n    server.close()")


@pytest.mark.parametrize("kind", ["async def", "def"])
def test_a_step_may_block_on_another_run(nb, kind):
    nb.run(DOUBLE)
    nb.run(f"""
        outer = Process("outer")

        @outer.step(on="start")
        {kind} ask(n):
            return flow.run(n).result

        assert outer.run(4).result == 8
    """)
    nb.run("assert (await outer.start(5)).result == 10")


def test_a_busy_cell_does_not_time_out_a_plain_step_that_ended_in_time(nb):
    nb.run("""
        flow, began, gate = Process("patient"), threading.Event(), threading.Event()

        @flow.step(on="start", timeout=1)
        def quick():
            began.set()
            return gate.wait()

        run = flow.start()
        while not began.is_set():
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        gate.set()
        time.sleep(1.1)
        assert (await run).raise_for_status().result is True
    """)


def test_a_users_own_nest_asyncio_warns_once_where_it_is_unsafe(fresh):
    fresh.run(DOUBLE + "\n    import ipykernel, nest_asyncio, warnings\n    nest_asyncio.apply()")
    fresh.run("""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert [flow.run(n).result for n in (1, 2)] == [2, 4]
        said = [w for w in caught if "Use `await run`" in str(w.message)]
        unsafe = ipykernel.version_info >= (7,) or sys.version_info >= (3, 14)
        assert len(said) == unsafe, caught
    """)


@pytest.mark.parametrize("wait", ["await trial", "trial.wait()"])
def test_an_experiment_waits_for_its_calls_until_a_second_interrupt(nb, wait):
    cell = nb.queue(f"""
        import asyncio

        @procnb.tool
        async def slow():
            print("working", flush=True)
            while not procnb.runs()[-1].held:
                await asyncio.sleep(0.01)
            print("still working", flush=True)
            await asyncio.Event().wait()

        async def step():
            await slow()

        trial = Process("f").add_step("step", step).on_event("start", "step").experiment([1], progress=False)
        {wait}
    """)
    for said in ("working", "still working"):
        nb.watch(lambda said=said: said in cell.text)
        nb.interrupt()
    assert nb.finish(cell).status == "error"
    nb.run("assert trial.wait(10).table.status[0] == 'pending' and not procnb.runs()")
