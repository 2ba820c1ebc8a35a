"""The answers that procnb's own questions about a tool call take."""

import pytest

from procnb.engine.expects import AboutTool, accept, describe
from procnb.values import thaw


@pytest.mark.parametrize(
    ("given", "taken"), [(True, True), (False, False), ({"to": (1,)}, {"to": (1,)}), ("No.", "No."), (" ", False)]
)
def test_an_approval_takes_a_verdict_arguments_or_a_message(given, taken):
    assert thaw(accept(describe(AboutTool.APPROVAL), given)) == taken


@pytest.mark.parametrize("given", [None, 1, 0, ["a"], {1: "a"}])
def test_an_approval_refuses_anything_else(given):
    with pytest.raises(ValueError, match=r"True \(run it\), a dict of arguments"):
        accept(describe(AboutTool.APPROVAL), given)


@pytest.mark.parametrize("given", [None, 1, "yes", {}])
def test_the_question_about_a_repeat_takes_only_a_bool(given):
    form = describe(AboutTool.REPEAT)
    assert (accept(form, True), accept(form, False)) == (True, False)
    with pytest.raises(ValueError, match="skip it"):
        accept(form, given)
