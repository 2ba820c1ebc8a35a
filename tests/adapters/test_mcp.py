"""MCP with the real server, alone and under each library."""

import asyncio
import sys

import pytest

from procnb import Process
from tests.adapters.runs import (
    EMAIL,
    SEARCH,
    flow_of,
    tools_in,
    with_agents,
    with_langchain,
    with_pydantic,
)
from tests.adapters.support_agents import (
    mcp_server,
)

SERVER = """
import sys
from mcp.server import MCPServer
from tests.adapters import deeds

server = MCPServer("desk")

@server.tool()
def search(query: str) -> dict[str, int]:
    deeds.search(sys.argv[1], query)
    return {query: 3}

@server.tool()
def send_email(to: str) -> str:
    return deeds.send_email(sys.argv[1], to)

server.run()
"""


def real_server(log):
    return {"command": sys.executable, "args": ["-c", SERVER, str(log)]}


def test_an_mcp_result_is_recorded_as_the_servers_plain_value_and_given_back_whole(desk):
    from mcp import Client, StdioServerParameters, stdio_client

    async def main():
        async with Client(
            stdio_client(StdioServerParameters(**real_server(desk.log)), errlog=sys.__stderr__)
        ) as client:

            async def support():
                results = [await client.call_tool(*one) for one in (*SEARCH, *EMAIL)]
                return [(type(one).__name__, one.structured_content, one.content[0].text) for one in results]

            run = await Process.of(support, once="send_email").start()
            return run, await run.fork(at=run.calls[1]), await run.fork(at=run.calls[0], result={"A1": 0})

    run, same, edited = asyncio.run(main())
    assert [str(call.result)[:7] for call in run.calls] == ["{'A1': ", "sent at"]
    assert same.result == run.result and desk.deeds == ["search A1", "email ann"]
    assert edited.result == [("CallToolResult", {"A1": 0}, '{"A1": 0}'), run.result[1]]


async def agents_over_mcp(url, server):
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio(server, client_session_timeout_seconds=60) as connected:
        await with_agents(url, [], mcp_servers=[connected])


def transport(server):
    from fastmcp.client.transports import StdioTransport

    return StdioTransport(**server, keep_alive=False, log_file=sys.__stderr__)


async def langchain_over_mcp(url, server):
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(transport(server)) as adapter:
        await with_langchain(url, await adapter.list_tools())


async def pydantic_over_mcp(url, server):
    from pydantic_ai.mcp import MCPToolset

    await with_pydantic(url, [], toolsets=[MCPToolset(transport(server), init_timeout=60)])


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("running", [agents_over_mcp, langchain_over_mcp, pydantic_over_mcp])
def test_a_librarys_tool_from_mcp_is_recorded_once(desk, running):
    desk.scripts["A1"] = [SEARCH, EMAIL, *[[("send_email", {"to": "bounce"})]] * 2]
    flow = flow_of(lambda: running(desk.url, mcp_server(desk.log)), once="send_email")
    run = flow.start().wait()
    assert "may have happened" in run.pauses[0].reason and desk.emails == ["ann", "bounce"]
    assert tools_in(run)[:2] == [(*SEARCH[0], False), (*EMAIL[0], False)]
    assert "A1: shipped" in str(run.calls[1].result)
    desk.since()
    assert run.fork(at=run.calls[1], result="lost").wait().pauses
    assert desk.since() == (2, []) and "lost" in desk.told()
    again = flow.start(timeline=run.thread.timeline, reuse="all").wait()
    assert tools_in(again)[0] == (*SEARCH[0], True)
