"""A tool-calling agent. Start it with a question, and resources: `model` (an AsyncOpenAI), `tools` and `schemas`."""

import json

from procnb import Pause, Process, Terminate, any_of

DANGEROUS = {"delete_file"}
agent = Process("agent")


@agent.step(on="start")
def hear(question):
    return [{"role": "user", "content": question}]


@agent.step(on=any_of(hear, "act.done"), config={"turns": 3})
async def think(news, ctx):
    messages = ctx.setdefault("messages", [])
    messages += news
    if sum(message["role"] == "assistant" for message in messages) == ctx.config["turns"]:
        return Terminate("Out of budget.")
    chat = ctx.resources["model"].chat.completions
    async with chat.stream(model="any", messages=messages, tools=ctx.resources["schemas"]) as events:
        async for event in events:
            if event.type == "content.delta":
                ctx.stream(event.delta)
        reply = (await events.get_final_completion()).choices[0].message
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.function.name, "arguments": c.function.arguments}}
        for c in reply.tool_calls or ()
    ]
    messages.append({"role": "assistant", "content": reply.content} | ({"tool_calls": calls} if calls else {}))
    if not calls:
        return Terminate(reply.content)
    ctx.emit("calls", calls)


@agent.step(on="calls", map=True)
def act(call, ctx):
    if call["function"]["name"] in DANGEROUS:
        return Pause(f"Allow {call['function']['name']}?", data=call, expects=bool)
    return use(call, ctx)


@act.on_resume
def decide(allowed, ctx):
    call = ctx.pause.data
    return use(call, ctx) if allowed else {"role": "tool", "tool_call_id": call["id"], "content": "Refused."}


def use(call, ctx):
    try:
        content = ctx.resources["tools"][call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    except Exception as error:  # the model may do better next turn
        content = f"Error: {error!r}"
    return {"role": "tool", "tool_call_id": call["id"], "content": str(content)}
