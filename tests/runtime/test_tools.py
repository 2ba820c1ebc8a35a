"""Tools, and the other things that a step does besides returning."""

import asyncio
import inspect
import io
import json
import sys
import threading

import pytest

import procnb
from procnb import Ctx, Process, Timeline, TimelineError
from procnb.timeline import importing
from tests.runtime.steps import single


def calls_of(run):
    return run.thread.timeline.sql("SELECT tool, status, result FROM tool_calls").fillna("").values.tolist()


def test_ctx_is_supplied_only_when_the_caller_gave_none():
    class Theirs: ...

    @procnb.tool
    def theirs(ctx: Theirs, n=1):
        return ctx.__class__.__name__, n

    @procnb.tool
    def ours(ctx: Ctx, n=1):
        return ctx.__class__.__name__, n

    @procnb.tool
    def either(ctx, n):
        return ctx.__class__.__name__, n

    run = single(lambda: [theirs(Theirs()), ours(2), either(Theirs(), n=3), either(4), either(n=5)]).run()
    assert run.result == [("Theirs", 1), ("Ctx", 2), ("Theirs", 3), ("Ctx", 4), ("Ctx", 5)]


def test_a_tool_is_done_only_when_its_work_is():
    @procnb.tool
    async def pieces():
        yield 1
        yield 2

    async def fails():
        raise ValueError("late")

    wrapper = procnb.tool(lambda: fails())

    async def work():
        with pytest.raises(ValueError, match="late"):
            await wrapper()
        return [piece async for piece in pieces()]

    assert inspect.isasyncgenfunction(pieces)
    assert calls_of(single(work).run()) == [["<lambda>", "failed", ""], ["pieces", "done", "[1,2]"]]


def test_on_refuses_a_plain_function():
    def helper(x): ...

    with pytest.raises(TypeError, match="helper is a plain function"):
        Process("p").step(on=helper)


def test_more_steps_than_threads_may_each_wait_for_an_inner_run():
    inner, outer, full = Process("inner"), Process("outer"), threading.Barrier(256, timeout=60)
    inner.step(on="start", name="double")(lambda n: n * 2)

    @outer.step(on="start", map=True)
    def each(n):
        if n < 256:
            full.wait()
        return inner.run(n, checkpoint="off").result

    assert outer.start(list(range(300))).wait(60).result == list(range(0, 600, 2))


def test_the_stream_wrapper_does_all_that_the_stream_does(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.StringIO("a\nb\n"))
    single(lambda: asyncio.sleep(0)).run()
    assert (sys.stdout is not stream, next(sys.stdout), list(sys.stdout)) == (True, "a\n", ["b\n"])
    with sys.stdout as same:
        assert same.write("c") == 1
    assert stream.closed


def test_secrets_are_masked_in_records_and_exports_but_not_in_data(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2hunter2")
    monkeypatch.setenv("SORT_KEY", "created_at")

    def leak(given, ctx):
        key = "sk-proj-A1b2C3d4E5f6G7h8I9j0"
        print(key, "Bearer abcDEF123456789", "sk-learn-is-a-well-known-library")
        raise ValueError(given)

    run = single(leak).run("hunter2hunter2")
    recorded = run.thread.timeline.sql("SELECT source, output, error FROM activations").to_json()
    assert not any(secret in recorded for secret in ("A1b2C3", "abcDEF", "hunter2"))
    assert ("sk-learn-is" in recorded, run.error.inputs) == (True, {"given": "hunter2hunter2"})
    text = run.thread.export_jsonl(tmp_path / "t.jsonl").read_text()
    count = json.loads(text.partition("\n")[0])["masked"]
    assert ("hunter2" in text, count > 0, f"Masked {count} " in caplog.text) == (False, True, True)
    assert Timeline().import_jsonl(tmp_path / "t.jsonl").latest().data.error.inputs["given"] == "[masked SHOP_PASSWORD]"


def test_an_import_refuses_past_its_limits(tmp_path, monkeypatch):
    thread, path = Timeline().thread("t"), tmp_path / "t.jsonl"
    thread.save("here")
    good = thread.export_jsonl(path).read_text()
    monkeypatch.setattr(importing, "MAX_LINE", 2**20)
    for text, words in [
        (good.replace('"here"', "[" * 600 + "]" * 600), "line 2: its JSON is nested over"),
        (good.replace("here", "x" * 2**20), "line 2: the line is over 1 MB"),
        ("x" * (importing.MAX_HEADER + 9), "line 1: its header is over 16 MB"),
    ]:
        path.write_text(text)
        with pytest.raises(TimelineError, match=words):
            Timeline().import_jsonl(path)
