"""Edit and continue, and Try again, inside an agent of the OpenAI Agents SDK."""

from playwright.sync_api import expect

from tests.browser.flows import ROOT
from tests.browser.jupyter import SCREENSHOTS
from tests.browser.test_workbench import click, is_on, panel

DICE = f"""
import sys
sys.path.append({ROOT!r})
from procnb import Process
from tests.calls.server import counting_server
from tests.views import agents

server = (serving := counting_server()).__enter__()
run = await Process.of(agents.openai_agents(server.url, agents.serve(server), first="desk")).start("Are my dice fair?")
await run
None
"""


def test_a_result_a_reply_and_a_request_are_edited_in_the_conversation(open_notebook):
    notebook = open_notebook(DICE, "run")
    notebook.run_all()
    view = notebook.view(1)
    talk = panel(view, "conversation")
    edits, editor = talk.get_by_role("button", name="Edit and continue"), talk.locator(".pn-call-editor")

    expect(talk.locator(".pn-handoff .pn-tool .pn-tool")).to_contain_text("roll 3")
    notebook.page.set_viewport_size({"width": 1366, "height": 768})
    edits.nth(6).click()
    expect(editor.get_by_label("New value")).to_be_focused()
    expect(editor).to_be_in_viewport(ratio=0.99)
    notebook.page.keyboard.type("2*3*4 is loaded")
    notebook.page.screenshot(path=SCREENSHOTS / "edit-result.png", animations="disabled")
    notebook.page.set_viewport_size({"width": 1366, "height": 1900})
    editor.get_by_label("New value").press("Enter")
    is_on(view, "edited", "completed")
    expect(talk.locator(".pn-tool", has_text="result edited")).to_contain_text("2*3*4 is loaded")
    expect(talk).to_contain_text("I am told: 2")
    expect(editor).to_have_count(0)
    assert notebook.python("print(len(server.requests))") == "7"

    edits.nth(2).click()
    editor.get_by_label("sides").first.fill("many")
    click(editor, "Continue")
    expect(editor.get_by_role("alert")).to_contain_text("a whole number")
    editor.get_by_label("sides").first.fill("20")
    click(editor, "Request")
    expect(editor.get_by_label("model")).to_have_value("boss")
    notebook.shot("edit-request", talk)
    click(editor, "Reply")
    expect(editor.get_by_label("sides").first).to_have_value("20")
    for theme in ("Dark", "Light"):
        notebook.theme(f"JupyterLab {theme}")
        notebook.shot(f"edit-reply-{theme.lower()}", talk)
    click(editor, "Continue")
    is_on(view, "edited-2", "completed")
    expect(talk.locator(".pn-change", has_text="edited")).to_have_text(["reply edited"])
    expect(talk.locator(".pn-tool").first).to_contain_text("sides20")

    edits.last.click()
    click(editor, "Request")
    editor.get_by_label("temperature").fill("0.5")
    click(editor, "Continue")
    is_on(view, "edited-3", "completed")
    assert notebook.python("print(server.requests[-1]['temperature'])") == "0.5"
    talk.get_by_role("button", name="Try again").last.dblclick()
    is_on(view, "again", "completed")
    assert notebook.python("print(len(run.thread.branches()))") == "5"
    expect(view.get_by_label("The same in Python")).to_contain_text(
        "edited = await run.fork('edited', at=run.calls[6], result='2*3*4 is loaded')"
    )
    notebook.shot("edited-calls", view)
