"""The same calls with no notebook, each in a Python of its own."""

import subprocess
import sys
import textwrap

import pytest

from procnb import Timeline
from tests.kernel.notebook import IMPORTS, PATIENCE

ASKING = """
flow = Process("asking")

@flow.step(on="start")
async def ask(n):
    return Pause("How many?", expects=int)

@flow.step(on=ask)
def double(n):
    return n * 2
"""


@pytest.fixture
def script(tmp_path):
    def run(*parts):
        (tmp_path / "script.py").write_text("\n".join(map(textwrap.dedent, (IMPORTS, *parts))))
        command = [sys.executable, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_a_run_moves_between_loops(script):
    script(
        ASKING,
        """
        async def start():
            return await flow.start()

        async def answer(run, n):
            run.resume(n)
            return (await run).result

        assert asyncio.run(answer(flow.run(), 1)) == 2
        assert asyncio.run(answer(asyncio.run(start()), 2)) == 4
        run = asyncio.run(start())
        run.resume(3)
        assert run.wait().result == 6
        assert "nest_asyncio2" not in sys.modules and "nest_asyncio" not in sys.modules
        """,
    )


def test_a_run_outlives_an_asyncio_run_that_blocked(script):
    script(
        ASKING,
        """
        async def start():
            return flow.run()

        for n in range(3):
            run = asyncio.run(start())
            run.resume(n)
            assert run.wait().result == n * 2
        """,
    )


def test_leaving_asyncio_run_stops_a_run_at_work(script):
    script("""
        flow = Process("endless")

        @flow.step(on="start")
        async def work(ctx):
            ctx.resources.set()
            await asyncio.Event().wait()

        async def start():
            began = asyncio.Event()
            run = flow.start(resources=began)
            await began.wait()
            return run

        assert asyncio.run(start()).wait().status == "stopped"
    """)


def test_exit_from_a_steps_own_task_fails_the_step(script):
    script("""
        flow = Process("leaving")

        async def leave():
            sys.exit(1)

        @flow.step(on="start")
        async def work():
            await asyncio.gather(leave())

        @flow.step(on="work.failed")
        def handle(failure):
            return failure.type

        assert flow.run().result == flow.run().result == "SystemExit"
    """)


def test_ctrl_c_ends_the_wait_and_not_the_run(script):
    script("""
        import signal
        flow, gate = Process("gated"), threading.Event()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @flow.step(on="start")
        def work():
            main = threading.main_thread().ident
            while sys._current_frames()[main].f_code is not threading.Condition.wait.__code__ or not waiting:
                time.sleep(0.01)
            signal.pthread_kill(main, signal.SIGINT)
            return gate.wait()

        waiting = False
        run = flow.start()
        try:
            waiting = True
            run.wait()
        except KeyboardInterrupt as interrupt:
            assert "run.stop()" in str(interrupt)
        gate.set()
        assert run.wait().result is True
    """)


def test_exit_waits_for_no_step_and_keeps_what_was_done(script, tmp_path):
    script("""
        flow, busy = Process("live"), threading.Event()

        @flow.step(on="start")
        def hang():
            threading.Event().wait()

        @flow.step(on=procnb.any_of("start", "count.done"))
        def count(n, ctx):
            print(n)
            ctx["n"] = n
            if n == 50:
                busy.set()
            return n + 1

        flow.start(0, timeline=Timeline("t.duckdb"), thread="t", max_activations=None)
        busy.wait()
    """)
    with Timeline(tmp_path / "t.duckdb") as timeline:
        last = timeline.thread("t").latest().data
    assert last.status == "running"
    assert last.context["n"] >= 49


def test_a_script_that_ends_during_a_background_write_exits_cleanly(script):
    source = """
        import os
        from procnb.timeline.stores.duckdb_file import FileStore

        writing, insert = threading.Event(), FileStore._insert

        def slow_insert(store, table, rows):
            writing.set()
            store._run("SELECT count(*) FROM range(30_000_000) WHERE range % 7 = 1")
            insert(store, table, rows)
            os.write(1, b"written" * (table == "procnb_rows"))

        FileStore._insert = slow_insert
        flow.start(timeline=Timeline("t.duckdb"))
        writing.wait()
        """
    assert "written" in script(ASKING, source)


def test_a_run_settles_after_the_main_thread_ends_at_exit_and_in_a_forked_child(script):
    source = """
        import atexit, os, warnings

        def ask(where):
            print(where, flow.start(timeline=Timeline(f"sqlite:///{where}.db")).wait(30).status, flush=True)

        ask("main")
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        if not os.fork():
            ask("child")
            os._exit(0)
        os.wait()
        atexit.register(ask, "exit")
        threading.Thread(target=lambda: threading.main_thread().join() or ask("thread")).start()
        """
    assert script(ASKING, source) == "main paused\nchild paused\nthread paused\nexit paused\n"


def test_every_on_terminate_runs_when_the_loop_ends_under_a_run(script):
    source = """
        flow = Process("sleeping")
        for name in "abc":
            flow.step(on="start", name=name, on_terminate=lambda ctx: print(ctx.config), config=name, inline=True)(
                lambda: asyncio.sleep(60)
            )
        flow.step(on="start", name="d", on_terminate=lambda ctx: print("d"))(lambda: None)

        async def main():
            run = flow.start()
            await asyncio.sleep(0.05)
            return run

        print(asyncio.run(main()).status)
        """
    assert script(source).split() == [*"abcd", "stopped"]


@pytest.mark.parametrize("location", [None, "t.duckdb", "sqlite:///t.db"])
def test_a_script_that_ends_while_a_daemon_thread_reads_exits_cleanly(script, location):
    source = f"""
        import contextlib

        timeline, has_read = Timeline({location!r}), threading.Event()

        def read():
            while True:
                with contextlib.suppress(Exception):  # DuckDB's own exit hook may fail a query
                    timeline.sql("SELECT count(*) FROM range(300_000) WHERE range % 7 = 1")
                    has_read.set()

        threading.Thread(target=read, daemon=True).start()
        has_read.wait()
        """
    assert script(source) == ""


def test_a_script_that_ends_while_a_daemon_thread_frees_timelines_exits_cleanly(script):
    source = """
        timelines, has_freed = [Timeline() for _ in range(40)], threading.Event()
        assert all(len(timeline.sql("SELECT 1")) for timeline in timelines)

        def free():
            while timelines:
                timelines.pop()
                has_freed.set()

        threading.Thread(target=free, daemon=True).start()
        has_freed.wait()
        """
    assert script(source) == ""


def test_a_run_never_hangs_wherever_its_loop_ends(script):
    script("""
        import gc, itertools, logging, warnings
        logging.getLogger("asyncio").disabled = True  # it reports the tasks that a closed loop left behind
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")

        async def echo(item):
            return item

        async def hang(item):
            await asyncio.Event().wait()

        async def start(step, size, turns):
            run = Process("map").add_step("work", step, map=True).on_event("start", "work").start([*range(size)])
            for _ in range(turns):
                await asyncio.sleep(0)
            return run

        usual = gc.get_threshold()  # procnb leaves it alone
        for size, turns in itertools.product([1, 30, 400], [0, 1, 2, 3, 9, 15, 30]):
            assert asyncio.run(start(echo, size, turns)).wait(30).result == [*range(size)]
            run = asyncio.run(start(hang, size, turns))
            run.stop()
            assert run.wait(30).status == "stopped"
            assert gc.get_threshold() == usual
    """)
