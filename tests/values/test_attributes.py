"""An object comes back with all that it held, wherever its class keeps that."""

import collections
import dataclasses
import functools

import attrs
import pydantic
import pydantic.v1
import pytest

from procnb import Placeholder
from procnb.values import freeze, refreeze, thaw
from tests.runtime.steps import add, single
from tests.values.samples import stored


class Base:
    __slots__ = ("__secret", "_private", "inherited", "unset")

    def fill(self):
        for name in ("inherited", "_private", "_Base__secret"):
            object.__setattr__(self, name, [name])
        return self


@dataclasses.dataclass(slots=True)
class Slotted(Base):
    n: int

    def __post_init__(self):
        self.fill()


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen(Base):
    n: int


@dataclasses.dataclass
class WithDict(Base):
    n: int


@pydantic.dataclasses.dataclass(slots=True)
class Validated(Base):
    n: int


class BelowFrozen(Frozen):
    __slots__ = ()


class Spelt:
    __slots__ = ("_Base__secret", "_private", "inherited", "unset")  # attrs refuses a base that leaves this to Python
    fill = Base.fill


@attrs.define
class Defined(Spelt):
    n: int


@attrs.frozen(cache_hash=True)
class Hashed(Spelt):
    n: int


@attrs.define(slots=False)
class Unslotted(Base):
    n: int


@attrs.define
class Raised(Exception):
    n: int
    fill = Base.fill


class Point(collections.namedtuple("Point", "n")):
    fill = Base.fill


class Model(pydantic.BaseModel):
    __slots__ = ("_Base__secret", "_private", "inherited")
    n: int

    def fill(self):
        return Base.fill(self)


class OldModel(pydantic.v1.BaseModel):
    __slots__ = ("_Base__secret", "_private", "inherited")
    n: int

    def fill(self):
        return Base.fill(self)


@dataclasses.dataclass(init=False)
class Measure(float):
    fill = Base.fill

    def __new__(cls, n):
        return super().__new__(cls, n)

    @property
    def n(self):
        return float(self)


KINDS = [Slotted, Frozen, WithDict, Validated, BelowFrozen, Defined, Hashed, Unslotted, Raised, Point, Model, OldModel]


def copies(value):
    return thaw(freeze(value)), stored(value)


@pytest.mark.parametrize("cls", [*KINDS, Measure])
def test_inherited_private_and_mangled_attributes_come_back(cls):
    value = cls(n=3).fill()
    tree = freeze(value)
    for again in copies(value):
        assert (type(again), again.n, hasattr(again, "unset")) == (cls, 3, False)
        assert [again.inherited, again._private, again._Base__secret] == [
            ["inherited"],
            ["_private"],
            ["_Base__secret"],
        ]
        assert refreeze(tree, again) is tree
        again.inherited.append("a change")
        assert (refreeze(tree, again) is tree, value.inherited) == (False, ["inherited"])


def test_the_next_step_sees_a_slot_that_post_init_set():
    flow = single(lambda: Slotted(1))
    add(flow, "read", "only.done", lambda made: made.inherited)
    assert flow.run().result == ["inherited"]


class Defaulted(Base):
    inherited = "the class's"


@dataclasses.dataclass
class DefaultedField(Base):
    inherited: str = "the class's"


class Doubled(Base):
    __slots__ = ("inherited",)


@pytest.mark.parametrize("cls", [Defaulted, DefaultedField, Doubled])
def test_a_slot_and_the_attribute_that_hides_it_stay_apart(cls):
    value = cls()
    value.inherited = "its own"
    Base.inherited.__set__(value, "hidden")
    for again in copies(value):
        assert (again.inherited, Base.inherited.__get__(again)) == ("its own", "hidden")


@attrs.define
class Lazy:
    _text: str

    @functools.cached_property
    def words(self):
        return self._text.split()


def test_attrs_caches():
    value = Lazy("high tide")
    assert stored(value).words == ["high", "tide"]
    value.words.append("again")
    assert stored(value).words == ["high", "tide", "again"]
    hashed = Hashed("text")
    before = freeze(hashed)
    assert hash(stored(hashed)) == hash(hashed)
    assert freeze(hashed) == before


@attrs.define
class Grown:
    n: int
    size: int = attrs.field(default="2", converter=int)
    twice: int = attrs.Factory(lambda self: self.n * 2, takes_self=True)


def test_an_attrs_class_that_has_gained_a_field():
    head = {"$": "instance", "$class": f"{__name__}:Grown"}
    assert thaw(head | {"n": 4}) == Grown(4, 2, 8)
    assert isinstance(thaw(head), Placeholder)
    assert "needs the field 'n'" in thaw(head).reason


def test_what_a_built_in_exception_keeps_outside_its_dict():
    refused, syntax = OSError("refused"), SyntaxError("bad")
    refused.errno, refused.filename, syntax.lineno = 13, "tides.csv", 7
    assert (stored(refused).errno, stored(refused).filename, stored(syntax).lineno) == (13, "tides.csv", 7)
    assert [stored(kind("no", name="x")).name for kind in (AttributeError, NameError)] == ["x", "x"]
    assert str(stored(ExceptionGroup("both", [refused, syntax])).exceptions[0]) == str(refused)
