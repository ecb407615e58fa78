"""An MCP server that lists one tool a page. As a program it serves stdio, or with "http" a loopback port."""

import asyncio
import os
import socket
import sys
from base64 import b64encode

from mcp import MCPError, stdio_server, types
from mcp.server import Server

PNG = b"\x89PNG\r\n\x1a\n\xff"
NAMES = ["tide.get", "reply", "count", "refuse", "hang", "was_cancelled", "exit"]
_cancelled = asyncio.Event()


def _text(text):
    return types.CallToolResult(content=[types.TextContent(text=text)])


async def _list_tools(context, params):
    at = int(params.cursor) if params and params.cursor else 0
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}}
    listed = types.Tool(name=NAMES[at], description=f"Tool {at}.", input_schema=schema)
    return types.ListToolsResult(tools=[listed], next_cursor=str(at + 1) if at + 1 < len(NAMES) else None)


async def _call_tool(context, params):
    match params.name:
        case "reply":
            return types.CallToolResult.model_validate(params.arguments["result"])
        case "count":
            for done in (1, 2):
                await context.session.report_progress(done, 2, f"Step {done}")
            return _text("Counted.")
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "No such port.")
        case "hang":
            try:
                await context.session.report_progress(0)
                await asyncio.Event().wait()
            finally:
                _cancelled.set()
        case "was_cancelled":
            await asyncio.wait_for(_cancelled.wait(), 10)
            _cancelled.clear()
            return _text("Yes.")
        case "exit":
            os._exit(0)
    return _text(repr(params.arguments))


def encoded(data):
    return b64encode(data).decode()


server = Server("harbour", on_list_tools=_list_tools, on_call_tool=_call_tool)


async def _serve_stdio():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def _serve_http():
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])


if __name__ == "__main__":
    _serve_http() if sys.argv[1:] == ["http"] else asyncio.run(_serve_stdio())
