"""The agent as it stands at the end of notebook 4, with a first step that sorts the ticket."""

import json

from procnb import Process, ask, tool
from shop import LOOK_UP, ORDERS, REFUND


@tool
def look_up(order):
    return ORDERS[order]


@tool(once=True)
def pay(order, amount):
    return "paid"


@tool
def refund(order, amount, ctx):
    if amount > ctx.get("limit", 20) and not ask(f"Refund {amount} euros?", data=order, expects=bool).wait():
        return "declined"
    ctx["refunded"] = amount
    return pay(order, amount)


def build(client, model):
    flow = Process("helpdesk")

    @flow.step(on="start")
    def triage(ticket: str, ctx):
        rules = {"role": "system", "content": "Sort the ticket in one word: refund or delivery."}
        reply = client.chat.completions.create(model=model, messages=[rules, {"role": "user", "content": ticket}])
        ctx["topic"] = reply.choices[0].message.content
        return ticket

    @flow.step(on=triage)
    def answer(ticket: str, ctx):
        rules = f"You answer {ctx['topic']} tickets for a shop. {ctx.get('policy', '')}"
        chat = [{"role": "system", "content": rules}, {"role": "user", "content": ticket}]
        while True:
            reply = client.chat.completions.create(model=model, messages=chat, tools=[LOOK_UP, REFUND])
            chat.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = {"look_up": look_up, "refund": refund}[call.function.name](
                    **json.loads(call.function.arguments)
                )
                chat.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

    return flow
