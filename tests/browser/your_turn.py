"""Each notebook's "Your turn", by its clicks. `make test-course` runs this, and `make test` does not."""

import pytest
from playwright.sync_api import expect

from tests.browser.test_workbench import click, panel
from tests.notebooks.course import COURSE, code_cells, furnish, read


def first_flow(notebook, view):
    click(view, "Yes")
    expect(view.locator('[data-step="send"]')).to_have_attribute("data-state", "done")
    view.get_by_label("Time", exact=True).fill("2")
    expect(view.locator('[data-step="send"]')).to_have_attribute("data-state", "waiting")


def a_chat(notebook, view):
    view.get_by_label("Data", exact=True).fill("42")
    view.get_by_label("Data", exact=True).press("Enter")
    prompts = panel(view, "conversation").get_by_role("button", name="Prompt")
    expect(prompts).to_have_count(3)
    prompts.last.click()
    expect(view.locator('.pn-turn[data-kind="model"]').last).to_contain_text("My teapot arrived broken.")


def tools(notebook, view):
    expect(panel(view, "conversation").locator(".pn-tool")).to_contain_text("on its way")
    view.locator(".pn-bar").click()
    expect(panel(view, "inspector").locator(".pn-call")).to_have_count(2)


def an_approval_inside_a_tool(notebook, view):
    click(view, "No")
    expect(panel(view, "inspector").locator(".pn-title")).to_contain_text("completed")
    view.get_by_label("Compare with").select_option(label="yes")
    expect(view.locator(".pn-pair", has_text="prompt[").locator("ins")).to_have_text("declined")


def a_restart(notebook, view):
    notebook.restart()
    notebook.run_all()
    click(view, "Yes")
    expect(panel(view, "header")).to_contain_text("2 reused")
    expect(view.get_by_role("status")).to_contain_text("completed")


def mend_a_failure(notebook, view):
    click(view, "Rerun")
    expect(panel(view, "conversation").get_by_text("reused, saving")).to_have_count(5)
    expect(view).to_contain_text("In Python, this run is failed.on_branch('rerun-draft-2')")


def rewind(notebook, view):
    click(panel(view, "conversation").locator(".pn-tool", has_text="look_up").first, "Edit and continue")
    view.locator(".pn-call-editor").get_by_label("price").fill("60")
    click(view, "Continue")
    expect(panel(view, "pauses")).to_contain_text("Refund 60 euros?")
    expect(view.get_by_label("The same in Python")).to_contain_text("'price': 60")


def why(notebook, view):
    click(view, "Why refunded?")
    panel(view, "why").get_by_text("load_settings", exact=True).click()
    expect(panel(view, "inspector")).not_to_contain_text("refunded")
    click(view, "Edit limit")
    expect(view.get_by_label("New value")).to_be_focused()
    notebook.page.keyboard.type("10")
    click(view, "Fork with this value")
    expect(panel(view, "pauses")).to_contain_text("Refund 45 euros?")
    expect(view.get_by_label("The same in Python")).to_contain_text("context={'limit': 10}")


def blame(notebook, view):
    click(view, "Compare with a good fork")
    expect(panel(view, "compare")).to_contain_text("Their calls first differ at call 1")
    expect(panel(view, "compare")).to_contain_text("1047")


def many_tickets(notebook, view):
    for item, answer in ((0, "Yes"), (2, "No")):
        click(view.get_by_role("form", name=f"Pause at each[{item}]/answer"), answer)
    expect(view.get_by_role("status")).to_contain_text("completed")
    view.locator('[data-step="each/answer"]').click()
    expect(view.locator(".pn-of-step .pn-knot")).to_have_count(3)


def an_experiment(notebook, view):
    view.get_by_label("Show", exact=True).select_option(label="B is worse")
    expect(view.locator("[data-case]")).to_have_count(1)
    view.locator(".pn-chip").last.click()
    expect(panel(view, "conversation")).to_contain_text("we refund only broken items")
    click(view, "Compare two cells")
    view.locator(".pn-chip").first.click()
    view.locator(".pn-chip").last.click()
    expect(panel(view, "compare")).to_contain_text("prompt[0]")


def a_replay_as_a_test(notebook, view):
    notebook.page.get_by_role("tab", name="File Browser").click()
    notebook._on_panel("await app.commands.execute('filebrowser:go-to-path', {path: argument})", notebook.path)
    notebook.page.locator(".jp-DirListing-item", has_text="broken-teapot.html").click(button="right")
    with notebook.page.expect_download() as download:
        notebook.page.locator(".lm-Menu-item", has_text="Download").first.click()
    download.value.save_as(path := notebook.server.folder / "downloaded.html")
    page = notebook.page.context.browser.new_page()
    page.goto(path.as_uri())
    page.locator("tr[data-entry]", has_text="triage").click()
    expect(panel(page, "inspector")).to_contain_text("topicrefundadded")
    page.close()


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_your_turn(open_notebook, path):
    cells = [cell.source for cell in code_cells(read(path))][:-1]
    notebook = open_notebook(*cells)
    furnish((notebook.server.folder / notebook.path).parent)
    notebook.run_all()
    view = notebook.view(len(cells) - 1)
    globals()[path.stem[3:].replace("-", "_")](notebook, view)
    if view.count():
        notebook.shot(path.stem, view)
