"""Running cells again, and restarting."""

NEW_FLOW = "flow = Process('essay')"
RESEARCH = """
    @flow.step(on="start")
    def research(topic):
        with open("calls.txt", "a") as calls:
            calls.write("x")
        return f"facts on {topic}"
"""
DRAFT = """
    @flow.step(on=research)
    def draft(facts):
        return {}
"""
CALLS = "len(open('calls.txt').read())"
NOTE = """
    from dataclasses import dataclass

    @dataclass
    class Note:
        text: str
        {}
"""
REVIEW = """
    flow = Process("review")

    @flow.step(on="start")
    def approve(text, ctx):
        ctx["note"] = Note(text)
        return Pause("Publish?", data=Note(text), expects=Note)

    @approve.on_resume
    def decide(answer, ctx):
        return [answer, ctx.pause.data, ctx["note"]]
"""


def test_rerun_takes_the_cell_as_it_is_now(nb):
    for cell in (NEW_FLOW, RESEARCH, DRAFT.format("1 / 0"), f"run = flow.run('tides'); before = {CALLS}"):
        nb.run(cell)
    nb.run(DRAFT.format("facts.upper()"))
    nb.run("assert (await run.rerun()).result == 'FACTS ON TIDES'")
    for cell in (NEW_FLOW, RESEARCH, DRAFT.format("facts.title()")):
        nb.run(cell)
    nb.run(f"assert (await run.rerun('draft')).result == 'Facts On Tides' and {CALLS} == before")


def test_rerun_after_a_restart_repeats_no_earlier_step(fresh):
    start = "run = await flow.start('tides', timeline=Timeline('t.duckdb'), thread='t', restore=True)"
    for cell in (NEW_FLOW, RESEARCH, DRAFT.format("facts"), start):
        fresh.run(cell)
    fresh.restart()
    added = "@flow.step(on=draft)\ndef sign(text):\n    return text + '!'"
    for cell in (NEW_FLOW, RESEARCH, DRAFT.format("facts.upper()"), added, start):
        fresh.run(cell)
    fresh.run("assert run.result == 'facts on tides'")
    fresh.run(f"assert (await run.rerun('draft')).result == 'FACTS ON TIDES!' and {CALLS} == 1")


def test_a_pause_survives_a_restart(fresh):
    start = "run = await flow.start('tides', timeline=Timeline('t.duckdb'), thread='t', restore=True)"
    for cell in (NOTE.format(""), REVIEW, start, "assert run.status == 'paused'"):
        fresh.run(cell)
    fresh.restart()
    for cell in (NOTE.format(""), REVIEW, start, start):
        fresh.run(cell)
    fresh.run("""
        assert procnb.runs() == [run]
        (pause,) = run.pauses
        assert (pause.reason, pause.data, pause.expects) == ("Publish?", Note("tides"), Note)
        run.resume({"text": "yes"})
        assert (await run).result == [Note("yes"), Note("tides"), Note("tides")]
    """)


def test_a_dataclass_is_taken_as_its_cell_now_defines_it(nb):
    for cell in (NOTE.format(""), REVIEW, "run = flow.run('tides')", NOTE.format("stars: int = 3")):
        nb.run(cell)
    nb.run("""
        run.resume(Note("yes", 5))
        assert (await run).result == [Note("yes", 5), Note("tides", 3), Note("tides", 3)]
    """)
