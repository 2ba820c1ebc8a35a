from pathlib import Path

import pytest

from tests.agent.scripted_model import scripted_model
from tests.kernel.notebook import Notebook

AGENT = (Path(__file__).parent / "agent.py").read_text()
TOOLS = """
    import openai, pathlib
    together = threading.Barrier(2, timeout=60)

    @procnb.tool
    def weather(city):
        together.wait()  # so it returns only if two calls overlap
        return f"Sun in {city}"

    @procnb.tool
    def delete_file(path):
        pathlib.Path(path).unlink()
        return "Deleted."

    tools = {"weather": weather, "delete_file": delete_file}
    schemas = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    model = openai.AsyncOpenAI(
        base_url=URL, api_key="none", max_retries=0, http_client=openai.DefaultAsyncHttpxClient(trust_env=False)
    )
    resources = {"model": model, "tools": tools, "schemas": schemas}
"""
START = """
    run = agent.start("Go", resources=resources, timeline=Timeline("agent.duckdb"), thread={!r}, restore=True)
    tokens = []
    run.subscribe(lambda note: note.kind == "stream" and tokens.append(note.data))
    run = (await run).raise_for_status()
"""
WEATHER = [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]
DELETE = ("delete_file", {"path": "old.txt"})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    with scripted_model() as model, Notebook(folder) as nb:
        define(nb, model)
        yield nb, model, folder / "old.txt"


def define(nb, model):
    for cell in (f"URL = {model.url!r}", TOOLS, AGENT):
        nb.run(cell)


def tool_replies(messages):
    return [(message["tool_call_id"], message["content"]) for message in messages if message["role"] == "tool"]


def test_it_is_short():
    assert len(AGENT.splitlines()) < 60


def test_it_survives_a_restart_at_the_approval_and_repeats_nothing(world):
    nb, model, file = world
    file.touch()
    model.script, model.requests = (
        [(["One ", "moment."], [WEATHER[0], DELETE, WEATHER[1]]), (["All ", "done."], [])],
        [],
    )
    nb.run(START.format("restart"))
    nb.run("assert (run.pause_reason, tokens) == ('Allow delete_file?', ['One ', 'moment.']), tokens")
    assert file.exists()

    nb.restart()
    define(nb, model)
    nb.run(START.format("restart"))
    assert len(model.requests) == 1
    nb.run("""
        run.resume(True)
        assert ((await run).result, tokens) == ("All done.", ["All ", "done."])
        calls = run.thread.timeline.sql("select tool, result from tool_calls where thread = 'restart' order by all")
        assert calls.values.tolist() == [
            ["delete_file", '"Deleted."'], ["weather", '"Sun in Lima"'], ["weather", '"Sun in Oslo"']
        ], calls
    """)
    assert not file.exists()
    _, second = model.requests
    assert [message["role"] for message in second] == ["user", "assistant", "tool", "tool", "tool"]
    assert tool_replies(second) == [("call-0-0", "Sun in Oslo"), ("call-0-1", "Deleted."), ("call-0-2", "Sun in Lima")]


def test_a_refusal_and_a_tools_error_go_back_to_the_model(world):
    nb, model, file = world
    file.touch()
    model.script, model.requests = [([], [DELETE, ("guess", {})]), (["Sorry."], [])], []
    nb.run(START.format("refusal"))
    nb.run("run.resume(False); assert (await run).result == 'Sorry.'")
    assert file.exists()
    assert tool_replies(model.requests[1]) == [("call-0-0", "Refused."), ("call-0-1", "Error: KeyError('guess')")]


def test_the_budget_ends_the_loop(world):
    nb, model, _ = world
    model.script, model.requests = [([], WEATHER)] * 9, []
    nb.run(START.format("budget"))
    nb.run("assert run.result == 'Out of budget.' and run.step_states['act'].activation_count == 6")
    assert [len(messages) for messages in model.requests] == [1, 4, 7]
