SAYING = """
    flow = Process("saying")

    @flow.step(on="start")
    def say(text):
        print(text)
"""


def test_prints_go_to_their_activation_and_to_the_notebook(nb):
    shown = nb.run("""
        from collections import defaultdict
        flow, meeting = Process("chorus"), threading.Barrier(3)

        @flow.step(on="start", map=True)
        def plain(n):
            for part in "ab":
                meeting.wait()
                print(f"<plain{n}{part}>", end="")

        @flow.step(on="start", map=True)
        async def task(n):
            print(f"<task{n}a>", end="", file=sys.stderr)
            await asyncio.to_thread(print, f"<task{n}b>", end="")

        run, heard = flow.start([0, 1, 2]), defaultdict(str)

        @run.subscribe
        def listen(note):
            if note.kind == "output":
                heard[note.step] += note.data

        print("<cell>")
        await run
        kept = run.thread.timeline.sql("select step, output from activations")
        assert sorted(zip(kept.step, kept.output)) == [
            (step, f"<{step}{n}a><{step}{n}b>") for step in ("plain", "task") for n in range(3)
        ], kept
        assert {step: text.count(step) for step, text in heard.items()} == {"plain": 6, "task": 6}
    """)
    wanted = ["<cell>"] + [f"<{step}{n}{part}>" for step in ("plain", "task") for n in range(3) for part in "ab"]
    assert [shown.count(text) for text in wanted] == [1] * 13


def test_each_cell_keeps_its_own_output(nb):
    nb.run(SAYING)
    cells = [nb.queue(f"print('before {n}'); flow.run('step {n}'); print('after {n}')") for n in range(3)]
    assert [nb.finish(cell).text for cell in cells] == [f"before {n}\nstep {n}\nafter {n}\n" for n in range(3)]


def test_capture_takes_a_steps_prints_and_then_lets_go(nb):
    nb.run(SAYING)
    assert nb.run("%%capture caught\nrun = flow.run('inside')") == ""
    assert nb.run("assert caught.stdout == 'inside\\n'; run = flow.run('outside')") == "outside\n"


def test_the_stream_is_still_the_kernels(nb):
    nb.run(SAYING + "\n    run = flow.run('')")
    nb.run("""
        from ipykernel.iostream import OutStream
        own = get_ipython().kernel._stdout
        assert isinstance(sys.stdout, OutStream) and sys.stdout == own and not sys.stdout.isatty()
        sys.stdout.flush_interval = 0.19
        assert own.flush_interval == 0.19
    """)


def test_a_wrapper_around_the_stream_doubles_nothing(nb):
    nb.run(SAYING + "\n    run = flow.run('')")
    shown = nb.run("""
        class Loud:
            def __init__(self, stream):
                self.stream, self.flush = stream, stream.flush

            def write(self, text):
                return self.stream.write(text.upper())

        import contextlib
        with contextlib.redirect_stdout(Loud(sys.stdout)):
            run = await flow.start("once")
        assert list(run.thread.timeline.sql("select output from activations").output) == ["once\\n"]
    """)
    assert shown == "ONCE\n"


def test_logging_and_tqdm_work_in_a_step(nb):
    shown = nb.run("""
        import logging
        from tqdm import tqdm
        log = logging.getLogger("mine")
        log.addHandler(logging.StreamHandler())
        flow = Process("noisy")

        @flow.step(on="start")
        def work():
            for n in tqdm(range(3), desc="counting"):
                tqdm.write(f"wrote {n}")
            log.warning("logged")

        run = (await flow.start()).raise_for_status()
        assert "3/3" in run.thread.timeline.sql("select output from activations").output[0]
    """)
    assert shown.count("wrote 2") == 1
    assert shown.count("logged") == 1
    assert "counting: 100%" in shown
