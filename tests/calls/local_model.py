"""A real model on this machine, behind the openai client. `make test-model` runs this, and `make test` does not."""

import pytest
from transformers import pipeline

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
