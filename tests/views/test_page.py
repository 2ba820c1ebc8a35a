"""The exported page's size, and the parts that it is made of."""

import json
import random
import re

import pytest

from procnb import Process
from procnb.render.parts import Parts
from tests.calls.conftest import asker, said


def joined(parts, at):
    return (
        parts[at] if isinstance(parts[at], str) else "".join(joined(parts, at + n if n < 0 else n) for n in parts[at])
    )


@pytest.mark.parametrize("seed", range(5))
def test_any_markup_comes_back_from_its_parts(seed):
    chance, parts = random.Random(seed), Parts()
    tokens = ["<div>", "</div>", '<a id="0123456789abcdef" x="1.5">', "</a>", "<br />", "<img>", "text", "潮 &lt;"]
    given = ["".join(chance.choices(tokens, k=chance.randrange(300))) for _ in range(20)]
    numbers = list(map(parts.of_markup, given))
    assert [joined(parts.all(), number) for number in numbers] == given


def test_a_chat_of_200_calls_exports_in_under_1500_kb(server, tmp_path):
    server.say = lambda request, number: ([f"Reply {number}. " + "Some more words. " * 25], [])
    request, flow = asker(server.url), Process("chat")

    @flow.step(external="say")
    def answer(text, ctx):
        ctx.append("chat", {"role": "user", "content": text})
        ctx.append("chat", {"role": "assistant", "content": said(request("", extra_body={"messages": ctx["chat"]}))})

    run = flow.run()
    for n in range(200):
        run.send("say", f"Question {n}: </script><!--")
        run.wait()
    run.stop()
    page = run.thread.export_html(tmp_path / "chat.html").read_text()
    assert len(page.encode()) < 1_500_000
    saved = json.loads(re.search('application/json">(.*?)</script>', page)[1])
    talk = joined(saved["parts"], saved["branches"][0][1]["panels"]["conversation"])
    assert all(f"Question {n}: &lt;/script" in talk and f"Reply {n + 1}." in talk for n in range(200))
