"""An interrupt and a crash in the middle of a blame."""

import threading

from tests.calls.conftest import server
from tests.kernel.notebook import Notebook

__all__ = ["server"]

FLOW = """
import httpx, procnb
from procnb import Process, Timeline

flow = Process("talker")

@flow.step(on="start")
def talk():
    def ask(turn):
        body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": str(turn)}}]}}
        reply = httpx.post("{url}/v1/chat/completions", json=body, trust_env=False)
        return reply.json()["choices"][0]["message"]["content"]
    return [ask(turn) for turn in range(4)]

run = await flow.start(timeline=Timeline("runs.duckdb"), thread="t", restore=True)
"""
BLAME = 'verdict = await run.blame(lambda result: "bad" not in result, max_concurrency=1, progress=False)'


def test_it_goes_on_after_an_interrupt_and_a_crash_and_pays_for_nothing_twice(server, tmp_path):
    reached, go_on = threading.Semaphore(0), threading.Semaphore(0)

    def say(request, number):
        if number in (6, 12):
            reached.release()
            go_on.acquire(timeout=60)
        return ["bad" if number == 2 else "ok"]

    server.say = say
    with Notebook(tmp_path) as notebook:
        notebook.run(FLOW.format(url=server.url))
        cell = notebook.queue(BLAME)
        assert reached.acquire(timeout=60)
        notebook.interrupt()
        go_on.release()
        assert notebook.finish(cell).status != "ok"

        notebook.queue(BLAME)
        assert reached.acquire(timeout=60)
        notebook.restart()
        go_on.release()

        notebook.run(FLOW.format(url=server.url))
        notebook.run(BLAME)
        fresh = "sum((4 - row.place) * row.forks for row in verdict.table.itertuples())"
        found, needed = map(int, notebook.run(f"print(run.calls.index(verdict.call), {fresh})").split())
    assert (found, server.count) == (1, 4 + needed + 1)  # only the call that the crash cut off is made again
