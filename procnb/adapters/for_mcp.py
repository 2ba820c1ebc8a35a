"""Calls through an MCP client session. One that a library's tool passes on is recorded as that tool's."""

from __future__ import annotations

import functools
import importlib
import json
from typing import Any

from procnb.adapters.library_call import Arguments, LibraryCall, ToolError
from procnb.adapters.seams import wrap
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.tool_use import ToolUse


def adapt(session: Any) -> None:
    types = importlib.import_module("mcp.types")
    wrap(session.ClientSession, "call_tool", functools.partial(_call_tool, types.CallToolResult), "name", "arguments")


async def _call_tool(
    result_type: Any,
    ledger: Ledger,
    original: Any,
    session: Any,
    name: str,
    arguments: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    answers = {key: kwargs[key] for key in ("input_responses", "request_state") if kwargs.get(key) is not None}
    if answers and any(tool.name.endswith(name) for tool in ledger.tools_under_way()[-1:]):  # the same call goes on
        return await original(session, name, arguments, *args, **kwargs)
    server = getattr(session, "server_info", None)
    known = {"server": server and (server.name, server.version), **answers}
    use = ToolUse(name, dict(arguments or {}), origin=f"mcp:{server.name if server else ''}", holds=lambda: known)
    call = LibraryCall(ledger, "mcp", use)

    async def run(edited: Arguments) -> Any:
        result = await original(session, name, arguments if edited is use.arguments else dict(edited), *args, **kwargs)
        if not isinstance(result, result_type):  # the server wants more before it goes on
            call.runs_every_time()
            call.keep(result)
            return None
        sent = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        if sent.get("isError"):
            call.fail(result, ToolError(_plain(sent)))
        call.keep(result)
        return _plain(sent)

    def formed(value: Any) -> Any:
        if isinstance(value, result_type):
            return value
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        structured = None if call.is_refused else value if isinstance(value, dict) else {"result": value}
        return result_type.model_validate(
            {"content": [{"type": "text", "text": text}], "structuredContent": structured}
        )

    return await call.made_async(run, formed)


def _plain(sent: dict[str, Any]) -> Any:
    """What the server's function returned, as far as its result shows that."""
    structured, content = sent.get("structuredContent"), sent["content"]
    if structured is not None:
        return structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    return (
        "\n".join(block["text"] for block in content) if all(block["type"] == "text" for block in content) else content
    )
