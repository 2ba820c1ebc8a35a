"""The shop that the course's agent works for, and a scripted stand-in for a language model.

The stand-in is no model. It follows the few rules in `script`, so that the course needs no key and no network. It
answers through the real openai client, and procnb sees its calls as it would see a real model's.
"""

import itertools
import json
import re

from procnb import testing

STAND_IN = "scripted-stand-in"
PRICES = {STAND_IN: (2.5, 10)}  # made up: US dollars for a million tokens in, and out

_ITEMS = [("teapot", 30), ("kettle", 45), ("mug", 8), ("tray", 22), ("whisk", 6)]
ORDERS = {
    str(1040 + n): {"item": item, "price": price, "status": "delivered" if n % 4 else "on its way"}
    for n, (item, price) in enumerate(_ITEMS * 5)
}
ORDERS["1042"] = {"item": "teapot", "price": 30, "status": "delivered"}


def _tool(name, description, **parameters):
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


LOOK_UP = _tool("look_up", "Find an order by its number.", order="string")
REFUND = _tool("refund", "Pay an order's price back, in euros.", order="string", amount="number")
_OUTCOMES = {"paid": "**Done.** The money is on its way back.", "declined": "Sorry, that was not approved."}


def script(request):
    messages, tools = request["messages"], [tool["function"]["name"] for tool in request.get("tools", ())]
    rules = " ".join(message["content"] for message in messages if message["role"] == "system")
    said = [message["content"] for message in messages if message["role"] == "user"]
    number = re.search(r"\b1\d{3}\b", " ".join(reversed(said)))
    is_broken, wants_money = "broken" in said[-1], re.search("broken|refund|money", said[-1])
    if "one word" in rules:
        return "refund" if wants_money else "delivery"
    if messages[-1]["role"] == "tool":
        found = json.loads(messages[-1]["content"])
        if not isinstance(found, dict):
            return _OUTCOMES.get(str(found), "Sorry, I cannot find that order.")
        if not (wants_money and "refund" in tools):
            return f"Your **{found['item']}** is {found['status']}."
        if "only broken" in rules and not is_broken:
            return "Sorry, we refund only broken items."
        return "refund", {"order": number[0], "amount": found["price"]}
    if number and tools:
        return "look_up", {"order": number[0]}
    if number:
        return f"Thank you. I have noted order **{number[0]}**, and we will write to you today."
    return ("Sorry that it arrived broken. " if is_broken else "Happy to help. ") + "What is your order number?"


def stand_in():
    """The real openai client, and the name to give as its model."""
    return testing.stand_in(script), STAND_IN


def careless_stand_in():
    """The same, but every other time it misreads the number of the order that it looks up."""
    slips = itertools.cycle([True, False])

    def careless(request):
        reply = script(request)
        return ("look_up", {"order": "1044"}) if reply[0] == "look_up" and next(slips) else reply

    return testing.stand_in(careless), STAND_IN
