"""What the user entered is what is sent, whatever is redrawn meanwhile."""

import random

import pytest
from playwright.sync_api import expect

from tests.browser.test_workbench import click, panel

DESK = """
import asyncio, datetime as dt, enum, time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal
from procnb import Pause, Process

Size = enum.Enum("Size", "SMALL LARGE")

@dataclass
class Gift:
    card: str = "Enjoy"

@dataclass
class Line:
    sku: str
    sizes: list[int]

@dataclass
class Order:
    who: str
    count: int
    price: Decimal
    size: Size
    day: dt.date
    at: dt.datetime
    terms: Literal["Pay within thirty days of the invoice, by card", "Pay within thirty days of the invoice, by post"]
    lines: list[Line]
    extra: Any
    pay: bool = True
    limit: float | None = 5.0
    gift: Gift | None = None
    spare: Gift | None = None

flow, gate = Process("desk"), asyncio.Event()
flow.step(on="start", name="slow")(lambda ctx: ctx.update(plan={"n": 1.5, "days": (dt.date(2030, 1, 2),)}))

@flow.step(on="start")
async def busy():
    await gate.wait()

@flow.step(on="slow.done")
def order():
    return Pause("What is the order?", expects=Order, data={"notes": list("abc")}, blocking=False)

@order.on_resume
def ordered(answer, ctx):
    ctx["order"] = answer

@flow.step(on="slow.done")
def first():
    return Pause("Is this first?", expects=bool, blocking=False)

flow.step(on="slow.done", name="second")(lambda: Pause("And this?", expects=bool, blocking=False))

@flow.step(external="say")
def hear(text: str, ctx):
    print(text)
    ctx.stream(text)
    ctx.append("heard", text)

@flow.step(external="count")
def count(n: int, ctx):
    ctx.append("heard", n)

@flow.step(external="poll", map=True)
def poll(item):
    return Pause("Is this one fine?", expects=bool, blocking=False)

run = flow.start()
"""
STATE = """(root) => {
  const controls = [...root.querySelectorAll("form :is(input, select, textarea)")].filter((one) => one.name);
  const of = (one) => [one.form.ariaLabel, one.name, one.value, one.checked ?? null];
  const active = document.activeElement;
  return {
    values: controls.filter((one) => !one.name.startsWith("also:") || one.checked).map(of),
    faults: [...root.querySelectorAll("form [role=alert]")].map((one) => one.textContent),
    focus: controls.includes(active) && [...of(active), active.selectionStart, active.selectionEnd],
  };
}"""


def field(form, name):
    return form.locator(f'[data-field="{name}"]')


def box(form, name):
    return form.get_by_label(name, exact=True)


def press(control):
    """A click that leaves the keyboard where it is, as one in another view of the run would."""
    control.dispatch_event("click")


def fill_the_order(form):
    for name, text in {"who": "Ann Lee", "count": "x", "price": "1.10", "day": "2030-01-02", "extra": "[1]"}.items():
        box(form, name).fill(text)
    box(form, "at").fill("2030-01-02T09:30")
    box(form, "size").select_option(label="LARGE")
    box(form, "pay").select_option(label="False")
    form.get_by_role("radio", name="by post").check()
    field(form, "limit").get_by_label("Set to None").check()
    field(form, "extra").get_by_label("Read as JSON").check()
    box(field(form, "gift"), "card").fill("For you")
    for sku in ("gone", "tea"):
        click(form, "Add to lines")
        form.page.keyboard.type(sku)
    form.get_by_role("button", name="Add to sizes").last.click()
    form.page.keyboard.type("7")
    form.get_by_role("button", name="Remove from lines").first.click()


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [1])
def test_no_redraw_touches_a_value_the_focus_or_the_caret(open_notebook, seed):
    notebook, dice = open_notebook(DESK, "run", "1 + 1"), random.Random(seed)
    notebook.run_all()
    view, keyboard = notebook.view(1), notebook.page.keyboard
    form, status = view.get_by_role("form", name="Pause at order"), view.get_by_role("status")

    def shows(text, name="conversation"):
        expect(panel(view, name)).to_contain_text(text)

    def unchanged_by(redraw):
        chosen = dice.choice(view.locator("form :is(.pn-input, [type=radio]:checked, .pn-caption input):visible").all())
        chosen.focus()
        chosen.evaluate(
            "(one, at) => one.selectionStart == null || one.setSelectionRange(at, at + 1)", dice.randrange(3)
        )
        before = view.evaluate(STATE)
        assert before["focus"]
        redraw()
        notebook.python("await asyncio.sleep(0.4)")  # the stored panels and the saved output follow
        assert view.evaluate(STATE) == before, redraw.__name__

    def the_run_first_settles():
        notebook.python("gate.set()")
        expect(status).not_to_contain_text("running")

    def a_step_prints_and_streams():
        notebook.python("run.send('say', 'from a cell'); await run")
        shows("from a cell", "output")

    def the_card_above_goes():
        notebook.python("run.resume(True, pause='first'); await run")
        expect(view.get_by_text("Is this first?").and_(view.locator("form *"))).to_have_count(0)

    def a_card_comes():
        notebook.python("run.send('poll', ['c']); await run")
        shows("Is this one fine?", "pauses")

    def a_fork_is_made():
        notebook.python("other = await run.fork('other')")
        shows("other", "branches")

    def a_fold_is_shut():
        press(form.get_by_role("button", name="notes"))
        expect(form.get_by_role("button", name="notes")).to_have_attribute("aria-expanded", "false")

    def a_step_is_chosen():
        press(view.locator('[data-step="slow"]'))
        shows("Activations of slow", "inspector")

    def the_run_is_held_and_released():
        for label in ("Hold", "Release"):
            press(view.get_by_role("button", name=label))

    def an_answer_is_given_in_the_view():
        no = view.get_by_role("form", name="Pause at second").get_by_role("button", name="No", exact=True)
        press(no)
        expect(no).to_have_count(0)

    def the_window_narrows():
        notebook.page.set_viewport_size({"width": 900, "height": 1800})

    fill_the_order(form)
    click(form, "Resume")
    expect(field(form, "count").get_by_role("alert")).to_contain_text("whole number")
    box(view, "Data").fill("for later")
    box(view, "Event").select_option(label="count")
    box(view, "Data").fill("12")
    unchanged_by(the_run_first_settles)

    click(view, "Edit plan")
    expect(box(view, "n")).to_be_focused()
    keyboard.type("10")
    redraws = [a_step_prints_and_streams, the_card_above_goes, a_card_comes, a_fork_is_made, a_fold_is_shut]
    redraws += [a_step_is_chosen, an_answer_is_given_in_the_view, the_run_is_held_and_released, the_window_narrows]
    for redraw in dice.sample(redraws, len(redraws)):
        unchanged_by(redraw)

    # In these the user takes the focus elsewhere.
    before = view.evaluate(STATE)["values"]
    notebook.run(2)
    assert view.evaluate(STATE)["values"] == before
    notebook.run(1)
    expect(box(form, "who")).to_have_value("Ann Lee")
    assert view.evaluate(STATE)["values"] == before
    notebook.shot("forms", view)

    click(view, "Fork with this value")
    expect(box(view, "Branch in view")).to_have_value("edited")
    expect(box(form, "who")).to_have_value("")
    box(view, "Branch in view").select_option("main")
    expect(box(form, "who")).to_have_value("Ann Lee")
    box(view, "Data").press("Enter")
    box(view, "Event").select_option(label="say")
    box(view, "Data").press("Enter")
    box(form, "count").fill("3")
    box(form, "count").press("Enter")
    expect(form).to_have_count(0)
    notebook.python(
        """await run
assert run.on_branch("edited").context["plan"] == {"n": 10, "days": (dt.date(2030, 1, 2),)}
assert type(run.on_branch("edited").context["plan"]["n"]) is float
assert run.context["heard"] == ["from a cell", 12, "for later"], run.context["heard"]
assert run.context["order"] == Order(
    "Ann Lee", 3, Decimal("1.10"), Size.LARGE, dt.date(2030, 1, 2), dt.datetime(2030, 1, 2, 9, 30),
    "Pay within thirty days of the invoice, by post", [Line("tea", [7])], [1], False, None, Gift("For you"), None
), run.context["order"]"""
    )


def test_what_is_entered_while_a_cell_runs_is_sent_as_it_was_entered(open_notebook):
    waits = "import pathlib\nprint('waiting')\nwhile not pathlib.Path('go').exists(): time.sleep(0.05)"
    notebook = open_notebook(DESK + "gate.set()\nawait run", waits)
    notebook.run(0)
    view, keyboard = notebook.view(0), notebook.page.keyboard
    box(view, "Data").wait_for()
    notebook.page.locator(".jp-Cell").nth(1).locator(".cm-content").press("Control+Enter")
    expect(notebook.page.locator(".jp-OutputArea").last).to_contain_text("waiting")
    box(view, "Data").focus()
    keyboard.type("one\ntwo\ntwo\n")
    box(view, "Event").select_option(label="count")
    box(view, "Data").focus()
    keyboard.type("3\nfour\n5")
    for label in ("Yes", "No"):
        press(view.get_by_role("form", name="Pause at first").get_by_role("button", name=label, exact=True))
    (notebook.server.folder / notebook.path).with_name("go").touch()
    expect(view.get_by_role("alert")).to_have_text("count(four) was not sent. It must be a whole number, not 'four'.")
    expect(box(view, "Data")).to_have_value("5")
    keyboard.type("x\n")
    expect(view.get_by_role("alert")).to_contain_text("not '5x'")
    expect(box(view, "Data")).to_have_value("5x")
    assert notebook.python("await run; print(sorted(map(str, run.context['heard'])))") == "['3', 'one', 'two', 'two']"
    expect(panel(view, "script")).to_contain_text("resume(True")


ASKS = """
from procnb import Process, ask, tool

flow, sent, tries = Process("asks"), [], []
BODY = "Dear Ann,\\n\\n" + "We have looked into your order, and it was lost in the post. " * 12 + "\\n\\nYours, Bo"

@tool
async def send_email(to, subject, body, urgent=False):
    return to, subject, body == BODY, urgent

@tool(once=True)
async def refund(order, note):
    sent.append(note)

@flow.step(on="start", map=True)
async def triage(ticket):
    return await ask("Refund this?", expects=bool)

@flow.step(on=triage, approve=["send_email"])
async def mail(verdicts, ctx):
    ctx["mails"] = [await send_email(["ann@example.com"], f"Order {n}", BODY) for n in range(4)]
    return verdicts

@flow.step(on=mail, retries=2)
async def pay(verdicts):
    tries.append(1)
    await refund("A1", f"It was lost, try {len(tries)}")
    assert len(tries) == 3
    return verdicts

run = await flow.start([f"Ticket {n} is late" for n in range(12)])
run
"""


def test_a_map_s_cards_an_approval_and_a_repeat(open_notebook):
    notebook = open_notebook(ASKS)
    notebook.run_all()
    view = notebook.view(0)

    def card(text):
        return view.locator("form.pn-card", has_text=text).first

    def shot(name):
        notebook.shot(name, panel(view, "pauses"))

    first = card("Ticket 0 is late")
    first.get_by_text("11 more ask this").click()
    box(first, "Tick all 11").check()
    box(first, "triage[5]").uncheck()
    expect(first).to_contain_text("This answers 11 questions.")
    shot("map-cards")
    box(first, "triage[5]").press("Enter")  # a tick is no answer
    click(first, "No")
    expect(view.locator("form.pn-card")).to_have_count(1)
    click(card("Ticket 5 is late"), "Yes")

    card("Order 0").wait_for()
    shot("approval")
    click(card("Order 0"), "Run")
    expect(box(view, "subject")).to_have_value("Order 1")
    box(view, "subject").fill("Sorry")
    box(view, "urgent").select_option(label="True")
    box(view, "subject").press("Enter")
    box(card("Order 2"), "Message to the model").press_sequentially("Be brief.\n")
    click(card("Order 3"), "Refuse")
    expect(card("try 2").locator("del, ins")).to_have_text(["1", "2"])
    shot("repeat")
    click(card("try 2"), "Skip it")
    click(card("try 3"), "Run it")
    expect(view.get_by_role("status")).to_contain_text("completed")
    notebook.python(
        """assert run.result == [n == 5 for n in range(12)], run.result
to, refused = ["ann@example.com"], "The user refused this call, so it was not made."
assert run.context["mails"] == [(to, "Order 0", True, False), (to, "Sorry", True, True), "Be brief.", refused]
assert sent == ["It was lost, try 1", "It was lost, try 3"], sent"""
    )
