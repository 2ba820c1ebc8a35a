"""Cells that several browser tests use."""

from pathlib import Path

REVIEW = """
import asyncio
from procnb import Pause, Process, Timeline

flow = Process("review")
gate = asyncio.Event()

@flow.step(on="start")
async def draft(topic: str, ctx) -> str:
    print("drafting", topic)
    await gate.wait()
    ctx.append("messages", {"role": "user", "content": f"Write a short note on {topic}."})
    ctx.append("messages", {"role": "assistant", "content": "Tides rise and fall with the pull of the Moon."})
    ctx["tone"] = "plain"
    return f"A note on {topic}"

@flow.step(on=draft)
def approve(text: str):
    return Pause("Publish this?", data=text, expects=bool)

@approve.on_resume
def decide(answer: bool, ctx):
    ctx["verdict"] = "The note reads well and goes out today" if answer else "The note reads badly and goes back today"
    ctx.emit("approved" if answer else "rejected", ctx.pause.data)
"""
PUBLISH = """
@flow.step(on="approved")
def publish(text: str, ctx):
    ctx["published"] = f"{text}, in a {ctx['tone']} tone"
"""
START = """
run = flow.start("tides", timeline=Timeline("review.duckdb"), thread="demo")
run
"""
PAUSED = f"{REVIEW}{PUBLISH}\ngate.set()\n{START}"

KITCHEN = """
import asyncio
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from procnb import Pause, Process, tool

@dataclass
class Order:
    dish: Literal["cod", "hake"]
    count: int = 2
    note: str = ""
    rush: bool = False

@tool
def weigh(fish):
    return 120 * fish

fish = Process("fish")

@fish.step(on="start")
async def chop(x):
    await asyncio.sleep(0.02 * x)
    return weigh(x)

@fish.step(on=chop)
async def fry(grams):
    await asyncio.sleep(0.05)
    return grams

flow = Process("kitchen")

@flow.step(on="start")
async def plan(x, ctx):
    ctx["menu"] = pd.DataFrame({"dish": ["cod", "hake"], "price": [9.5, 11.0]})
    ctx.emit("sides", "potatoes")
    return [1, 2, 3, 4]

flow.add_process("each", fish, on=plan, output=fry, map=True, max_concurrency=2)

@flow.step(on="sides", external="more")
async def sides(what, ctx):
    ctx.stream(f"Looking for {what}… ")
    if what == "potatoes":
        raise ValueError("no potatoes")
    ctx.append("sides", what)

@flow.step(on={"mains": "each.done", "side": sides})
def serve(mains, side): ...

@flow.step(on="each.done")
def ask(grams):
    return Pause("What next?", expects=Order, data={"grams": grams}, blocking=False)

@flow.step()
def apologise(failure): ...

flow.set_error_handler(apologise)
run = flow.start()
run
"""

ROOT = str(Path(__file__).parents[2])
HOSTILE = """<img src=x onerror="ran=1"> </script><script>ran=1</script> """
HOSTILE += "[a](javascript:ran=1) ![b](http://127.0.0.1:1/p.png)"
AGENT = f"""
import io, json, sys
sys.path.append({ROOT!r})
import openai, PIL.Image
from procnb import Process, Timeline, ask, tool
from tests.calls.server import counting_server

server = (serving := counting_server()).__enter__()
client = openai.AsyncOpenAI(base_url=server.url, api_key="none")

def say(request, number):
    last = request["messages"][-1]
    if last["role"] == "user":
        return ["I will look it up."], [("refund", {{"order": last["content"], "amount": 30}})]
    return ["**Done.** ", "The refund is ", last["content"], ".\\n\\n- It takes `3` days.\\n- You get an email."]

server.say = say

@tool
async def refund(order, amount):
    return "approved" if await ask(f"Refund {{amount}} euros?", data=order, expects=bool) else "declined"

flow = Process("support")

@flow.step(external="say")
def listen(text: str, ctx):
    ctx.append("chat", {{"role": "user", "content": text}})
    PIL.Image.radial_gradient("L").resize((40, 40)).save(file := io.BytesIO(), "png")
    ctx["receipt"] = file.getvalue()

flow.step(on=listen, name="classify")(lambda ctx: ctx.update(topic="refunds"))
flow.step(on="classify.done", name="fetch_the_customer")(lambda: None)
flow.step(on="fetch_the_customer.done", name="check_the_policy")(lambda: None)

@flow.step(on="check_the_policy.done")
async def answer(ctx):
    chat = [{{"role": "system", "content": f"Help with {{ctx['topic']}}."}}, *ctx["chat"]]
    while True:
        reply = (await client.chat.completions.create(model="gpt-4o-mini", messages=chat)).choices[0].message
        if not reply.tool_calls:
            ctx.append("chat", reply)
            return reply.content
        print("calling a tool")
        [call] = reply.tool_calls
        result = await refund(**json.loads(call.function.arguments))
        chat += [reply, {{"role": "tool", "tool_call_id": call.id, "content": result}}]

run = await flow.start(timeline=Timeline("support.duckdb"), thread="ticket")
run
"""
TWICE = """
from procnb import Pause, Process, any_of
flow = Process("twice")

@flow.step(on=any_of("start", "again"))
def question(ctx):
    return Pause(f"Question {len(ctx.get('answers', []))}", expects=bool, blocking=False)

@question.on_resume
def note(answer, ctx):
    ctx.append("answers", answer)
    ctx.emit("again")

@flow.step(external="say")
def hear(text, ctx):
    ctx.append("heard", text)

run = await flow.start()
run
"""
TWELVE = """
from procnb import Pause, Process, any_of

research = Process("research")
research.step(on="start", name="search_the_web")(lambda topic: topic)
research.step(on="search_the_web.done", name="read_the_pages")(lambda topic: topic)
research.step(on="read_the_pages.done", name="take_notes")(lambda topic: topic)

flow = Process("article")
flow.step(on="start", name="classify_the_topic")(lambda topic: topic)
flow.step(on="classify_the_topic.done", name="plan")(lambda topic: topic)
flow.add_process("research", research, on="plan.done", output="take_notes.done")
flow.step(on="research.done", name="outline")(lambda notes: notes)
flow.step(on=any_of("outline.done", "revise"), name="draft")(lambda notes: notes)
flow.step(on="draft.done", name="check_the_facts")(lambda text: text)
flow.step(on="draft.done", name="check_the_style")(lambda text: text)

@flow.step(on={"facts": "check_the_facts.done", "style": "check_the_style.done"})
def judge(facts, style, ctx):
    if facts:
        ctx.emit("accepted", facts)
    else:
        ctx.emit("revise", style)

flow.step(on="accepted", name="translate")(lambda text: text)
flow.step(on="translate.done", name="illustrate")(lambda text: text)
flow.step(on="illustrate.done", name="approve")(lambda text: Pause("Publish this?", expects=bool))
flow.step(on="approve.done", name="publish")(lambda answer: answer)
run = await flow.start("tides")
"""
BRANCHES = f"""
import contextlib, sys
sys.path.append({ROOT!r})
import openai, pandas as pd
from procnb import Process
from tests.calls.server import counting_server

server = (serving := counting_server()).__enter__()
client = openai.OpenAI(base_url=server.url, api_key="none")
flow = Process("pricing")

@flow.step(on="start")
def quote(ctx):
    rate = ctx["rate"]
    for n in range(1 + rate % 3):
        prompt = [{{"role": "user", "content": f"Quote {{n}} at {{rate}} %"}}]
        client.chat.completions.create(model="gpt-4o-mini", messages=prompt)
    notes = [f"Customer {{n}} wrote at length about a late parcel, and asked for {{n}} euros back." for n in range(6)]
    ctx["table"] = pd.DataFrame({{"n": range(6), "note": notes}}).query("n != @rate").reset_index(drop=True)
    total = round(1000 / (rate - 7), 2)
    return {{"currency": "EUR", "total": total, "approved": total > 0, "rate": rate, "reason": f"A rate of {{rate}} %"}}

run = await flow.start(context={{"rate": 0}})
for rate in range(1, 12):
    with contextlib.suppress(Exception):
        await run.fork(at=run.thread.entries()[0], context={{"rate": rate}})
"""
REFUND = f"""
import json, sys
sys.path.append({ROOT!r})
import openai
from procnb import Process, tool
from tests.calls.server import counting_server

server = (serving := counting_server()).__enter__()
client = openai.OpenAI(base_url=server.url, api_key="none")

def say(request, number):
    told = [one["content"] for one in request["messages"] if one["role"] == "tool"]
    plan = [("find_order", {{"id": "A1"}}), ("track", {{"parcel": "P7"}})]
    if "lost" in " ".join(told):
        plan.append(("refund", {{"amount": 30}}))
    plan.append(("email", {{"text": "We have refunded you." if plan[2:] else "Your parcel has arrived."}}))
    return ([], [plan[len(told)]]) if plan[len(told) :] else ["I have told the customer: " + plan[-1][1]["text"]]

server.say = say

@tool
def find_order(id):
    return f"order {{id}}: a kettle, sent as parcel P7"

@tool
def track(parcel):
    return f"parcel {{parcel}} was delivered on Monday"

@tool
def refund(amount):
    return "refunded"

@tool
def email(text):
    return "sent"

flow = Process("support")
flow.step(on="start", name="receive")(lambda text: text)

@flow.step(on="receive.done")
def agent(text):
    chat = [{{"role": "system", "content": "Help the customer."}}, {{"role": "user", "content": text}}]
    while (reply := client.chat.completions.create(model="gpt-4o-mini", messages=chat).choices[0].message).tool_calls:
        [call] = reply.tool_calls
        result = globals()[call.function.name](**json.loads(call.function.arguments))
        chat += [reply, {{"role": "tool", "tool_call_id": call.id, "content": result}}]
    return reply.content

flow.step(on=agent, name="close")(lambda text: text)
run = flow.run("Where is order A1?")
"""
