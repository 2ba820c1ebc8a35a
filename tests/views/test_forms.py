"""From what was typed in a pause's form to its answer."""

import datetime as dt
import enum
from dataclasses import dataclass

import pydantic
import pytest

from procnb.engine import expects
from procnb.render import forms
from procnb.values import thaw
from procnb.values.validating import Misfit
from procnb.views.editing import replaced


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Address(pydantic.BaseModel):
    town: str
    floor: int | None


@dataclass
class Order:
    size: Size
    to: Address
    note: str = "none"
    tip: float = 0.0


def answer(wanted, filled):
    form = expects.describe(wanted)
    return thaw(expects.accept(form, forms.answer(form, filled)))


@pytest.mark.parametrize(
    ("wanted", "typed", "meant"),
    [
        (bool, "false", False),
        (int, " 12 ", 12),
        (float, "1", 1.0),
        (str, " 12 ", " 12 "),
        *((None, text, text) for text in ("42", "true", "3.10", '"quoted"', "two\nlines")),
        (["x", (1, 2)], "1", (1, 2)),
        (Size, "1", Size.LARGE),
    ],
)
def test_one_field(wanted, typed, meant):
    got = answer(wanted, {"answer": typed})
    assert (got, type(got)) == (meant, type(meant))


def test_nested_classes_with_defaults_and_a_cleared_text():
    filled = {"answer.0": "0", "answer.1.0": "Leeds", "answer.1.1": "", "answer.2": "", "answer.3": ""}
    assert answer(Order, filled) == Order(Size.SMALL, Address(town="Leeds", floor=None), "", 0.0)


@pytest.mark.parametrize(
    ("wanted", "filled", "message"),
    [
        (int, {"answer": "1.5"}, "must be a whole number, not '1.5'"),
        (float, {"answer": ""}, "Fill this in first"),
        (Size, {}, "Choose one first"),
        (Order, {"answer.1.0": "Leeds"}, "'size': Fill this in"),
        (float, {"answer": "nan"}, "must be a number"),
        (None, {"answer": "NaN", "answer:json": "on"}, "not JSON"),
    ],
)
def test_what_does_not_fit_is_explained(wanted, filled, message):
    with pytest.raises(ValueError, match=message):
        answer(wanted, filled)


@dataclass
class PlainTrip:
    day: dt.date
    tags: list[str]
    seats: int | None = 2


class Trip(pydantic.BaseModel, frozen=True, strict=True):
    day: dt.date = pydantic.Field(description="When it leaves", alias="Day")
    tags: list[str]
    seats: int | None = pydantic.Field(2, gt=0)


@pytest.mark.parametrize("cls", [Trip, PlainTrip])
def test_fields_are_validated_as_the_class_would(cls):
    trip = answer(cls, {"answer.0": "2030-01-02", "answer.1": '["a"]', "answer.2": "2", "answer.2:none": "on"})
    assert (trip.day, trip.tags, trip.seats) == (dt.date(2030, 1, 2), ["a"], None)
    with pytest.raises(Misfit) as caught:
        answer(cls, {"answer.0": "soon", "answer.1": "[1]"})
    assert list(caught.value.places) == [("day",), ("tags", "0")]
    with pytest.raises(Misfit, match=r"'tags'.* not JSON"):
        answer(cls, {"answer.0": "2030-01-02", "answer.1": "a, b"})
    assert replaced([trip], [0, "seats"], "5")[0].seats == 5
    with pytest.raises(Misfit, match="valid integer"):
        replaced(trip, ["seats"], '"many"')


def test_a_description_and_an_error_stand_by_their_field():
    shown = forms.fields(expects.describe(Trip), {("tags", "0"): "It is wrong."}).split("data-field=")
    assert "When it leaves" in shown[1]
    assert "At 0: It is wrong." in shown[2]


@pytest.mark.parametrize(
    ("old", "typed", "new"),
    [("a\r\nb\r\n", "a\nc\nd\n", "a\r\nc\r\nd\r\n"), ("\x1b[1ma\rb\nc", "a\nb\nx", "\x1b[1ma\rb\nx"), ("a", "", "")],
)
def test_editing_text_keeps_its_line_ends_and_its_other_lines(old, typed, new):
    assert replaced(old, [], typed) == new
