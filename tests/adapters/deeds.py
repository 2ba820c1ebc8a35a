"""What the tools do. Run as a program, it is an MCP server over stdio that starts at once."""

import json
import sys
import time


def search(log, query):
    with open(log, "a") as file:
        file.write(f"search {query}\n")
    return f"{query}: shipped, as of {time.time_ns()}"


def send_email(log, to):
    with open(log, "a") as file:
        file.write(f"email {to}\n")
    if to.startswith("bounce"):
        raise ConnectionError("the line dropped")
    return f"sent at {time.time_ns()}"


def answer(log, method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "desk", "version": "1"}, "capabilities": {"tools": {}}}
        return about | {"protocolVersion": params["protocolVersion"]}
    if method == "tools/list":
        return {
            "tools": [
                {"name": name, "inputSchema": {"type": "object", "properties": {key: {"type": "string"}}}}
                for name, key in (("search", "query"), ("send_email", "to"))
            ]
        }
    try:
        return {"content": [{"type": "text", "text": globals()[params["name"]](log, **params["arguments"])}]}
    except ConnectionError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if request.get("method") in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(sys.argv[1], request["method"], request.get("params"))}
        else:
            reply = {"error": {"code": -32601, "message": "No such method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
