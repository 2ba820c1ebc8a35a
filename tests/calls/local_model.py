"""A real model on this machine, behind the openai client. `make test-model` runs this, and `make test` does not."""

import pytest
from transformers import pipeline, set_seed

from procnb import Process, Timeline
from tests.calls.conftest import asker, said


@pytest.mark.timeout(1800)
def test_a_rerun_and_a_new_run_reuse_what_a_real_model_sampled(server, tmp_path):
    generate = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct")
    settings = {"max_new_tokens": 24, "do_sample": True, "temperature": 1.5, "return_full_text": False}
    server.say = lambda request, _: [generate(request["messages"], **settings)[0]["generated_text"]]
    request, flow, seen = asker(server.url), Process("names"), []

    def define(last):
        @flow.step(on="start")
        def suggest(thing):
            seen.append([said(request(f"Suggest a name for a {thing}.")) for _ in range(3)])
            return last(seen[-1])

    define(lambda names: names[3])
    options = {"timeline": Timeline(tmp_path / "t.duckdb"), "thread": "t"}
    failed = flow.run("teapot", **options)
    define(list)
    mended, cheap = failed.rerun().wait(), flow.run("teapot", reuse=True, **options)
    assert (failed.status, len(set(seen[0])), server.count) == ("failed", 3, 3)
    assert mended.result == cheap.result == seen[0]
    assert flow.run("teapot", **options).result != seen[0]


@pytest.mark.timeout(1800)
def test_blame_finds_the_call_where_a_real_model_went_wrong(server):
    """The model picks a colour. Whatever it says before and after, a run that did not pick blue has failed."""
    generate = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct")
    settings = {"max_new_tokens": 12, "do_sample": True, "temperature": 1.0, "return_full_text": False}
    server.say = lambda request, _: [generate(request["messages"], **settings)[0]["generated_text"]]
    request, flow = asker(server.url), Process("painter")
    set_seed(0)

    @flow.step(on="start")
    def paint():
        said(request("Greet a customer in a few words."))
        colour = said(request("What colour is the sky? Answer in one word."))
        return {"colour": colour, "note": said(request(f"Thank the customer who said: {colour}"))}

    def is_blue(result):
        return "blue" in result["colour"].lower()

    run = next(run for run in (flow.run() for _ in range(40)) if not is_blue(run.result))
    paid = server.count
    verdict = run.blame(is_blue, max_concurrency=1).wait()
    print(run.result, verdict, verdict.table, sep="\n")
    assert verdict.call == run.calls[1]
    assert is_blue(verdict.good.result) and verdict.good.calls[0].reply == run.calls[0].reply
    assert verdict.usage.calls == server.count - paid
