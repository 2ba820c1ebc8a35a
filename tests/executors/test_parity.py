"""A notebook's step does the same wherever it runs."""

import pytest

pytestmark = pytest.mark.parametrize("where", ["local", "threads", "processes", "dask"])

CLASSES = """
    import dataclasses, enum, pydantic

    RATE = 2

    class Size(enum.Enum):
        BIG = 1

    class Tag(pydantic.BaseModel):
        name: str

    @dataclasses.dataclass
    class Item:
        n: int
        size: Size = Size.BIG

        def price(self):
            return self.n * RATE
"""


@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_state_context_events_tools_and_text(nb, keyword, where):
    shown = nb.run(f"""
        @procnb.tool
        def look_up(word, ctx):
            return ctx.resources["book"][word]

        @flow.step(external="word", executor=executor, state=[], config={{"mark": "!"}})
        {keyword} work(word, ctx):
            print("looking up", word)
            ctx.stream(word)
            ctx.state.append(word)
            ctx.append("seen", word)
            ctx.merge("total", 2)
            ctx["last"] = (ctx["total"], ctx.attempt, os.getpid())
            ctx.pop("stale", None)
            ctx.emit("found", look_up(word) + ctx.config["mark"])

        @flow.step(on="found")
        def keep(text, ctx):
            ctx.append("found", text)

        run = flow.start(context={{"total": 1, "stale": 0}}, resources={{"book": {{"a": "A", "b": "B"}}}})
        notes = []
        run.subscribe(notes.append)
        run.send("word", "a"), run.send("word", "b")
        context = dict((await run).raise_for_status().context)
        total, attempt, pid = context.pop("last")
        assert (total, attempt, pid == os.getpid()) == (5, 1, {where in ("local", "threads")})
        assert context == {{"total": 5, "seen": ["a", "b"], "found": ["A!", "B!"]}}, context
        assert run.step_states["work"].state == ["a", "b"]
        assert [note.data for note in notes if note.kind == "stream"] == ["a", "b"]
        sql = run.thread.timeline.sql
        assert sorted(sql("select result from tool_calls").result) == ['"A"', '"B"']
        assert sorted(sql("select output from activations where step = 'work'").output) == [
            "looking up a\\n", "looking up b\\n"
        ]
    """)
    assert shown == "looking up a\nlooking up b\n"


def test_a_pause_and_notebook_classes_from_a_file(nb):
    nb.run(CLASSES)
    nb.run("""
        @flow.step(on="start", executor=executor)
        def ask(item, ctx):
            ctx["tag"] = Tag(name=item.size.name)
            return Pause("Which?", data=Item(item.price()), expects=Item)

        @ask.on_resume
        def answered(answer, ctx):
            assert (type(answer), type(ctx.pause.data), type(ctx["tag"])) == (Item, Item, Tag)
            return [answer, ctx.pause.data, ctx["tag"]]

        run = await flow.start(Item(3), timeline=Timeline(folder / "t.duckdb"), thread="t")
        assert run.raise_for_status().pauses[0].expects is Item
    """)
    nb.run(CLASSES)
    nb.run("""
        for each in (run, await flow.restore(run.thread.latest(), branch="from the file")):
            try:
                each.resume({})
            except ValueError:
                each.resume({"n": 7})
            assert (await each).raise_for_status().result == [Item(7), Item(6), Tag(name="BIG")], each.result
    """)


def test_a_class_that_went_to_a_worker_is_unchanged_in_the_kernel(nb):
    nb.run(CLASSES)
    nb.run("""
        class Plain:
            def rate(self):
                return RATE

        @flow.step(on="start", executor=executor)
        def make():
            return Item(1), Plain(), dataclasses.make_dataclass("Made", ["x"])(5)

        item, plain, made = (await flow.start()).raise_for_status().result
        RATE = 10
        assert (item.price(), plain.rate(), type(plain), made.x) == (10, 10, Plain, 5)
    """)


def test_a_traceback_has_the_cells_lines(nb):
    nb.run("class Sour(Exception):\n    pass\n\ndef taste(n):\n    raise Sour(f'{n} is off')")
    nb.run("""\
        @flow.step(on="start", executor=executor)
        def work(n, ctx):
            ctx["lost"] = True
            ctx.stream("so far")
            taste(n)

        run = await flow.start(4)
        assert (run.error.type, run.error.reason, run.error.inputs, dict(run.context)) == (
            "Sour", "4 is off", {"n": 4}, {}
        )
        assert run.thread.timeline.sql("select stream, partial from activations").values.tolist() == [["so far", True]]
    """)
    lines = [line.strip() for line in nb.run("print(run.error.traceback)").splitlines() if line.strip(" ^~")]
    assert [line.partition("], ")[2] if line.startswith("Cell In[") else line for line in lines] == [
        "Traceback (most recent call last):",
        "line 5, in work",
        "taste(n)",
        "line 5, in taste",
        "raise Sour(f'{n} is off')",
        "Sour: 4 is off",
    ]


@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt", "StopIteration", "asyncio.CancelledError"])
def test_an_unusual_exception_is_the_steps_failure(nb, error):
    nb.run(f"""
        @flow.step(on="start", executor=executor)
        def work():
            raise {error}

        assert (await flow.start()).error.type == {error}.__name__
    """)


def test_a_retry_and_a_second_run_really_run(nb):
    nb.run("""
        @flow.step(on="start", executor=executor, retries=2, backoff=0)
        def flaky(ctx):
            with open(folder / "ids", "a") as ids:
                print(ctx.activation_id, file=ids)
            assert ctx.attempt == 3
            return "at last"

        assert [(await flow.start()).result for _ in range(2)] == ["at last"] * 2
        ids = (folder / "ids").read_text().split()
        assert ids == [ids[0]] * 3 + [ids[3]] * 3 and ids[0] != ids[3]
    """)


@pytest.mark.parametrize(
    ("keyword", "hang"), [("def", "wait_for(folder / 'go')"), ("async def", "await asyncio.Event().wait()")]
)
def test_a_hung_step_times_out(nb, keyword, hang):
    nb.run(f"""
        @flow.step(on="start", executor=executor, timeout=0.1)
        {keyword} work(ctx):
            ctx["lost"] = True
            {hang}

        run = await flow.start()
        (folder / "go").touch()
        assert (run.error.type, dict(run.context)) == ("TimeoutError", {{}}), run.error
        assert "timeout=0.1 s" in run.error.reason
    """)


def test_a_retry_waits_for_the_attempt_that_timed_out(nb):
    nb.run("""
        @flow.step(on="start", executor=executor, timeout=0.3, retries=5, backoff=0)
        def work(ctx):
            if ctx.attempt == 1:
                time.sleep(0.5)
                (folder / "ended").touch()
            return ctx.attempt > 1 and (folder / "ended").exists()

        assert (await flow.start()).result is True
    """)


def test_a_cpu_bound_map_keeps_its_order_and_every_write(nb):
    nb.run("""
        @flow.step(on="start", executor=executor, map=True)
        def collatz(n, ctx=None):
            if ctx:
                ctx.merge("total", n)
            return 0 if n == 1 else 1 + collatz(n // 2 if n % 2 == 0 else 3 * n + 1)

        run = (await flow.start(list(range(1, 41)))).raise_for_status()
        assert run.result == [collatz(n) for n in range(1, 41)] and run.result[26] == 111
        assert run.context["total"] == 820
    """)


def test_a_step_sees_globals_as_they_are_now(nb):
    nb.run("flow.step(on='start', name='read', executor=executor)(lambda: SETTING)")
    for value in (1, 2):
        nb.run(f"SETTING = {value}; assert (await flow.start()).result == {value}")


def test_a_timeout_of_centuries_is_just_a_long_wait(nb, where):
    shown = nb.run("""
        import time

        @flow.step(on="start", executor=executor, timeout=1e12)
        def nap():
            time.sleep(0.05)
            return "rested"

        print((await flow.start()).result)
    """)
    assert "rested" in str(shown)
