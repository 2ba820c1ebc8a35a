"""One support agent, as the users of each library would write it. Nothing here knows of procnb.

Each maker gives `agent(question, history=())`, where the history holds pairs of a question and its answer.
"""

import functools
import json
import ssl
import sys

import openai

from tests.adapters import deeds

MODEL = "gpt-4o-mini"
_tls = functools.cache(ssl.create_default_context)  # making one for each client is slow


def client(url):
    return openai.OpenAI(
        base_url=url, api_key="none", max_retries=0, http_client=openai.DefaultHttpxClient(verify=_tls())
    )


def async_client(url):
    through = openai.DefaultAsyncHttpxClient(verify=_tls())
    return openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=through)


def tools_of(log):
    def search(query: str) -> str:
        """Search the orders.

        Args:
            query: What to look for.
        """
        return deeds.search(log, query)

    def send_email(to: str) -> str:
        """Email a customer.

        Args:
            to: Their address.
        """
        return deeds.send_email(log, to)

    return [search, send_email]


def chat(question, history):
    said = [
        {"role": role, "content": text}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return [*said, {"role": "user", "content": question}]


def agents_model(url):
    from agents import OpenAIChatCompletionsModel

    return OpenAIChatCompletionsModel(MODEL, async_client(url))


def langchain_model(url):
    from langchain_openai import ChatOpenAI

    clients = {"http_client": client(url)._client, "http_async_client": async_client(url)._client}
    return ChatOpenAI(model=MODEL, base_url=url, api_key="none", max_retries=0, **clients)


def pydantic_model(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=async_client(url)))


def smolagents_model(url):
    from smolagents import OpenAIModel

    through = {"max_retries": 0, "http_client": client(url)._client}
    return OpenAIModel(MODEL, api_base=url, api_key="none", client_kwargs=through)


def openai_agents(url, log, stream=False):
    async def agent(question, history=()):
        from agents import Agent, Runner, function_tool

        support = Agent("support", model=agents_model(url), tools=list(map(function_tool, tools_of(log))))
        if not stream:
            return (await Runner.run(support, chat(question, history))).final_output
        result = Runner.run_streamed(support, chat(question, history))
        async for _ in result.stream_events():
            pass
        return result.final_output

    return agent


def langchain(url, log, stream=False):
    def graph():
        from langchain.agents import create_agent

        return create_agent(langchain_model(url), tools_of(log))

    def agent(question, history=()):
        return graph().invoke({"messages": chat(question, history)})["messages"][-1].text

    async def streamed(question, history=()):
        parts = graph().astream({"messages": chat(question, history)}, stream_mode=["messages", "values"])
        return str([part async for mode, part in parts if mode == "values"][-1]["messages"][-1].text)

    return streamed if stream else lambda question, history=(): str(agent(question, history))


def pydantic_ai(url, log, stream=False):
    async def drain(_, events):
        async for _ in events:
            pass

    async def agent(question, history=()):
        from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart

        past = [
            one
            for asked, said in history
            for one in (ModelRequest.user_text_prompt(asked), ModelResponse([TextPart(said)]))
        ]
        support = Agent(pydantic_model(url), tools=tools_of(log))
        return (
            await support.run(question, message_history=past, event_stream_handler=drain if stream else None)
        ).output

    return agent


def smolagents(url, log, stream=False):
    def agent(question, history=()):
        from smolagents import ToolCallingAgent, tool

        tools = list(map(tool, tools_of(log)))
        support = ToolCallingAgent(tools, smolagents_model(url), stream_outputs=stream, verbosity_level=-1)
        return str(support.run("\n".join(one["content"] for one in chat(question, history))))

    return agent


def mcp_server(log):
    return {"command": sys.executable, "args": ["-I", "-S", deeds.__file__, str(log)]}


def mcp(url, log, stream=False):
    async def reply(**request):
        completions = async_client(url).chat.completions
        if not stream:
            return (await completions.create(model=MODEL, **request)).choices[0].message
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        async for chunk in await completions.create(model=MODEL, stream=True, **request):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices[0].message

    async def agent(question, history=()):
        import asyncio

        from mcp import ClientSession, StdioServerParameters, stdio_client

        server = stdio_client(StdioServerParameters(**mcp_server(log)), errlog=sys.__stderr__)
        async with server as streams, ClientSession(*streams) as session:
            await session.initialize()
            tools = [
                {"type": "function", "function": {"name": one.name, "parameters": one.input_schema}}
                for one in (await session.list_tools()).tools
            ]
            messages = chat(question, history)
            while calls := (said := await reply(messages=messages, tools=tools)).tool_calls:
                wanted = [(one.id, one.function.name, one.function.arguments) for one in calls]
                listed = [
                    {"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in wanted
                ]
                results = await asyncio.gather(*(session.call_tool(name, json.loads(text)) for _, name, text in wanted))
                messages.append({"role": "assistant", "tool_calls": listed})
                for one, result in zip(calls, results, strict=True):
                    messages.append({"role": "tool", "tool_call_id": one.id, "content": result.content[0].text})
            return said.content

    return agent


MAKERS = {maker.__name__: maker for maker in (openai_agents, langchain, pydantic_ai, smolagents, mcp)}
