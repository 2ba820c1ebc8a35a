import collections
import dataclasses
import datetime as dt
import decimal
import enum
import random
import sys

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings

from procnb import Placeholder
from procnb.values import apply, changes, encoder, freeze, loads, refreeze, same, thaw, unrestorable
from tests.values.samples import Point, assert_identical, every_type, evolved, stored, values


@settings(max_examples=400)
@given(values)
def test_any_value_comes_back_with_its_type(value):
    assert_identical(thaw(freeze(value)), value)
    assert_identical(stored(value), value)


@given(values)
def test_a_value_that_was_only_read_counts_as_unchanged(value):
    tree = freeze(value)
    assert refreeze(tree, thaw(tree)) is tree


@given(values, values)
def test_changes_turn_any_tree_into_any_other(old, new):
    before, after = freeze(old), freeze(new)
    assert same(apply(before, changes(before, after, [])), after)
    assert same(refreeze(before, new), after)
    assert same(before, freeze(old))


@pytest.mark.parametrize(
    "edit",
    [
        lambda chat: chat[30].update(n=True),
        lambda chat: chat[30].update(n=np.ones(2)),
        lambda chat: chat[30].update(m=chat[30].pop("n")),
        lambda chat: chat[-1].update(more=np.ones(2)),
        lambda chat: chat[-1].pop("n"),
        lambda chat: chat.__setitem__(30, collections.OrderedDict(chat[30])),
        lambda chat: chat.append({"parts": [1]}),
        lambda chat: chat.append((1,)),
        lambda chat: chat.pop(),
    ],
)
def test_no_edit_of_a_long_chat_is_missed_or_leaks(edit):
    old = freeze([{"role": "user", "n": 1} for _ in range(60)])
    chat = thaw(old)
    edit(chat)
    new = refreeze(old, chat)
    assert_identical(thaw(new), chat)
    if type(last := thaw(new)[-1]) is dict:
        last.get("parts", []).append(2)
    assert_identical(thaw(new), chat)
    assert thaw(old) == [{"role": "user", "n": 1}] * 60


def test_a_history_of_edits_replays_from_text():
    dice, value, encode, steps = random.Random(1), {}, encoder(), []
    tree = freeze(value)
    for _ in range(2000):
        value = evolved(value, dice)
        new = refreeze(tree, value)
        steps += loads(encode(changes(tree, new, [])))
        tree = new
        if dice.random() < 0.05:
            assert_identical(thaw(apply({}, steps)), value)
    assert {step[0] for step in steps} == {"set", "append", "splice", "del"}


@pytest.mark.parametrize("name", every_type())
def test_each_type(name):
    assert_identical(stored(every_type()[name]), every_type()[name])


def test_an_int_too_long_to_print():
    assert stored({10**5000, 1}) == {10**5000, 1}


def test_equal_sets_make_equal_trees():
    assert freeze({frozenset([0, 8]), 0, 8}) == freeze({8, 0, frozenset([8, 0])})


def test_a_chat_completion():
    from openai.types.chat import ChatCompletion

    call = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "青岛"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [call], "reasoning": "not in the schema"}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
    body |= {"choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]}
    body |= {"usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}}
    for reply in (ChatCompletion.model_validate(body), ChatCompletion.construct(**body)):
        reply._request_id = "req_1"  # as the client does
        back = stored(reply)
        assert back == reply
        assert back._request_id == "req_1"
        assert back.to_dict() == body
        assert back.choices[0].message.reasoning == "not in the schema"


def _columns():
    import pyarrow as pa

    days = pd.date_range("2025-03-29", periods=3)
    return {
        "text": ["a", None, "潮"],
        "string": pd.array(["a", None, ""], dtype="string[python]"),
        "cells": [[1], {"a": (1,)}, None],
        "embeddings": [np.zeros(2, "f4"), np.ones(2, "f4"), np.ones(2, "f4")],
        "nullable": pd.array([2**62 + 1, None, 1], dtype="Int64"),
        "decimal": [decimal.Decimal("1.0"), None, dt.date(2025, 1, 1)],
        "ordered": pd.Categorical(["b", None, "a"], ["b", "a", "z"], ordered=True),
        "binned": pd.cut([1, 5, 9], 2),
        "zoned": days.tz_localize("Europe/Berlin"),
        "offset": days.tz_localize("+08:00"),
        "naive": [pd.NaT, *days[:2]],
        "spans": days - days[0],
        "period": pd.PeriodIndex(["2025-01", None, "2025-03"], freq="M"),
        "interval": pd.interval_range(0, 3),
        "sparse": pd.arrays.SparseArray([0, 0, 1]),
        "arrow": pd.array([2**62 + 1, None, 3], dtype="int64[pyarrow]"),
        "arrow text": pd.array(["a", None, "c"], dtype=pd.ArrowDtype(pa.string())),
        "arrow time": pd.array([days[0], None, days[1]], dtype="timestamp[us][pyarrow]"),
    }


@pytest.mark.parametrize("name", _columns())
def test_each_kind_of_column(name):
    frame = pd.DataFrame({name: _columns()[name]})
    for value in (frame, frame[name], frame.iloc[:0]):
        assert_identical(stored(value), value)


FRAME = pd.DataFrame({"a": [1, 1, 2], "b": ["x", "y", "x"], "c": [0.5, np.nan, 2]})


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame(),
        FRAME[[]],
        FRAME[["a", "a"]],
        FRAME.set_index("a"),
        FRAME.set_index(["a", "b"]),
        FRAME.pivot(index="a", columns="b"),
        FRAME.describe(),
        FRAME.b.value_counts(),
        FRAME.T,
        FRAME.set_axis(pd.date_range("2025-01-01", periods=3, freq="B")),
        np.random.default_rng(0).random((4, 1536), dtype="f4"),
        np.arange(6).reshape(2, 3).T,
        np.array([(1, "a")], dtype=[("n", ">i4"), ("s", "U2")]),
        np.array([[1], None], dtype=object),
        np.array(["a", "潮"], dtype="U" if np.__version__.startswith("1.") else "T"),
        np.float64(0.5),
        np.str_(""),
        np.datetime64("2025-01-01"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_frames_and_arrays(value):
    assert_identical(stored(value), value)


def test_a_copy_shares_nothing_with_its_frame():
    frame = pd.DataFrame({"n": [1], "cells": [[1]]})
    tree = freeze(frame)
    frame.cells[0].append(2)
    copy = thaw(tree)
    copy.loc[0, "n"] = 5
    assert thaw(tree).to_dict("list") == {"n": [1], "cells": [[1]]}


def test_a_dtype_that_cannot_be_rebuilt_is_copied():
    import pyarrow as pa

    frame = pd.DataFrame({"a": pd.array([[1]], dtype=pd.ArrowDtype(pa.list_(pa.int64())))})
    assert thaw(freeze(frame)) is not frame
    pd.testing.assert_frame_equal(thaw(freeze(frame)), frame)


def test_an_enum_needs_only_its_name():
    Tool = enum.Enum("Tool", {"SEARCH": object()})
    assert stored(Tool.SEARCH) is Tool.SEARCH
    assert not list(unrestorable(loads(encoder()(freeze(Tool.SEARCH))), "x"))


@pytest.fixture
def cell(monkeypatch):
    """Runs source as a notebook's cell."""
    notebook = type(sys)("__main__")
    vars(notebook).update(dataclass=dataclasses.dataclass, pydantic=pydantic)
    monkeypatch.setitem(sys.modules, "__main__", notebook)

    def run(source):
        exec(source, vars(notebook))
        return notebook

    return run


@pytest.mark.parametrize("head", ["@dataclass\nclass Note:", "class Note(pydantic.BaseModel):"])
def test_a_class_whose_cell_ran_again(cell, head):
    live = freeze(cell(f"{head}\n text: str").Note(text="a"))
    for tree in (live, loads(encoder()(live))):
        Note = cell(f"{head}\n text: str\n stars: int = 3").Note
        assert thaw(tree) == Note(text="a")
    cell(f"{head}\n text: str\n author: str")
    [(path, placeholder)] = unrestorable({"note": tree}, "context")
    assert (path, placeholder.fields) == ("context.note", {"text": "a"})
    assert "'author'" in placeholder.reason
    assert same(freeze(placeholder), tree)
    assert vars(thaw(live)) == {"text": "a"}  # a live value keeps the class that fits it


def test_a_model_that_gained_a_private_attribute(cell):
    tree = freeze(cell("class Note(pydantic.BaseModel):\n text: str").Note(text="a"))
    cell("class Note(pydantic.BaseModel):\n text: str\n _seen: int = 0")
    assert thaw(tree)._seen == 0


def test_a_set_of_unknown_objects_is_a_set_of_placeholders():
    [item] = stored({object()})
    assert isinstance(item, Placeholder)
    assert item.type == "builtins.object"


def test_a_value_from_a_later_release_is_named():
    [(path, placeholder)] = unrestorable({"x": {"$": "hologram", "side": 1}}, "context")
    assert (path, placeholder.fields) == ("context.x", {"side": 1})


WRAPS = {"list": lambda v: [v], "tuple": lambda v: (v,), "dict": lambda v: {"a": v}, "keys": lambda v: {1: v}}
WRAPS["dataclass"] = Point


def _nested(wrap, depth, value=0):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("name", WRAPS)
def test_the_limit_on_depth(name):
    value = _nested(WRAPS[name], 100)
    assert stored(value) == value
    for depth in (101, 5000):
        with pytest.raises(ValueError, match="nested over 100 deep"):
            freeze(_nested(WRAPS[name], depth))


@pytest.mark.parametrize("name", every_type())
def test_any_type_fits_well_inside_the_limit_on_depth(name):
    value = _nested(WRAPS["list"], 85, every_type()[name])
    assert_identical(stored(value), value)


def test_a_shared_part_counts_at_its_deepest():
    part = _nested(WRAPS["list"], 60)
    with pytest.raises(ValueError, match="nested over 100 deep"):
        freeze([part, _nested(WRAPS["list"], 60, part)])


def test_a_message_counts_as_a_level():
    part = _nested(WRAPS["list"], 49, {"role": "user", "content": "x" * 2000})
    assert freeze([part, _nested(WRAPS["list"], 49, part)])[0] == part
    for value in (_nested(WRAPS["list"], 51, part), [part, _nested(WRAPS["list"], 50, part)]):
        with pytest.raises(ValueError, match="nested over 100 deep"):
            freeze(value)


@pytest.mark.parametrize("message", [{}, {"a": "潮"}, {"$": "tuple"}, {"a": "\ud800"}, {"\ud800": "a"}, {1: "a"}])
def test_a_dict_of_texts_is_copied_and_comes_back(message):
    assert freeze(message) is not message
    assert_identical(stored(message), message)


def test_a_repeated_message_is_frozen_once():
    first, second = freeze([{"role": "user"}] * 2)
    assert first is second


def test_a_value_that_holds_itself():
    loop = {"a": []}
    loop["a"].append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        freeze(loop)
    with pytest.raises(ValueError, match="holds itself"):
        refreeze({"a": []}, loop)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ["x" * 2**20] * 257,
        lambda: bytes(200 * 2**20),
        lambda: "\0" * (44 * 2**20),
        lambda: np.broadcast_to(0.0, (10**6, 10**6)),
        lambda: _nested(lambda v: [v, v], 90),
        lambda: [{"content": "潮" * 2**20}] * 86,
        lambda: {"content": "\0" * (44 * 2**20)},
    ],
    ids=["texts", "bytes", "escapes", "array", "doubling", "chat", "message"],
)
def test_the_limit_on_size(make):
    with pytest.raises(ValueError, match="over 256 MB"):
        freeze(make())
