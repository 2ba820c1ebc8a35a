"""`async for note in run`, turns of a server, and spans."""

import asyncio

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import procnb
from procnb import InvalidState, Pause, Process, Timeline
from procnb.runtime.notes import note_log
from tests.calls.conftest import asker
from tests.calls.test_clients import chunk_text, only
from tests.runtime.steps import single
from tests.timeline.flows import counter
from tests.virtual_time import virtual


@virtual
async def test_each_loop_gives_the_notes_of_one_stretch():
    run = single(lambda: Pause("?")).start()
    await run  # it may begin late
    assert [note.kind async for note in run] == ["event", "started", "finished", "status"]
    assert [note async for note in run] == []
    run.resume(1)
    assert [note.data async for note in run if note.kind == "status"] == ["running", "completed"]


@virtual
async def test_a_slow_reader_loses_nothing_and_holds_the_run_back():
    run, seen, lead = counter(3000).start(checkpoint="off"), 0, 0
    async for note in run:
        seen += note.kind == "finished"
        lead = max(lead, run._driver.state.nodes["count"].count - seen)
        await asyncio.sleep(1)
    assert (seen, lead < note_log.UNREAD) == (3000, True)


@virtual
async def test_leaving_early_leaves_the_run_alive_and_a_late_reader_is_told():
    run = counter(3000).start(checkpoint="off")
    async for _ in run:
        break
    assert (await run).status == "completed"
    with pytest.raises(InvalidState, match="nobody read"):
        [note async for note in run]


@pytest.mark.parametrize("reads_first", [False, True])
@virtual
async def test_after_a_stretch_that_nobody_read_the_next_is_whole(reads_first):
    def work(n, ctx):
        for _ in range(2 * note_log.KEPT):
            ctx.stream("x")
        return Pause("?")

    run, heard = single(work).start(1), []
    run.subscribe(lambda note: heard.append(note.kind))
    if reads_first:
        notes = aiter(run)
        await anext(notes)
    await run
    if reads_first:
        await notes.aclose()
    await run
    assert heard.count("stream") == 2 * note_log.KEPT
    run.resume(1)
    assert [note.data async for note in run if note.kind == "status"] == ["running", "completed"]


@pytest.mark.parametrize("passes_on", [False, True])
def test_a_models_reply_shows_once_and_notes_name_their_attempt(server, passes_on):
    def helper(chunk, context):
        if passes_on:
            context.stream(chunk_text(chunk))

    async def work(item, ctx):
        async for chunk in await asker(server.url, openai.AsyncOpenAI)("hi", stream=True):
            helper(chunk, ctx)
        assert ctx.attempt == 2

    async def main():
        return [note async for note in only(work, map=True, retries=1, backoff=0).start(["x"])]

    notes = [note for note in asyncio.run(main()) if note.attempt == 2]
    assert [note.kind for note in notes[:3]] == ["started", "model_started", "stream"]
    assert "".join(note.data for note in notes if note.kind == "stream") == "answer 2"
    assert [note.data["status"] for note in notes if note.kind == "model_finished"] == ["done"]
    assert {(note.item, note.activation_id.partition(":")[2]) for note in notes} == {(0, "only.1[0]")}


@virtual
async def test_requests_on_a_busy_thread_take_turns_on_one_run():
    flow, timeline = Process("chat"), Timeline()

    @flow.step(external="say")
    async def reply(text, ctx):
        await asyncio.sleep(1)
        ctx.stream(text)

    async def request(text):
        async with flow.turn(timeline=timeline, thread="ada") as run:
            run.send("say", text)
            return [note.data async for note in run if note.kind == "stream"]

    assert await asyncio.gather(*map(request, "abc")) == [["a"], ["b"], ["c"]]
    assert ([branch.name for branch in timeline.thread("ada").branches()], len(procnb.runs())) == (["main"], 1)


@virtual
async def test_a_message_that_fails_does_not_block_the_next_turns():
    flow, timeline, statuses = Process("chat"), Timeline(), []
    flow.step(external="say", name="reply", inline=True)(lambda n, ctx: ctx.append("chat", 6 // n))
    for n in (1, 0, 0, 2):
        async with flow.turn(timeline=timeline, thread="ada", context={"chat": []}) as run:
            run.send("say", n)
            statuses.append((await run).status)
    assert (statuses, run.context["chat"]) == (["idle", "failed", "failed", "idle"], [6, 3])


@pytest.mark.parametrize("content", [False, True])
def test_spans(model, content):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    @procnb.tool
    def look(query):
        return model(query)

    def work():
        with provider.get_tracer("mine").start_as_current_span("mine"):
            return look("a private prompt")

    procnb.otel.instrument(provider, capture_content=content)
    try:
        only(work).run().raise_for_status()
    finally:
        procnb.otel.uninstrument()
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == [
        "chat gpt-4o-mini",
        "execute_tool look",
        "mine",
        "step only",
        "invoke_workflow p",
    ]
    assert [span.parent and span.parent.span_id for span in spans] == [
        *(span.context.span_id for span in spans[1:]),
        None,
    ]
    wanted = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": 1000}
    assert wanted.items() <= spans[0].attributes.items()
    assert ["a private prompt" in span.to_json() for span in spans[:2]] == [content] * 2


@pytest.mark.parametrize("reused", [False, True])
def test_a_step_that_rewrites_a_reply_as_it_streams_shows_only_its_own_text(server, reused):
    def work(ctx):
        for chunk in asker(server.url)("q", stream=True):
            ctx.stream(chunk_text(chunk).upper())

    run, shown = only(work).run(), []
    again = only(work).start(timeline=run.thread.timeline, reuse=reused, breakpoints="only").wait()
    again.subscribe(lambda note: note.kind == "stream" and shown.append(note.data))
    again.release()
    assert (again.wait().usage.reused, "".join(shown)) == (reused, f"ANSWER {2 - reused}")
