import pytest

KINDS = {"async": ("async def", ""), "plain": ("def", ""), "inline": ("def", ", inline=True")}


@pytest.mark.parametrize("wait", ["await flow.start()", "flow.run()"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("statement", "error"), [("sys.exit(3)", "SystemExit"), ("raise KeyboardInterrupt", "KeyboardInterrupt")]
)
def test_leaving_fails_the_step_and_not_the_kernel(nb, statement, error, kind, wait):
    keyword, option = KINDS[kind]
    nb.run(f"""
        flow = Process("leaving")

        @flow.step(on="start"{option})
        {keyword} leave():
            {statement}

        run = {wait}
    """)
    nb.run(f"assert (run.status, run.error.step, run.error.type) == ('failed', 'leave', {error!r})")


@pytest.mark.parametrize("kind", KINDS)
def test_a_traceback_starts_at_the_users_line_and_is_shown_once(nb, kind):
    keyword, option = KINDS[kind]
    shown = nb.run(f"""\
        flow = Process("broken")

        @procnb.tool
        def divide(n):
            return 1 / n

        @flow.step(on="start"{option})
        {keyword} work(n):
            return divide(n)

        run = await flow.start(0)
    """)
    lines = [line.strip() for line in nb.run("print(run.error.traceback)").strip().splitlines() if line.strip(" ^~")]
    cell = lines[1].partition(",")[0]
    assert cell.startswith("Cell In[")
    assert lines == [
        "Traceback (most recent call last):",
        f"{cell}, line 9, in work",
        "return divide(n)",
        f"{cell}, line 5, in divide",
        "return 1 / n",
        "ZeroDivisionError: division by zero",
    ]
    assert shown.count("return 1 / n") == 1
