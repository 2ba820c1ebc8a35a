"""One agent in each library. It rolls two dice at once, asks an agent inside a tool, and then answers."""

import itertools

from procnb import Process

ROLLS = itertools.count(1)
PLANS = {
    "boss": [[("roll", {"sides": 6})] * 2, [("consult", {"input": "Is it fair?"})], None],
    "expert": [[("roll", {"sides": 6})], "It is fair."],
    "desk": [[("transfer_to_boss", {})]],
}


def serve(server):
    """Each model follows its plan, in which None repeats the last result. smolagents answers by a tool of its own."""

    def say(request, number):
        messages, last = request["messages"], request["messages"][-1]["content"]
        said = PLANS[request["model"]][
            sum(one["role"] == "assistant" and "transfer" not in str(one) for one in messages)
        ]
        if said is None:
            said = "I am told: " + (last if type(last) is str else last[-1]["text"].splitlines()[-1])
        if type(said) is str and any(one["function"]["name"] == "final_answer" for one in request["tools"]):
            said = [("final_answer", {"answer": said})]
        return [said] if type(said) is str else ([], [(*call, f"call-{number}-{i}") for i, call in enumerate(said)])

    server.say = say

    def roll(sides: int) -> str:
        """Roll a die.

        Args:
            sides: How many it has.
        """
        return f"roll {next(ROLLS)}"

    return roll


def openai_agents(url, roll, first="boss"):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    client, die = openai.AsyncOpenAI(base_url=url, api_key="none"), agents.function_tool(roll)

    def agent(name, **options):
        return agents.Agent(name, model=agents.OpenAIChatCompletionsModel(name, client), **options)

    boss = agent("boss", tools=[die, agent("expert", tools=[die]).as_tool("consult", "Ask the expert.")])

    async def play(text):
        return (await agents.Runner.run(boss if first == "boss" else agent(first, handoffs=[boss]), text)).final_output

    return play


def langchain(url, roll):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def agent(name, *tools):
        return create_agent(ChatOpenAI(model=name, base_url=url, api_key="none"), tools)

    async def consult(input: str) -> str:
        """Ask the expert."""
        return (await agent("expert", roll).ainvoke({"messages": [input]}))["messages"][-1].content

    async def play(text):
        return (await agent("boss", roll, consult).ainvoke({"messages": [text]}))["messages"]

    return play


def pydantic_ai(url, roll):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def agent(name, *tools):
        return Agent(OpenAIChatModel(name, provider=OpenAIProvider(base_url=url, api_key="none")), tools=tools)

    async def consult(input: str) -> str:
        """Ask the expert."""
        return (await agent("expert", roll).run(input)).output

    async def play(text, ctx):
        result = await agent("boss", roll, consult).run(text)
        ctx["chat"] = result.all_messages()
        return result.output

    return play


def smolagents(url, roll):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    def agent(name, *tools):
        model = OpenAIServerModel(name, api_base=url, api_key="none")
        return ToolCallingAgent(list(map(tool, tools)), model, verbosity_level=-1, max_tool_threads=1)

    def consult(input: str) -> str:
        """Ask the expert.

        Args:
            input: The question.
        """
        return str(agent("expert", roll).run(input))

    def play(text):
        return str(agent("boss", roll, consult).run(text))

    return play


def played(server, library, **options):
    flow = Process("dice")
    flow.step(on="start", name="play")(library(server.url, serve(server), **options))
    return flow.run("Roll.")
