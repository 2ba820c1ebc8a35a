"""Real libraries' messages, pictures and differences, as the views show them."""

import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from anthropic.types import TextBlock, ToolUseBlock
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall
from pydantic_ai import messages as ai

from procnb import InvalidState, Process, Timeline, views
from procnb.views import page
from tests.views.shown import html, words

ASKED, CALL = {"role": "user", "content": "**rain?**"}, {"name": "look", "arguments": '{"town": "Leeds"}'}
CHATS = {
    "chat": [
        ASKED,
        ChatCompletionMessage(role="assistant", tool_calls=[{"id": "1", "type": "function", "function": CALL}]),
        {"role": "tool", "tool_call_id": "1", "content": "wet"},
    ],
    "responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "**rain?**"}]},
        ResponseFunctionToolCall(type="function_call", call_id="1", **CALL),
        {"type": "function_call_output", "call_id": "1", "output": "wet"},
    ],
    "anthropic": [
        {"role": "user", "content": [TextBlock(type="text", text="**rain?**")]},
        {"role": "assistant", "content": [ToolUseBlock(type="tool_use", id="1", name="look", input={"town": "Leeds"})]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "wet"}]}],
        },
    ],
    "langchain": [
        HumanMessage("**rain?**"),
        AIMessage("", tool_calls=[{"id": "1", "name": "look", "args": {"town": "Leeds"}}]),
        ToolMessage("wet", tool_call_id="1"),
    ],
    "pydantic-ai": [
        ai.ModelRequest([ai.UserPromptPart("**rain?**")]),
        ai.ModelResponse([ai.ToolCallPart("look", {"town": "Leeds"}, "1")]),
        ai.ModelRequest([ai.ToolReturnPart("look", "wet", "1")]),
    ],
}


def keeping(**values):
    return Process("f").add_step("keep", lambda ctx: ctx.update(values)).on_event("start", "keep")


@pytest.mark.parametrize("view", [views.Controls, views.Inspector])
@pytest.mark.parametrize("library", CHATS)
def test_a_tool_call_stands_with_its_result(library, view):
    shown = html(view(keeping(chat=CHATS[library]).run()))
    assert "<strong>" not in shown
    assert re.search(r"user \*\*rain\?\*\* assistant ⚙ look town Leeds → wet", words(shown))


def test_a_reply_that_is_streamed_kept_and_returned_shows_once_each_turn():
    flow = Process("chat")

    @flow.step(external="say")
    def reply(text, ctx):
        ctx.stream("pong")
        ctx.append("chat", {"role": "user", "content": text})
        ctx.append("chat", {"role": "assistant", "content": "pong"})
        return "pong"

    run = flow.run()
    for _ in range(2):
        run.send("say", "ping")
        run.wait()
    assert re.findall("p[io]ng", words(html(views.Controls(run)))) == ["ping", "pong"] * 2


def test_pictures_show_from_a_file_and_pyplot_gains_no_figure(tmp_path):
    picture, files = PIL.Image.new("RGB", (4, 4), "red"), {kind: io.BytesIO() for kind in ("png", "jpeg")}
    for kind, file in files.items():
        picture.save(file, kind)
    figure, axes = plt.subplots()
    flow = keeping(pil=picture, figure=figure, axes=axes, **{kind: file.getvalue() for kind, file in files.items()})
    timeline = Timeline(tmp_path / "t.duckdb")
    flow.run(timeline=timeline, thread="t")
    assert html(views.Inspector(timeline.thread("t"))).count('src="data:image/') == 5
    assert plt.get_fignums() == [figure.number]
    plt.close(figure)


LONG = " ".join(f"Sentence {i} is here." for i in range(9000))
TABLE = pd.DataFrame({"a": [1.0, np.nan, 3.0], "b": list("xyz")})


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (LONG, LONG.replace("e 70 is", "e 70 was").replace("8500 is", "8500 was"), "is was is was"),
        (TABLE, TABLE.assign(b=list("xyw")), "context. v['b']. loc[2] z w"),
        (np.eye(3), np.diag([1, 1, 7.0]), "context. v[2, 2] 1.0 7.0"),
        (list(range(50)), [*range(5), "new", *range(5, 50)], "context. v[5] absent new"),
    ],
    ids=["text", "table", "array", "list"],
)
def test_compare_finds_just_the_change(old, new, found):
    run, other = keeping(v=old).run(), keeping(v=new).run()  # of two threads
    shown = views.Inspector(run).compare(run, other)._p_compare
    [row] = shown.split('<div class="pn-pair">')[1:]
    marked = zip(re.findall("<del>(.*?)</del>", row), re.findall("<ins>(.*?)</ins>", row), strict=True)
    assert (" ".join(map(" ".join, marked)) if old is LONG else words(row)) == found


def test_changed_keys_come_first():
    run = keeping(last=1).run(context={f"k{i}": i for i in range(40)})
    shown = words(html(views.Inspector(run).select(run.thread.entries()[1])))
    assert "Context last 1 added k0" in shown


def test_a_page_masks_secrets_and_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", secret := "p4ss<w0rd>_of_mine")
    run = keeping(note="x" * 395 + secret).run()
    text = run.thread.export_html(tmp_path / "t.html").read_text()
    assert "masked MY_TOKEN" in text
    assert "p4ss" not in text
    monkeypatch.setattr(page, "MAX_ENTRIES", 2)
    with pytest.raises(InvalidState, match="export_jsonl"):
        run.thread.export_html(tmp_path / "t.html")
