"""The views from Python: their selection, their static forms, and what they let go of."""

import contextvars
import gc
import re
import threading
import weakref

import nbformat
import pytest
from nbconvert import HTMLExporter

from procnb import InvalidState, Pause, Process, Timeline, TimelineError, views
from procnb.views import painter, showing
from procnb.views.focus import key_of
from tests.notebooks.course import WIDGET
from tests.stores.servers import eventually
from tests.views.shown import html

PARTS = [views.GraphView, views.Controls, views.HistoryTable, views.BranchExplorer, views.Inspector, views.Dashboard]


@pytest.mark.parametrize("part", PARTS)
def test_each_part_has_html_and_text_for_each_subject(flow, part):
    run = flow.run("tides")
    for subject in (flow, flow.build(), run, run.thread, run.thread.timeline):
        bundle = part(subject)._repr_mimebundle_()[0]
        assert bundle["text/plain"] == f"{part.__name__}({subject!r})"
        assert "pn-root" in bundle["text/html"]
    assert 'class="pn-panel"' in html(part(run))


def test_nbconvert_shows_the_graph_of_a_saved_view(flow):
    bundle = flow.run("tides")._repr_mimebundle_()[0]
    assert WIDGET in bundle
    cell = nbformat.v4.new_code_cell("run", outputs=[nbformat.v4.new_output("display_data", bundle)])
    page, _ = HTMLExporter().from_notebook_node(nbformat.v4.new_notebook(cells=[cell]))
    assert re.search(r'<g [^>]*data-state="paused"', page)


def test_the_selection_is_shared_and_changes_nothing(flow):
    run = flow.run("tides")
    before, first = (run.thread.position, run.thread.branches()), run.thread.entries()[0]
    graph, table = views.GraphView(run), views.HistoryTable(run)
    graph.select(first, step="draft")
    assert table.selection == views.Selection(first, "draft", "main", None, run)
    assert 'data-step="draft" data-state="running"' in html(graph)
    assert graph.select().selection.entry is None
    assert (run.thread.position, run.thread.branches()) == before


def test_bad_input_is_explained(flow):
    with pytest.raises(TypeError, match="A view shows a Process"):
        views.Dashboard("run")
    with pytest.raises(ValueError, match="Did you mean 'draft'"):
        views.Dashboard(flow.run("tides")).select(step="drat")
    with pytest.raises(InvalidState, match="shows no thread"):
        views.Dashboard(flow).compare("a", "b")


def test_a_huge_value_is_cut_short():
    flow = Process("big").add_step("s", lambda ctx: ctx.update(text="x" * 10**6, numbers=list(range(10**5))))
    shown = html(views.Inspector(flow.on_event("start", "s").run()))
    assert len(shown) < 10_000
    assert "999,600 more characters" in shown


def test_a_failed_write_shows_in_the_view_until_it_is_mended(flow, tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    run = flow.run("tides", timeline=Timeline(folder / "t.duckdb"))
    view = views.Controls(run)
    folder.rename(tmp_path / "away")
    run.resume(True)
    with pytest.raises(TimelineError):
        run.wait()
    assert "Not saved." in html(view)
    (tmp_path / "away").rename(folder)
    run.thread.timeline.flush()
    assert "Not saved." not in html(view)


def test_a_dashboard_that_left_the_page_lets_go_of_its_run(flow, monkeypatch):
    monkeypatch.setattr(showing, "GRACE", 0)
    run = flow.run("tides")
    run.stop()
    run.wait()._repr_mimebundle_()
    dashboard, gone = views.Dashboard(run), weakref.ref(run)
    shown = dashboard._session.default
    dashboard.close()
    shown._heard(None, {"action": "removed", "arg": "page"}, None)
    del run, dashboard, shown
    flow._repr_mimebundle_()
    eventually(lambda: gc.collect() is None or gone() is None, "the run to be freed")


@pytest.mark.parametrize(
    ("step", "found"),
    [
        ("each/a", {"each[0]/a", "each[1]/a"}),
        ("each/sub", {"each[0]/sub/a", "each[1]/sub/a"}),
        ("each/sub/a", {"each[0]/sub/a", "each[1]/sub/a"}),
        ("each", {f"each[{i}]/{name}" for i in (0, 1) for name in ("a", "ab", "sub/a")}),
    ],
)
def test_the_history_is_filtered_by_a_step_inside_a_mapped_sub_process(step, found):
    inner, child = Process("inner").add_step("a", lambda: 1).on_event("start", "a"), Process("child")
    for name in ("a", "ab"):
        child.add_step(name, lambda: 1).on_event("start", name)
    child.add_process("sub", inner, on="start")
    run = Process("top").add_process("each", child, on="start", output="a.done", map=True).run([0, 1])
    assert (
        set(re.findall(r'<td class="pn-step" title="(.*?)"', html(views.HistoryTable(run).select(step=step)))) == found
    )


def test_redraws_are_sent_with_the_context_variables_of_the_cell(flow):
    """ipykernel 7.0 keeps the parent message in one, and fails to send without it."""
    parent, sent_with = contextvars.ContextVar("parent", default=None), []
    run = flow.run("tides")
    parent.set("the cell")
    view = views.Controls(run)
    view.send_state = lambda keys: sent_with.append(parent.get())
    run.resume(True)
    eventually(lambda: sent_with, "a redraw")
    assert set(sent_with) == {"the cell"}


def test_the_timing_chart_and_the_conversation_each_read_an_entry_once(monkeypatch):
    flow = Process("large")

    @flow.step(on="start")
    async def grow(n, ctx):
        if n < 12:
            ctx.emit("start", n + 1)
        return "x" * 2**20

    run, reads = flow.run(1), []
    store = run.thread._queue.store
    scan = store.scan

    def watched(query):
        if query.heavy and query.seqs:
            reads.append(query.seqs)
        return scan(query)

    monkeypatch.setattr(store, "scan", watched)
    view = views.Dashboard(run)
    view.select(run.thread.entries()[3])
    assert view._p_timing.count('title="grow: done') == 12
    assert sorted(seq for read in reads for seq in read) == sorted([*range(1, 15)] * 2)


def test_stop_does_not_wait_for_a_painter():
    flow = Process("asks")
    flow.step(on="start", name="ask")(lambda: Pause("?"))
    run, busy = flow.run(), threading.Event()
    view = views.Dashboard(run)
    for one in (painter.live, painter.stored):
        one.now(busy.wait)
    view._heard(None, {"action": "stop", "arg": key_of(run)}, None)
    status = run.status
    busy.set()
    assert status == "stopped"
