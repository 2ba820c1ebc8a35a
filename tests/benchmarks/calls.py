"""What a recorded chat takes on disk, and how an experiment grows."""

import asyncio
import json

import openai

from procnb import Process, Timeline, any_of
from tests.benchmarks import flows
from tests.benchmarks.measuring import duration, header, interleaved, once, row, verdict
from tests.calls.conftest import said
from tests.calls.server import counting_server

TURNS, ROWS, AT_ONCE, NAP = 200, 1000, 50, 0.05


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


def unchanged(rows):
    """The same experiment again, in the file that its first run left."""

    def prepare(folder):
        experiment(rows)(folder)()
        return experiment(rows)(folder)

    return prepare


def main():
    header("Workload", "Cost", "Compared with", "Ratio", "Target")
    with counting_server() as server:
        sizes = []
        grown = once(chatting(server, TURNS, sizes)).bytes - once(chatting(server, 1, sizes)).bytes
        sizes_shown = f"{grown / 1e6:.2f} MB", f"{sizes[0] / 1e6:.2f} MB"
        row("200 turns of a chat on disk, beside the final chat", *sizes_shown, *verdict(grown / sizes[0], 3))
    small, large = interleaved(experiment(ROWS), experiment(10 * ROWS), rounds=1)
    times = duration(large.seconds / 10), duration(small.seconds)
    row("Each 1,000 of an experiment's 10,000 rows, beside 1,000 alone", *times, *verdict(large.ratio / 10, 1.5))
