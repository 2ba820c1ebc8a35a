"""Whatever is public is promised for ever, so nothing may be public without a line in the reference."""

import dataclasses
import inspect
import re

import pytest

import procnb
from procnb import views
from tests.docs.pages import ROOT

PAGES = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "views.md"))
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGES))))
PUBLIC = {name: getattr(module, name) for module in (procnb, procnb.testing, views) for name in module.__all__}


def members(cls):
    """The public names that procnb gives a class, with their values."""
    ours = [vars(base) for base in cls.__mro__ if base.__module__.startswith("procnb")]
    fields = dict.fromkeys(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else {}
    return {name: value for names in (*ours, fields) for name, value in names.items() if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_with_its_members_and_parameters_is_in_the_reference(name):
    thing = PUBLIC[name]
    found = {name: thing} | (members(thing) if inspect.isclass(thing) else {})
    parameters = {
        parameter.name
        for function in filter(inspect.isfunction, found.values())
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    assert {*found, *parameters} - DOCUMENTED - {"self"} == set()
    assert inspect.getdoc(thing)
