"""From a form's controls, and what was entered in them, to the value that is sent."""

import datetime as dt
import enum
import uuid
from collections import namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pydantic
import pytest

from procnb.engine import expects
from procnb.render import fields, forms
from procnb.values import freeze, same, thaw
from procnb.values.validating import Misfit
from procnb.views import filling
from procnb.views.editing import replaced
from tests.views.shown import untouched, words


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


def entered(shown, changes):
    """A change of None unticks a box, or removes a row."""
    filled = untouched(forms.whole(shown, "Answer")) | changes
    return filling.read(shown, {name: text for name, text in filled.items() if text is not None})


def answer(wanted, changes):
    form = expects.describe(wanted)
    return thaw(expects.accept(form, entered(fields.of_form(form), changes)))


def edited(old, changes):
    return entered(fields.of_value(freeze(old)), changes)


def rows(name, *texts):
    return {f"{name}.{900 + i}{end}": "" if end else text for i, text in enumerate(texts) for end in ("", ":row")}


def faults(wanted, changes):
    with pytest.raises(Misfit) as caught:
        answer(wanted, changes)
    return {".".join(place) for place in caught.value.places}


@pytest.mark.parametrize(
    ("wanted", "typed", "meant"),
    [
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
    filled = {"answer.0": "0", "answer.1.0": "Leeds", "answer.2": "", "answer.3": ""}
    assert answer(Order, filled) == Order(Size.SMALL, Address(town="Leeds", floor=None), "", 0.0)


@pytest.mark.parametrize(
    ("wanted", "filled", "message"),
    [
        (int, {"answer": "1.5"}, "must be a whole number, not '1.5'"),
        (float, {}, "Fill this in first"),
        (Size, {}, "Choose one first"),
        (Order, {"answer.1.0": "Leeds"}, "'size': Choose one"),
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
    stops: list[int]
    seats: int | None = 2


class Trip(pydantic.BaseModel, frozen=True, strict=True):
    day: dt.date = pydantic.Field(description="When it leaves", alias="Day")
    stops: list[pydantic.PositiveInt]
    seats: int | None = pydantic.Field(2, gt=0)


@pytest.mark.parametrize("cls", [Trip, PlainTrip])
def test_fields_are_validated_as_the_class_would(cls):
    trip = answer(cls, {"answer.0": "2030-01-02", **rows("answer.1", "3", "1"), "answer.2:none": "on"})
    assert (trip.day, trip.stops, trip.seats) == (dt.date(2030, 1, 2), [3, 1], None)
    assert replaced([trip], [0, "seats"], 5)[0].seats == 5
    with pytest.raises(Misfit, match=r"^It should be a valid integer"):
        replaced(trip, ["seats"], "many")


@dataclass
class Tour:
    out: Trip
    back: Trip


def test_all_faults_come_at_once():
    wrong = {"answer.0": "incomplete", **rows("answer.1", "x", "-1", "2", ""), "answer.2": "0"}
    assert faults(Trip, wrong) == {"day", "stops.0", "stops.1", "stops.3", "seats"}
    readable = {f"answer.{i}.{j}": text for i in (0, 1) for j, text in ((0, "2030-01-02"), (2, "0"))}
    assert faults(Tour, readable) == {"out.seats", "back.seats"}


@dataclass
class Gift:
    wrap: bool = True
    card: str = "Enjoy"


@dataclass
class Parcel:
    gift: Gift | None
    spare: Gift | None = None
    house: Gift = field(default_factory=lambda: Gift(False, "Thanks"))
    tags: list[str] = field(default_factory=lambda: ["new"])
    note: str | None = None


def test_an_untouched_optional_group_is_none_and_a_default_is_the_class_s_own():
    assert answer(Parcel, {}) == Parcel(None)
    unticked = dict.fromkeys(["answer.0:none", "answer.3:default", "answer.4:none"])
    assert answer(Parcel, unticked) == Parcel(Gift(), tags=[], note="")


def test_choices_can_be_told_apart():
    long = ["word " * 30 + end for end in "ab"]
    shown = words(forms.whole(fields.of_form(expects.describe([*long, 1, "1", {"a": long[0]}, *range(2, 9)])), "A"))
    assert f"{long[0]} {long[1]} 1 '1' {{'a': '{long[0]}'}}" in shown


Point = namedtuple("Point", "x y")
PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    *(
        None,
        False,
        0,
        2.0,
        float("inf"),
        "",
        "a\r\n\x1b[1mb",
        Decimal("1.10"),
        Size.LARGE,
        Path("a b"),
        uuid.UUID(int=1),
    ),
    *(dt.date(2030, 1, 2), dt.datetime(2030, 1, 2, 3, 4, 5, 6, PARIS), dt.time(1, 2), (), (1, "a"), {2}, Point(1, 2.0)),
    *({"a": [1, None, {"b": b"kept"}], "": 1.0}, {1: "a"}, Order(Size.SMALL, Address(town="", floor=None))),
    [[list(range(40))] * 5] * 5,
]


@pytest.mark.parametrize("old", VALUES, ids=lambda old: repr(old)[:30])
def test_an_untouched_editor_gives_the_old_value(old):
    assert fields.can_edit(freeze(old))
    assert same(freeze(edited(old, {})), freeze(old))


@pytest.mark.parametrize(
    ("old", "changes", "new"),
    [
        (True, {"answer": "1"}, False),
        (2.5, {"answer": "10"}, 10.0),
        (2, {"answer": "2.5", "answer:json": "on"}, 2.5),
        ("a", {"answer:none": "on"}, None),
        (None, {"answer": "a", "answer:none": None}, "a"),
        (Decimal(1), {"answer": "0.10"}, Decimal("0.10")),
        (Size.SMALL, {"answer": "1"}, Size.LARGE),
        (dt.date(2030, 1, 2), {"answer": "2031-02-03"}, dt.date(2031, 2, 3)),
        (
            dt.datetime(2030, 1, 2, tzinfo=PARIS),
            {"answer": "2030-07-01T09:00"},
            dt.datetime(2030, 7, 1, 9, tzinfo=PARIS),
        ),
        ((1, "a", 2.0), {"answer.0:row": None, "answer.1": "b", **rows("answer", "3")}, ("b", 2.0, 3.0)),
        (Point(1, 2), {"answer.1": "5"}, Point(1, 5)),
        ({"a": 1}, {"answer:json": "on", "answer:text": '{"b": 2}'}, {"b": 2}),
        (Gift(), {"answer.0": "1"}, Gift(False)),
        ("a\r\nb\r\n", {"answer": "a\nc\nd\n"}, "a\r\nc\r\nd\r\n"),
        ("\x1b[1ma\rb\nc", {"answer": "a\nb\nx"}, "\x1b[1ma\rb\nx"),
        ("a", {"answer": ""}, ""),
    ],
)
def test_an_edit_keeps_the_old_value_s_type(old, changes, new):
    assert same(freeze(edited(old, changes)), freeze(new))


def test_an_emptied_field_of_an_edit_is_a_fault():
    with pytest.raises(Misfit) as caught:
        edited({"a": 1, "b": [2.0], "c": uuid.UUID(int=1)}, {"answer.0": "", "answer.1.0": "x", "answer.2": "y"})
    assert list(caught.value.places) == [("a",), ("b", "0"), ("c",)]
