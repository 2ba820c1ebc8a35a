"""A whole run, and a whole thread, on a small laptop's screen."""

from playwright.sync_api import expect

from tests.browser.flows import BRANCHES, REFUND, TWELVE
from tests.browser.test_agent import SMALLEST_TEXT
from tests.browser.test_workbench import click, is_on, panel


def on_a_laptop(open_notebook, *cells):
    notebook = open_notebook(*cells)
    notebook.page.set_viewport_size({"width": 1366, "height": 768})
    notebook.run_all()
    return notebook, notebook.view(len(cells) - 1)


def all_in_sight(parts, count):
    expect(parts).to_have_count(count)
    for part in parts.all():
        expect(part).to_be_in_viewport(ratio=0.99)


def test_twelve_steps_are_in_sight_at_full_size_and_a_sub_process_unfolds(open_notebook):
    notebook, view = on_a_laptop(open_notebook, TWELVE, "run")
    view.evaluate("(root) => root.scrollIntoView()")
    all_in_sight(view.locator("[data-step]"), 12)
    assert view.locator(".pn-svg").evaluate(SMALLEST_TEXT) >= 11
    notebook.shot("twelve-steps", view)
    click(view, "Unfold research")
    all_in_sight(view.locator("[data-step]"), 15)
    expect(view.locator('[data-step="research/take_notes"]')).to_have_attribute("data-state", "done")


def test_twelve_branches_are_sorted_and_a_comparison_comes_into_view(open_notebook):
    notebook, view = on_a_laptop(open_notebook, BRANCHES, "run")
    table = panel(view, "outcomes")
    click(table, "total")
    expect(table.locator("tbody tr").first).to_contain_text("-1000.0")
    table.evaluate("(box) => box.scrollIntoView()")
    all_in_sight(table.locator("tbody tr"), 12)
    notebook.shot("twelve-branches", table)

    cell = panel(view, "inspector").locator(".pn-long").first
    cell.get_by_role("button").click()
    expect(cell).to_contain_text("asked for 1 euros back.")
    view.get_by_label("Compare with").evaluate("(menu) => menu.scrollIntoView({block: 'end'})")
    view.get_by_label("Compare with").select_option(label="fork-6")
    dropped = panel(view, "compare").locator(".pn-pair", has_text="context.table")
    all_in_sight(dropped, 1)
    expect(dropped).to_contain_text("absent")


def test_a_step_unfolds_into_its_calls_and_a_fork_shows_where_it_left(open_notebook):
    notebook, view = on_a_laptop(open_notebook, REFUND, "run")
    click(panel(view, "history"), "▸ 7 calls")
    for name in ("history", "branches"):
        expect(panel(view, name).locator("[data-call-id]")).to_have_count(7)
    view.get_by_label("Time").fill("7")
    expect(view.locator("tr[aria-current]")).to_contain_text("call 4")
    click(view, "Back one entry")
    expect(panel(view, "inspector")).to_contain_text("delivered on Monday")
    expect(view.locator('[data-step="agent"]')).to_have_attribute("data-state", "running")
    expect(panel(view, "conversation")).not_to_contain_text("email")
    click(view, "Fork here")
    is_on(view, "fork", "completed")
    expect(view.get_by_label("The same in Python")).to_contain_text("run.fork(at=run.calls[3])")
    expect(view.locator('[data-outcome="fork"]')).to_contain_text("main, call 3")
    notebook.shot("calls", view)


SHOP = """
from procnb import Process
flow = Process("shop")
flow.step(on="start", name="price")(lambda order, ctx: ctx.update(price=ctx["rate"] * 10) or order)
flow.step(on="price.done", name="unrelated")(lambda ctx: ctx.update(colour="red"))
flow.step(on="price.done", name="bill")(lambda order, ctx: {"text": f"{order} costs {ctx['price']}"})
run = await flow.start("A <kettle>", context={"rate": 2})
dear = await run.fork("dear", at=run.thread.entries()[0], context={"rate": 9})
"""


def test_the_exported_page_searches_explains_compares_and_sorts(open_notebook, tmp_path):
    notebook, view = on_a_laptop(open_notebook, SHOP + f"run.thread.export_html({str(tmp_path / 'p.html')!r})", "run")
    page = notebook.page.context.browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto((tmp_path / "p.html").as_uri())
    root = page.locator(".pn-root")
    for shown in (view, root):
        click(shown, "Why text?")
        expect(panel(shown, "why").locator("b")).to_have_text(["bill", "price", "you", "you"])
    for role in ("emitted price.done, which bill took", "changed context.price, which bill read", "price20"):
        expect(panel(root, "why").locator(".pn-cause").nth(1)).to_contain_text(role)
    expect(panel(root, "why")).to_be_in_viewport()

    root.get_by_label("Compare with").select_option(label="dear")
    expect(root.locator(".pn-pair", has_text="result.text").locator("ins")).to_have_text("90")
    for first in ("main", "dear"):
        click(panel(root, "outcomes"), "text")
        expect(root.locator("[data-outcome]").first).to_have_attribute("data-outcome", first)

    root.get_by_label("Search the history").fill("<KETTLE> costs 9")
    expect(panel(root, "history").locator("td.pn-step")).to_have_text(["bill"])
    root.locator("mark", has_text="<kettle> costs 9").click()
    expect(root.get_by_label("Branch in view")).to_have_value("dear")
    page.close()
