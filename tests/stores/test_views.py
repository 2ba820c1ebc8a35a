from procnb import Timeline, views
from tests.views.shown import html, review


def test_every_panel_works_on_every_store(location):
    with Timeline(location) as timeline:
        run = review().run("tides", timeline=timeline, thread="demo")
        other = run.fork("no")
        other.resume(False)
        other.wait()
        shown = html(views.Dashboard(run).compare(run, other))
        for panel in ("canvas", "history", "branches", "inspector", "compare", "timing"):
            assert f'data-panel="{panel}"' in shown
        assert all(f'data-entry="{id}"' in shown for id in run.thread.history().id)
        assert 'role="alert"' not in shown
        assert 'data-thread="demo"' in html(timeline)
        run.stop()
