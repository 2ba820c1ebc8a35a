"""Edit and continue, and Try again, from the links and forms that the conversation shows."""

import datetime as dt
import itertools
import json
import random
import re
import sys
from html import unescape

import openai
import pytest

from procnb import Process, ask, tool, views
from procnb.inspect.call_tree import flat
from procnb.inspect.conversation import woven
from procnb.values import thaw
from procnb.values.validating import Misfit
from procnb.views import call_actions, live_panels
from procnb.views.frames import LiveFrame, StoredFrame
from tests.calls.conftest import asker, said
from tests.views.shown import html, untouched, words
from tests.views.test_script import in_turn, pasted


class Clicker:
    def __init__(self, run):
        self.session = views.Controls(run)._session
        self.focus = self.session.focus

    def panel(self):
        self.session.catch_up(frame := StoredFrame(self.focus))
        frame.read_conversation()
        return live_panels.conversation(LiveFrame(self.focus))

    def click(self, label, nth=0):
        pattern = rf'data-action="(\w+)" data-arg="([^"]*)"[^>]*>{label}<'
        action, argument = re.findall(pattern, self.panel())[nth]
        call_actions.ACTIONS[action](self.focus, json.loads(unescape(argument)), None)
        return self.focus.run.wait()

    def submit(self, typed):
        """`typed` is by the label of a control."""
        form = re.search("<form.*</form>", self.panel(), re.DOTALL)[0]
        names = {label: name for name, label in re.findall(r'name="([^"#]*)" aria-label="([^"]*)"', form)}
        filled = untouched(form) | {names.get(label, label): text for label, text in typed.items()}
        call_actions.fork_at_call(self.focus, json.loads(unescape(re.search('data-arg="([^"]*)"', form)[1])), filled)
        return self.focus.run.wait()

    def edit(self, nth, typed, way=None):
        self.click("Edit and continue", nth)
        if way:
            self.click(way)
        return self.submit(typed)


@pytest.fixture
def shop(server):
    """It looks an order up, and tells what it found."""
    client, flow = openai.OpenAI(base_url=server.url, api_key="none"), Process("shop")
    offered = [{"type": "function", "function": {"name": name}} for name in ("find", "cancel")]

    def say(request, _):
        last = request["messages"][-1]
        return (["Looking."], [("find", {"order": "A1"})]) if last["role"] == "user" else [f"Found {last['content']}"]

    server.say, server.found = say, []

    @tool
    def find(order):
        server.found.append(order)
        if order == "?":
            raise LookupError("No such order")
        return {"order": order, "due": dt.date(2030, 1, 2)}

    @flow.step(on="start")
    def help():
        chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Where is A1?"}]
        while True:
            whole = client.chat.completions.create(model="gpt-4o-mini", messages=chat, tools=offered, temperature=1)
            if not (reply := whole.choices[0].message).tool_calls:
                return reply.content
            chat.append(reply)
            for call in reply.tool_calls:
                found = find(**json.loads(call.function.arguments))
                text = found if type(found) is str else f"{found['order']}, {found['due']:%d %B}"
                chat.append({"role": "tool", "tool_call_id": call.id, "content": text})

    return flow


def test_a_result_keeps_its_type_and_only_what_follows_is_paid_for(shop, server):
    user = Clicker(shop.run())
    fork = user.edit(1, {"due": "2030-03-04"})
    assert (fork.result, len(server.requests), server.found) == ("Found A1, 04 March", 3, ["A1"])
    shown = words(user.panel())
    assert (shown.count("⚙ find result edited"), shown.count("edited"), shown.count("January")) == (1, 1, 0)
    assert "<form" not in user.panel()


def test_an_edit_stays_marked_in_a_further_fork_and_in_the_saved_output(shop, server):
    user = Clicker(shop.run())
    user.edit(1, {"order": "B2"})
    again = user.click("Try again", 2)
    assert (again.result, len(server.requests), server.found) == ("Found B2, 02 January", 4, ["A1"])
    assert re.findall("result edited|tried again", user.panel()) == ["result edited", "tried again"]
    saved = html(views.Controls(again))
    assert "result edited" in saved
    assert "Try again" not in saved


def test_a_reply_is_edited_as_text_and_as_tool_calls(shop, server):
    user = Clicker(shop.run())
    assert user.edit(2, {"text": "It is *lost*."}).result == "It is *lost*."
    assert len(server.requests) == 2
    assert user.edit(0, {"order": "C3"}).result == "Found C3, 02 January"
    assert re.search("reply edited .* Looking. ⚙ find .* order C3", words(user.panel()))
    assert user.focus.script.text().endswith("reply=['Looking.', ('find', {'order': 'C3'})])")


def test_a_request_sends_only_what_was_changed(shop, server):
    user = Clicker(shop.run())
    user.edit(0, {"model": "gpt-4o", "temperature": "", "other settings": '{"seed": 7}'}, "Request")
    assert user.focus.script.text().endswith("request={'model': 'gpt-4o', 'temperature': None, 'seed': 7})")
    assert [(one["model"], one.get("temperature")) for one in server.requests[2:]] == [("gpt-4o", None)] * 2
    assert words(user.panel()).count("request edited") == words(user.panel()).count("gpt-4o ·") == 2
    user.edit(2, {"system": "Be brief."}, "Request")
    assert (server.requests[-1]["model"], server.requests[-1]["messages"][0]["content"]) == ("gpt-4o", "Be brief.")


@pytest.mark.parametrize(
    ("way", "typed", "place"),
    [
        ("Request", {}, ()),
        ("Request", {"model": " "}, ("model",)),
        ("Request", {"temperature": "warm"}, ("temperature",)),
        ("Request", {"other settings": "[1]"}, ("other settings",)),
        ("Request", {"temperature": "0", "other settings": '{"temperature": 2}'}, ("other settings",)),
        ("Reply", {"text": ""}, ("text",)),
    ],
)
def test_a_fault_is_named_by_its_field_and_makes_no_branch(shop, way, typed, place):
    user = Clicker(run := shop.run())
    with pytest.raises(Misfit) as raised:
        user.edit(2, typed, way)
    assert (list(raised.value.places), len(run.thread.branches())) == ([place], 1)
    assert "<form" in user.panel()


def test_a_tool_that_failed_is_given_a_result(shop, server):
    say = server.say
    server.say = lambda request, number: ([], [("find", {"order": "?"})]) if number == 1 else say(request, number)
    user = Clicker(run := shop.run())
    assert run.status == "failed"
    assert user.edit(1, {"New value": "nothing"}).result == "Found nothing"
    assert "No such order" not in user.panel()


def test_the_same_in_python_does_the_same_to_a_new_run(shop, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "run", run := shop.run(), raising=False)
    user = Clicker(run)
    user.edit(1, {"order": "B2"})
    user.click("Try again", 2)
    assert user.focus.script.text().splitlines()[-2:] == [
        "edited = await run.fork('edited', at=run.calls[1], result={'order': 'B2', 'due': datetime.date(2030, 1, 2)})",
        "again = await edited.fork('again', at=edited.calls[2])",
    ]
    assert pasted(user.focus.script.text(), "again", run=shop.run()).result == "Found B2, 02 January"


def test_a_tool_that_is_folded_shut_says_that_it_holds_an_edit(server):
    flow, request = Process("f"), asker(server.url)
    consult = tool(lambda: said(request("Well?")))
    flow.step(on="start", name="agent")(lambda: consult())
    user = Clicker(flow.run())
    assert user.edit(1, {"text": "No."}).result == "No."
    user.focus.levels["turn", user.focus.run.calls[0].id, "inside"] = 0
    assert "1 call inside 1 edited → No." in words(user.panel())


def plan_of(rng, depth=0):
    """Model calls, questions, and tools with more of them inside. Many are alike."""
    kinds = ["model", "stream", "ask", "tool", "tool"][: 5 if depth < 2 else 3]
    drawn = rng.choices(kinds, k=rng.randint(2 * (depth == 0), 3))
    return [(kind, rng.choice("ab"), plan_of(rng, depth + 1) if kind == "tool" else []) for kind in drawn]


def outline(turns):
    return [
        ("tool", thaw(turn.call.result), outline(turn.inside))
        if turn.kind == "tool"
        else (turn.kind, turn.messages[0].parts[0].text, [])
        for turn in turns
        if turn.kind != "asked"
    ]


@pytest.mark.parametrize("seed", range(16))
def test_a_fork_at_any_call_of_a_random_agent_reads_as_what_its_step_saw(seed, server):
    rng, request, flow, numbers, saw = random.Random(seed), asker(server.url), Process("f"), itertools.count(), []
    plan = [*plan_of(rng), ("model", "a", [])]

    def do(kind, word, inside):
        if kind == "tool":
            result = nest(inside)
            return "tool", *(result if type(result) is tuple else (result, []))
        if kind == "ask":
            return "answered", ask(word).wait(), []
        if kind == "stream":
            return "model", "".join(one.choices[0].delta.content or "" for one in request(word, stream=True)), []
        return "model", said(request(word)), []

    @tool
    def nest(inside):
        return "done", [do(*one) for one in inside]

    @flow.step(on="start")
    def agent():
        saw[:] = [do(*one) for one in plan]

    def finished(run):
        while run.wait().status == "paused":
            run.resume(f"answer {next(numbers)}")
        assert run.status == "completed"

    def expected(seen):
        return [(kind, (text, inside) if text == "done" else text, expected(inside)) for kind, text, inside in seen]

    server.say = lambda _, number: ["reply ", str(number)]
    user = Clicker(run := flow.run())
    finished(run)
    for _ in range(3):
        user.panel()
        assert outline(woven(user.focus.turns)) == expected(saw)
        calls = [turn for turn in flat(woven(user.focus.turns)) if turn.call]
        at = rng.randrange(len(calls))
        if rng.random() < 0.4:
            finished(user.click("Try again", at))
        elif calls[at].kind == "model":
            finished(user.edit(at, {"text": "mine"}))
        else:
            [call] = [one for one in user.focus.run.calls if one.id == calls[at].call.id]
            finished(fork := user.focus.run.fork(at=call, result="mine"))
            user = Clicker(fork)
    user.panel()
    assert outline(woven(user.focus.turns)) == expected(saw)
    assert len(re.findall("(?:result|reply) edited", user.panel())) == sum(
        bool(call.edited) for call in user.focus.run.calls
    )


def test_the_python_forks_at_the_same_items_call_whichever_began_first(monkeypatch):
    run, other = in_turn(["ann", "bob"]), in_turn(["bob", "ann"])
    monkeypatch.setattr(sys.modules["__main__"], "run", run, raising=False)
    user = Clicker(run)
    user.edit(0, {"answer": "changed"})
    fork = pasted(user.focus.script.text(), "edited", run=other)
    assert [call.arguments for call in fork.calls if call.edited] == [{"name": "ann"}]
