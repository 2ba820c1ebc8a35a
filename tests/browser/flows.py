"""Cells that several browser tests use."""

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
