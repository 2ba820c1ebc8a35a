"""From what was typed in a pause's form to its answer."""

import enum
from dataclasses import dataclass

import pydantic
import pytest

from procnb.engine import expects
from procnb.render import forms
from procnb.values import thaw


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
        (str, "", ""),
        (None, '{"a": [1]}', {"a": [1]}),
        (None, "{not json", "{not json"),
        (None, "", None),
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
        (float, {"answer": ""}, "Fill in the answer first"),
        (Size, {}, "Choose an answer first"),
        (Order, {"answer.1.0": "Leeds"}, "needs the field 'size'"),
    ],
)
def test_what_does_not_fit_is_explained(wanted, filled, message):
    with pytest.raises(ValueError, match=message):
        answer(wanted, filled)
