"""A verdict where no kernel listens."""

from procnb import views
from tests.blame.agents import Model, blamed, talker
from tests.views.shown import html, words


def test_the_saved_form_has_the_finding_the_chart_and_the_forks():
    model = Model(1, luck=1)
    run = model.spoil(talker(model, 3))
    shown = html(views.Dashboard(verdict := blamed(run)))
    passes = len(verdict.forks(1))
    assert "could still succeed before call 1, and not after it" in words(shown)
    assert f"Call 1, scripted: {passes} of {passes} forks passed" in shown
    assert (words(shown).count("passed ok … result: ok · ok · ok"), "<button" in shown) == (passes, False)
    assert "blame-" not in html(views.Dashboard(run.thread.timeline))
