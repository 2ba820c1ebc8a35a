"""The conversation holds each thing that happened once and in order, however alike those things are."""

import json
import random
import re

import openai
import pytest

from procnb import Pause, Process, any_of, ask, tool, views
from procnb.inspect.call_tree import flat
from procnb.inspect.conversation import woven
from procnb.inspect.turns import added_to
from procnb.values import thaw
from procnb.views import live_panels
from procnb.views.frames import LiveFrame, StoredFrame
from tests.calls.conftest import asker
from tests.views.shown import html, words


def focus_on(run):
    session = views.Controls(run)._session
    session.focus.levels["talk",] = 3
    session.catch_up(frame := StoredFrame(session.focus))
    frame.read_conversation()
    return session.focus


def spoken(run):
    """Each thing that is said, with who said it."""
    return [
        ("you" if message.role == "user" else "it", part.text or thaw(part.value))
        for turn in flat(woven(focus_on(run).turns))
        for message in turn.messages
        for part in message.parts
    ]


def talk(run):
    return words(live_panels.conversation(LiveFrame(focus_on(run))))


WORDS = ["yes", "no", "yes yes"]


def talker(rng, server, truth):
    """A flow that takes a random way after each send, and notes in `truth` all that is said."""
    flow, request = Process("talker"), asker(server.url)
    server.say = lambda request, number: [request["messages"][0]["content"]]

    def say():
        truth.append(("it", word := rng.choice(WORDS)))
        return word

    def keep(ctx, role, text):
        ctx["chat"] = [*ctx.get("chat", []), {"role": role, "content": text}]

    @flow.step(external="say", emits=["speak", "pause", "spread"])
    def listen(text, ctx):
        if rng.random() < 0.5:
            keep(ctx, "user", text)
        ctx.emit(rng.choice(["speak", "speak", "pause", "spread"]), [0, 1, 2])

    @flow.step(on="speak", retries=1, backoff=0)
    def speak(ctx):
        word = None
        for _ in range(rng.randrange(3)):
            reply = request(word := say(), stream=(streams := rng.random() < 0.5))
            list(reply) if streams else None
            if rng.random() < 0.3:
                ask(say()).wait()
        ways = rng.sample(["stream", "keep", "return"], rng.randint(word is None, 3))
        if word is None and (word := say()) and "stream" in ways:
            ctx.stream(word)
        if "keep" in ways:
            keep(ctx, "assistant", word)
        return word if "return" in ways else None

    flow.step(on="pause", name="wait")(lambda: Pause(say()))
    flow.step(on="spread", name="each", map=True, max_concurrency=1)(lambda item: say())
    return flow


@pytest.mark.parametrize("seed", range(12))
def test_every_send_answer_and_reply_of_a_random_run_shows_once_in_order(seed, server):
    rng, truth = random.Random(seed), []
    run = talker(rng, server, truth).run(checkpoint="quiescent" if seed % 4 == 3 else "step")
    for _ in range(8):
        truth.append(("you", word := rng.choice(WORDS)))
        run.send("say", word)
        while run.wait().status == "paused":
            truth.append(("you", word := rng.choice(WORDS)))
            run.resume(word)
    assert run.status == "idle"
    assert spoken(run) == truth


def test_a_quiz_shows_each_verdict_and_a_map_each_result():
    quiz = Process("quiz")
    question = quiz.step(on=any_of("start", "judge.done"), name="question")(lambda: Pause("Even?"))
    quiz.step(on=question, name="judge")(lambda answer: "Right" if answer else "Wrong")
    run = quiz.run()
    for answer in (True, True, False, False):
        run.resume(answer)
        run.wait()
    assert re.findall("Right|Wrong", talk(run)) == ["Right", "Right", "Wrong", "Wrong"]
    flow = Process("map")
    flow.step(on="start", name="sign", map=True)(lambda n: "odd" if n % 2 else "even")
    assert len(re.findall(r"returned (?:odd|even)", talk(flow.run(list(range(24)))))) == 24


def test_a_reply_that_a_later_step_keeps_shows_once():
    flow = Process("f")
    flow.step(external="say", name="reply")(lambda text: text)

    @flow.step(on="reply.done")
    def keep(text, ctx):
        ctx["chat"] = [*ctx.get("chat", []), *({"role": role, "content": text} for role in ("user", "assistant"))][-3:]

    run = flow.run()
    for text in "aaba":
        run.send("say", text)
        run.wait()
    assert spoken(run) == [(who, text) for text in "aaba" for who in ("you", "it")]


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [("ab", "abab", "ab"), ("abac", "acab", "ab"), ("sabc", "sbca", "a"), ("sab", "tabb", "tb"), ("ab", "cd", "cd")],
)
def test_what_is_new_in_a_chat_that_was_trimmed(old, new, added):
    assert added_to(list(old), list(new)) == list(added)


def test_what_was_typed_stays_as_typed_and_a_reply_is_markdown():
    flow, typed = Process("f"), "2*3*4 in __init__.py"
    question = flow.step(on="start", name="question")(lambda text: Pause("Run *this*?", data=text))
    flow.step(on=question, name="end")(lambda: "**Done**")
    run = flow.run(typed)
    run.resume(typed)
    assert talk(run.wait()).count(typed) == 3
    assert "Run *this*?" in talk(run)
    assert "<strong>Done</strong>" in html(views.Controls(run))


def agent(server, roll):
    """The model asks for two equal calls at once, and then for a third with the id of the first."""
    rounds = [([], [("roll", {"sides": 6})] * 2), ([], [("roll", {"sides": 6})]), ["Rolled."]]
    server.say = lambda request, _: rounds[sum(one["role"] == "assistant" for one in request["messages"])]
    client, flow = openai.AsyncOpenAI(base_url=server.url, api_key="none"), Process("dice")

    @flow.step(on="start")
    async def play():
        chat = [{"role": "user", "content": "Roll."}]
        while (reply := (await client.chat.completions.create(model="m", messages=chat)).choices[0].message).tool_calls:
            chat.append(reply)
            for call in reply.tool_calls:
                rolled = await roll(**json.loads(call.function.arguments))
                chat.append({"role": "tool", "tool_call_id": call.id, "content": rolled})
        return reply.content

    return flow


@pytest.mark.parametrize("decorate", [tool, lambda function: function], ids=["recorded", "plain"])
def test_equal_tool_calls_each_show_their_own_result(server, decorate):
    rolls = iter(["one", "two", "three"]).__next__

    @decorate
    async def roll(sides):
        return rolls()

    shown = talk(agent(server, roll).run())
    assert re.findall(r"⚙ roll.*?→ (\w+)", shown) == ["one", "two", "three"]
    assert (shown.count("⚙"), shown.count("Rolled.")) == (3, 1)


def test_a_fork_at_a_question_shows_each_call_once_and_nothing_of_its_parents_future(server):
    @tool
    async def roll(sides):
        return await ask("What came up?")

    run = agent(server, roll).run()
    run.resume("one")
    fork = run.wait().fork()
    for one, answers in ((fork, ["two", "three"]), (run, ["other", "other"])):
        for answer in answers:
            one.wait().resume(answer)
    run.wait()
    shown = talk(fork.wait())
    assert re.findall(r"⚙ roll.*?you answered (\w+) → (\w+)", shown) == [(one, one) for one in ("one", "two", "three")]
    assert (shown.count("Prompt"), shown.count("ran once, then skipped")) == (3, 1)
    assert "other" not in shown
