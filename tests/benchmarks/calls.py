"""What recording model calls costs, and what an experiment adds to its rows."""

import asyncio
import json

import openai

from procnb import Process, Timeline, any_of
from tests.benchmarks import flows
from tests.benchmarks.measuring import duration, header, interleaved, once, row, verdict
from tests.calls.conftest import asker, said
from tests.calls.server import counting_server

CALLS, TURNS, ROWS, AT_ONCE, NAP = 100, 200, 1000, 50, 0.05


def calling(url, record):
    def prepare(folder):
        request, prompts = asker(url), [" ".join(flows.message()["content"] for _ in range(100)) for _ in range(CALLS)]
        flow = Process("calls").add_step("s", lambda: [said(request(text)) for text in prompts]).on_event("start", "s")
        return lambda: flow.run(record_calls=record).raise_for_status()

    return prepare


def chatting(server, turns, sizes):
    client, flow = openai.OpenAI(base_url=server.url, api_key="none"), Process("chat")
    server.say = lambda *_: [flows.message()["content"] for _ in range(5)]

    @flow.step(on=any_of("start", "again"))
    def turn(ctx):
        chat = ctx.setdefault("chat", [])
        chat.append({"role": "user", "content": " ".join(flows.message()["content"] for _ in range(5))})
        chat.append({"role": "assistant", "content": said(client.chat.completions.create(model="m", messages=chat))})
        if len(chat) < 2 * turns:
            ctx.emit("again")

    def prepare(folder):
        def call():
            with Timeline(folder / "chat.duckdb") as timeline:
                sizes.append(len(json.dumps(flow.run(timeline=timeline).context["chat"])))
                timeline.compact()

        return call

    return prepare


async def nap(n):
    await asyncio.sleep(NAP)
    return n


def bare(folder):
    async def main():
        places = asyncio.Semaphore(AT_ONCE)

        async def one(n):
            async with places:
                return await nap(await nap(await nap(n)))

        assert await asyncio.gather(*map(one, range(ROWS))) == list(range(ROWS))

    return lambda: asyncio.run(main())


def experiment(rows):
    async def main(folder):
        options = {"timeline": Timeline(folder / "trials.duckdb"), "max_concurrency": AT_ONCE, "progress": False}
        trial = await flows.add_chain(Process("naps"), 3, nap).experiment(range(rows), **options)
        assert f"{rows:,} completed" in repr(trial)

    return lambda folder: lambda: asyncio.run(main(folder))


def main():
    header("Workload", "Cost", "Compared with", "Ratio", "Target")
    with counting_server() as server:
        off, on = interleaved(calling(server.url, False), calling(server.url, True), rounds=9)
        times = (duration(cost.seconds / CALLS) for cost in (on, off))
        row("A recorded loopback call with a 20 kB request, beside one that is not", *times, *verdict(on.ratio, 1.25))
        sizes = []
        grown = once(chatting(server, TURNS, sizes)).bytes - once(chatting(server, 1, sizes)).bytes
        sizes_shown = f"{grown / 1e6:.2f} MB", f"{sizes[0] / 1e6:.2f} MB"
        row("200 turns of a chat on disk, beside the final chat", *sizes_shown, *verdict(grown / sizes[0], 3))
    plain, ours = interleaved(bare, experiment(ROWS), rounds=3)
    times = duration(ours.seconds), duration(plain.seconds)
    row("An experiment of 1,000 rows in a file, beside bare asyncio", *times, *verdict(ours.ratio, 1.5))
    large = once(experiment(10 * ROWS)).seconds / 10
    row("Each 1,000 of 10,000 rows, beside those 1,000", duration(large), times[0], *verdict(large / ours.seconds, 1.5))
