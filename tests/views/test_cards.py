"""Pause cards: a map's items, equal questions, and a card that no longer fits what is asked."""

import dataclasses
import sys

import pytest

from procnb import InvalidState, Pause, Process, ask, tool, views
from procnb.views import actions, live_panels
from procnb.views.focus import key_of
from procnb.views.frames import LiveFrame
from tests.views.shown import html, untouched, words


def cards(run):
    return live_panels.pauses(LiveFrame(views.Controls(run)._session.focus)).split("<form")[1:]


def submit(run, filled, pause=None):
    actions.resume(views.Controls(run)._session.focus, (key_of(run), pause or run.pauses[0].id), filled)


def mapped(step, items, **options):
    flow = Process("each")
    flow.step(on="start", map=True, name="each", **options)(step)
    return flow.run(items)


def test_a_card_shows_the_item_of_each_map_that_it_is_in():
    inner, flow = Process("inner"), Process("outer")
    inner.step(on="start", map=True, name="check")(lambda word: Pause("Fine?", expects=bool))
    flow.add_process("each", inner, on="start", output="check.done", map=True)
    run = flow.run([["ant"], ("bee", "cat")])
    shown = sorted(words(card.partition(">")[2].partition("<details")[0]) for card in cards(run))
    assert shown[0].endswith("each[0]/check[0] Fine? Item 0 ant ant")
    assert "each[1]/check[1] Fine? Item 0 bee 1 cat cat" in shown[2]


def test_only_equal_questions_are_offered_and_only_ticked_ones_answered():
    async def each(n):
        return await ask("Odd?" if n % 2 else "Even?", data=n, expects=int)

    run = mapped(each, [0, 1, 2, 4])
    ids = {pause.data: pause.id for pause in run.pauses}
    assert [n for n in sorted(ids) if f"also:{ids[n]}" in cards(run)[0]] == [2, 4]
    submit(run, {"answer": "7", f"also:{ids[4]}": "on"}, ids[0])
    with pytest.raises(InvalidState, match="ticked questions is no longer open"):
        submit(run, {"answer": "8", f"also:{ids[4]}": "on"}, ids[2])
    submit(run, {"answer": "9"}, ids[2])
    submit(run, {"answer": "1"}, ids[1])
    assert run.wait().result == [7, 1, 9, 7]


def test_a_new_question_does_not_push_a_card_out_of_view():
    flow = Process("each")
    step = flow.step(on="start", map=True, name="each")(lambda n: Pause(f"Question {n}", blocking=False))
    step.on_resume(lambda answer: Pause("Sure?", blocking=False))
    run = flow.run([0, 1, 2, 3, 4])
    run.resume(pause=run.pauses[0].id)
    assert run.wait().pauses[0].reason == "Sure?"
    before = cards(run)
    run.resume(pause=run.pauses[-1].id)
    run.resume(pause=run.pauses[0].id)
    assert run.wait().pauses[0].reason == "Sure?"
    assert cards(run)[0] == before[1]


def test_a_text_to_approve_is_whole():
    text = "word " * 3000 + "end"
    run = mapped(lambda n: Pause(text, data={"body": text}, expects=bool), [1])
    assert cards(run)[0].count(text) == 2


def test_edited_arguments_go_to_one_call_and_the_rest_stay_as_they_were():
    @tool
    async def write(path, blob, mode=1):
        return path, blob, mode

    async def each(path):
        return await write(path, b"\0")

    run = mapped(each, ["a", "b"], approve=["write"])
    first, second = (pause.id for pause in run.pauses)
    assert r"b'\x00'" in words(cards(run)[0].partition("<details")[0])
    filled = untouched(cards(run)[0]) | {"verdict": "run", "answer.2": "2"}
    with pytest.raises(ValueError, match="this call alone"):
        submit(run, filled | {f"also:{second}": "on"}, first)
    submit(run, filled, first)
    submit(run, untouched(cards(run)[0]) | {"verdict": "run"}, second)
    assert run.wait().result == [("a", b"\0", 2), ("b", b"\0", 1)]


def test_what_was_entered_is_not_read_by_the_fields_of_a_changed_class(monkeypatch):
    def define(*names):
        cls = dataclasses.make_dataclass("Move", [(name, str) for name in names])
        cls.__module__ = "__main__"
        monkeypatch.setattr(sys.modules["__main__"], "Move", cls, raising=False)
        return cls

    old = define("source", "target")
    run = mapped(lambda n: Pause("Where?", expects=old), [1])
    typed, shown = {"answer.0": "here", "answer.1": "there"}, untouched(cards(run)[0])
    new = define("target", "source")
    with pytest.raises(ValueError, match="has just changed"):
        submit(run, shown | typed)
    submit(run, untouched(cards(run)[0]) | typed)
    assert run.wait().result == [new(target="here", source="there")]


def test_a_possible_repeat_shows_both_calls_and_can_be_skipped():
    sent, tries = [], []

    @tool(once=True)
    async def mail(to, body):
        sent.append(body)

    async def each(to):
        tries.append(to)
        await mail(to, f"Try {len(tries)}")
        assert len(tries) == 2

    run = mapped(each, ["ann"], retries=1)
    assert "Try <del>1</del>" in cards(run)[0]
    assert "Try <ins>2</ins>" in cards(run)[0]
    assert "to ann ann" in words(cards(run)[0])
    submit(run, {"answer": "true"})
    assert (run.wait().status, sent) == ("completed", ["Try 1"])
    assert "you answered Skip it" in words(html(views.Controls(run)))


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (True, "you answered Run "),
        (False, "you answered Refuse "),
        ({"order": "A1", "amount": 5, "note": "b"}, "arguments edited amount was 30, note was not given "),
    ],
)
def test_the_conversation_says_what_was_chosen_and_what_an_edit_replaced(answer, shown):
    @tool
    async def refund(order, amount, note="a"):
        return "done"

    async def each(order):
        return await refund(order, 30)

    run = mapped(each, ["A1"], approve=["refund"])
    run.resume(answer)
    assert shown in words(html(views.Controls(run.wait())))
