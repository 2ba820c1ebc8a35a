"""An agent on a small screen, as an exported page, and in an experiment."""

from playwright.sync_api import expect

from tests.browser.flows import AGENT, HOSTILE
from tests.browser.jupyter import SCREENSHOTS
from tests.browser.test_workbench import click, is_on, panel

SMALLEST_TEXT = """(svg) => Math.min(...[...svg.querySelectorAll("text")].map(
  (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


def send(view, text):
    view.get_by_label("Data", exact=True).fill(text)
    click(view, "Send")


def test_the_graph_the_question_and_the_conversation_fit_a_small_screen(open_notebook):
    notebook = open_notebook(AGENT + "None", "run")
    notebook.page.set_viewport_size({"width": 1366, "height": 768})
    notebook.run_all()
    view = notebook.view(1)
    talk = panel(view, "conversation")
    send(view, "Order 1042 came broken")
    expect(talk).to_contain_text("gpt-4o-mini · 1,000 in, 500 out · $0.00045")
    for theme in ("Dark", "Light"):
        notebook.theme(f"JupyterLab {theme}")
        notebook.run(1)
        view.evaluate("(root) => root.scrollIntoView()")
        notebook.page.screenshot(path=SCREENSHOTS / f"agent-{theme.lower()}.png", animations="disabled")
        for part in (
            view.locator('[data-state="paused"] rect'),
            view.get_by_role("button", name="Yes"),
            view.get_by_role("log"),
        ):
            expect(part).to_be_in_viewport(ratio=0.99)
    assert view.locator(".pn-svg").evaluate(SMALLEST_TEXT) >= 11

    notebook.page.set_viewport_size({"width": 1366, "height": 1900})
    click(view, "Fork here")
    is_on(view, "fork", "paused")
    click(view, "No")
    expect(talk.locator("strong")).to_have_text("Done.")
    expect(talk.locator(".pn-tool")).to_contain_text(
        ["orderOrder 1042 came brokenamount30answer asksRefund 30 euros?you answeredFalse→declined"]
    )
    expect(talk).to_contain_text("reused, saving $0.00045")
    expect(panel(view, "header")).to_contain_text("2 model calls, $0.00045, 1 reused")
    expect(view.locator('[data-branch="fork"]')).to_contain_text("$0.00045")
    expect(view.locator('.pn-bar [data-call="model"]')).to_have_count(2)
    expect(panel(view, "inspector").locator("img")).to_have_js_property("naturalWidth", 40)
    view.get_by_label("Branch in view").select_option("main")
    expect(view.locator("tr[data-entry]").first).to_contain_text("main")
    click(view, "Yes")
    is_on(view, "main", "idle")
    talk.get_by_role("button", name="Prompt").last.click()
    expect(talk).to_contain_text("Help with refunds.")
    view.get_by_label("Compare with").select_option(label="fork")
    expect(view.locator(".pn-pair", has_text="prompt[3]").locator("ins")).to_have_text(["approved"])
    click(view, "Why chat?")
    expect(panel(view, "why").locator("b")).to_have_text(
        ["answer", "you", "check_the_policy", "fetch_the_customer", "classify", "listen", "you"]
    )
    notebook.shot("agent-whole", view)


def test_hostile_text_in_the_new_panes_and_in_the_exported_page(open_notebook, tmp_path):
    notebook = open_notebook(AGENT, "run.thread.timeline")
    notebook.run_all()
    view = notebook.view(0)
    send(view, HOSTILE)
    expect(panel(view, "pauses")).to_contain_text(HOSTILE)
    click(view, "Yes")
    expect(panel(view, "conversation")).to_contain_text("Done.")
    expect(notebook.view(1)).to_contain_text("$0.0009")
    path = tmp_path / "ticket.html"
    fork = f"await run.fork({HOSTILE!r}, at=run.history().query('status == \"paused\"').id.iloc[0])"
    notebook.python(f"{fork}\nrun.thread.export_html({str(path)!r})")

    page, requests = notebook.page.context.browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    root = page.locator(".pn-root")
    expect(panel(root, "conversation")).to_contain_text("<img src=x")
    panel(root, "conversation").get_by_text("Prompt").last.click()
    expect(panel(root, "conversation").get_by_text("Help with refunds.").last).to_be_visible()
    page.screenshot(path=SCREENSHOTS / "exported.png", full_page=True)
    root.locator("tr[data-entry]", has_text="classify").click()
    expect(root.locator('[data-step="answer"]')).to_have_attribute("data-state", "waiting")
    expect(panel(root, "inspector")).to_contain_text("topicrefundsadded")
    root.locator("[data-branch]", has_text="<img").click()
    expect(root.get_by_role("status")).to_contain_text("paused")
    for shown in (page, notebook.page):
        assert shown.evaluate("window.ran") is None
        assert shown.locator(".pn-root :is(img:not([src^='data:']), a[href^='javascript'], script)").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    page.close()


EXPERIMENT = f"""
import asyncio
from procnb import Pause, Process
flow = Process("sums")

@flow.step(on="start")
async def add(n, ctx):
    await asyncio.sleep(ctx["wait"])
    if n == 2 and ctx["off"]:
        return Pause("Help?", expects=int)
    return 0 if n == {HOSTILE!r} else 2 * n + (n % 5 == 0) * ctx["off"]

variants = {{"careful": {{"context": {{"off": 0, "wait": 0.05}}}}, "quick": {{"context": {{"off": 1, "wait": 0.01}}}}}}
scorers = {{"right": lambda result, case: result == 2 * case["input"]}}
trial = flow.experiment([{HOSTILE!r}, *range(1, 20)], variants=variants, scorers=scorers)
trial
"""


JUDGED = f"""
from procnb import Process, Score, Timeline, testing
client = testing.stand_in(lambda request: f"About {{request['messages'][-1]['content']}}")

def model(text):
    reply = client.chat.completions.create(model="m", messages=[{{"role": "user", "content": text}}])
    return reply.choices[0].message.content

notes = {{topic: f"{{topic}} take 3 days." for topic in ("Refunds", "Returns", "Repairs", "Parcels", "Swaps")}}
flow = Process("help")

@flow.step(on="start")
def answer(topic, ctx):
    return model(ctx.get("tone", "") + notes.get(topic, "Nothing is known."))

def judge(result, case):
    verdict = model(f"Is this right? {{result}}")
    reason = f"It should say {{case['days']}}. " + {HOSTILE!r}
    return {{"right": Score(case["days"] in result, reason), "words": len(verdict)}}

options = dict(variants={{"plain": {{}}, "warm": {{"context": {{"tone": "Gladly: "}}}}}}, scorers={{"judge": judge}})
options |= dict(timeline=Timeline(prices={{"m": (2.5, 10)}}), progress=False)
await flow.experiment([{{"input": topic, "days": "3 days"}} for topic in notes], **options)
notes["Returns"] = "Returns take a week."
trial = await flow.experiment([{{"input": topic, "days": "3 days"}} for topic in (*notes, "Gifts")], **options)
trial
"""


def test_a_cell_shows_its_reasons_takes_a_label_and_runs_again(open_notebook):
    notebook = open_notebook(JUDGED)
    notebook.run_all()
    view = notebook.view(0)
    expect(view.locator("[data-changes]")).to_have_text("(2 new, 2 changed, 8 the same)")
    click(view, "Case 1, warm, repeat 0: no")
    card = view.get_by_role("region", name="The chosen cell")
    expect(card.locator("[data-difference]")).to_contain_text("is now 'Gladly: Returns take a week.'")
    expect(card).to_contain_text(f"It should say 3 days. {HOSTILE}")
    click(card, "1 call of judge")
    expect(card).to_contain_text("About Is this right?")
    card.get_by_label("Label name").fill("right")
    click(card, "Yes")
    expect(view.get_by_role("alert")).to_contain_text("Give the label its own name")
    card.get_by_label("Label name").fill("fine")
    click(card, "Yes")
    expect(card).to_contain_text("✎ fine")
    expect(view.get_by_label("The same in Python")).to_contain_text("trial.label(1, 'warm', 0, fine=True)")
    notebook.shot("experiment-cell", panel(view, "experiment"))
    click(card, "Run again")
    expect(view.locator("[data-changes]")).to_have_text("(2 new, 1 changed, 9 the same)")
    click(card, "Remove")
    expect(card).not_to_contain_text("✎")
    view.get_by_label("Show", exact=True).select_option("changed")
    expect(view.locator("[data-case] .pn-v")).to_have_text(["1"])
    assert notebook.page.evaluate("window.ran") is None


def test_an_experiment_is_filtered_opened_answered_and_compared(open_notebook):
    notebook = open_notebook(EXPERIMENT)
    notebook.run_all()
    view = notebook.view(0)
    expect(view).to_contain_text("39 of 40 rows")
    expect(view.locator('[data-case="0"]')).to_contain_text(HOSTILE)
    expect(view.locator("circle[data-variant]")).to_have_count(2)
    click(view, "Case 2, quick, repeat 0: ❚❚ paused")
    view.get_by_label("Answer", exact=True).fill("4")
    click(view, "Resume")
    expect(view).to_contain_text("40 of 40 rows")
    expect(view.locator("[data-verdict]")).to_contain_text("better on 0, worse on 3 of 20")
    expect(view.get_by_label("The same in Python")).to_contain_text("trial.run(2, 'quick', 0).resume(4)")
    notebook.shot("experiment", panel(view, "experiment"))
    view.get_by_label("Show", exact=True).select_option("worse")
    expect(view.locator("[data-case] .pn-v")).to_have_text(["5", "10", "15"])
    click(view, "Compare two cells")
    click(view, "Case 5, careful, repeat 0: yes")
    click(view, "Case 5, quick, repeat 0: no")
    expect(view.locator(".pn-pair", has_text="add returned")).to_contain_text("1011")
    assert notebook.page.evaluate("window.ran") is None
