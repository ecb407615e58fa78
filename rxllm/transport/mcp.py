"""The tools of an MCP server, through a client of the official SDK.

A client works only on the event loop that opened it, so each call is handed to that loop.
"""

import asyncio
from base64 import b64decode
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.protocol.json import JsonError, dumps, loads, well_formed
from rxllm.protocol.parts import File, Image, ToolResult
from rxllm.runtime.log import logger
from rxllm.runtime.loops import call_on, call_soon, resolve, run_on
from rxllm.tools.tool import Tool
from rxllm.tools.validation import validator_for

if TYPE_CHECKING:
    from mcp import Client, types

_MOST_PAGES = 1000
_MOST_UNREAD_REPORTS = 100  # if the reader falls further behind, the oldest progress reports are dropped
_SECONDS_TO_REACH_LOOP = 5.0


async def mcp_tools(client: "Client") -> list[Tool]:
    """Gives the tools of an MCP server, to pass as `tools=`. They work while the client is open.

    To give one a setting, wrap it: `tool(each, approval=True)`.

    Args:
        client: An open `mcp.Client`. Await this function on the event loop that opened it.

    Example:
        ```python
        from mcp import Client
        from mcp.server import MCPServer

        from rxllm import mcp_tools, pipelines, sources

        server = MCPServer("harbour", log_level="ERROR")

        @server.tool()
        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"), "At noon.")
        async with Client(server) as client:
            end = await pipelines.loop(model, "High tide?", tools=await mcp_tools(client))
        assert end.transcript[2].tool_results[0].content == "Orla: noon"
        ```
    """
    try:
        from mcp import Client
    except ImportError as error:
        raise missing_extra("mcp_tools", "mcp") from error
    if not isinstance(client, Client):
        raise MisuseError(f"mcp_tools takes an open mcp.Client, not a {type(client).__name__}.")
    tools = []
    for listed in await _list_tools(client):
        try:
            validator_for(listed.input_schema)
        except MisuseError as error:  # it would fail every run, and the server's other tools with it
            logger.warning("The MCP tool %r is left out: %r", listed.name, str(error))
        else:
            tools.append(_as_tool(client, listed))
    return tools


async def _list_tools(client: "Client") -> "list[types.Tool]":
    by_name: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        by_name.update((each.name, each) for each in page.tools)
        if (cursor := page.next_cursor) is None:
            return list(by_name.values())
    raise MisuseError(f"The MCP server's list of tools did not end after {_MOST_PAGES} pages.")


def _as_tool(client: "Client", listed: "types.Tool") -> Tool:
    clients_loop = asyncio.get_running_loop()

    async def call(**arguments: Any) -> AsyncIterator[object]:
        """Yields the server's progress reports, and then the result."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        reports: deque[object] = deque(maxlen=_MOST_UNREAD_REPORTS)

        async def report(progress: float, total: float | None, message: str | None) -> None:
            reports.append({"progress": progress, "total": total, "message": message})
            call_on(loop, changed.set)

        async def request() -> "types.CallToolResult":
            return await client.call_tool(listed.name, arguments, progress_callback=report)

        if loop is not clients_loop:
            await _require_running(clients_loop)
        calling = asyncio.ensure_future(run_on(clients_loop, request()))
        calling.add_done_callback(lambda _: changed.set())
        try:
            while reports or not calling.done():
                if reports:
                    yield reports.popleft()
                else:
                    await changed.wait()
                    changed.clear()
            yield _as_result(calling.result())
        finally:
            if calling.cancel():  # the SDK then tells the server
                await asyncio.wait([calling])

    description = listed.description or listed.title or ""
    return Tool(call, name=listed.name, description=description, parameters=listed.input_schema)


async def _require_running(clients_loop: asyncio.AbstractEventLoop) -> None:
    """`.run()` inside `async with Client(...)` blocks the client's loop, so a call would wait for ever."""
    loop = asyncio.get_running_loop()
    answered: asyncio.Future[None] = loop.create_future()
    if not clients_loop.is_closed():
        call_soon(clients_loop, partial(call_soon, loop, partial(resolve, answered)))
        await asyncio.wait([answered], timeout=_SECONDS_TO_REACH_LOOP)
    if not answered.done():
        raise MisuseError(
            "The call was not sent, because the MCP client's event loop is blocked or has ended. "
            "Inside `async with Client(...)`, use `await` or `async for`, and not `.run()` or `for`."
        )


def _as_result(result: "types.CallToolResult") -> ToolResult:
    parts = [_as_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None and not _says_the_same(texts, result.structured_content):
        texts.append(dumps(result.structured_content).decode())
    attachments = tuple(part for part in parts if not isinstance(part, str))
    text = "\n".join(texts) if texts or attachments else "The tool gave no content."
    return ToolResult("", well_formed(text), is_error=result.is_error, attachments=attachments)


def _as_part(block: "types.ContentBlock") -> str | Image | File:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":  # the model is told of it, and nothing is fetched
        return f"{block.name}: {block.uri} {block.description or ''}".rstrip()
    if block.type != "resource":
        return _attachment(block.data, block.mime_type)
    resource = block.resource
    if hasattr(resource, "text"):
        return f"{resource.uri}:\n{resource.text}"
    return _attachment(resource.blob, resource.mime_type, resource.uri.rpartition("/")[2])


def _attachment(encoded: str, media_type: str | None, name: str | None = None) -> str | Image | File:
    try:
        data = b64decode(encoded)
    except ValueError:
        return "[An attachment was left out, because it is not valid base64.]"
    media_type = media_type or "application/octet-stream"
    return Image(data, media_type) if media_type.startswith("image/") else File(data, media_type, name=name)


def _says_the_same(texts: list[str], structured: Any) -> bool:
    """Servers repeat structured content as text, and the model need not read it twice.

    The SDK's own servers put a plain value or a list under "result", and give a text for each item.
    """
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if is_wrapped else structured
    return bool(texts) and any(said in ([structured], [value], value) for said in (texts, _parsed(texts)))


def _parsed(texts: list[str]) -> list[Any]:
    try:
        return [loads(text) for text in texts]
    except JsonError:
        return texts
