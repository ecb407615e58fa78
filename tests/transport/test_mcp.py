import asyncio
import subprocess
import sys
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.server import MCPServer, Server
from reactivex.subject import Subject

from rxllm import File, Image, MisuseError, mcp_tools, pipelines, sources, tool
from rxllm import operators as ops
from rxllm.sources import fake_call
from rxllm.transport import mcp
from tests.support import mcp_server
from tests.support.mcp_server import NAMES, PNG, encoded
from tests.support.streams import acollect, collect, of_type, on

COMMAND = [mcp_server.__file__]
STDIO = StdioServerParameters(command=sys.executable, args=COMMAND)


@contextmanager
def opened(server, **options):
    """The client lives on a loop of its own, as docs/mcp.md shows for blocking programs."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield portal.call(mcp_tools, client)


@contextmanager
def http_server():
    with subprocess.Popen([sys.executable, *COMMAND, "http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def url():
    with http_server() as url:
        yield url


@pytest.fixture(scope="module", params=["stdio auto", "stdio legacy", "http auto", "http legacy"])
def tools(request):
    way, mode = request.param.split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with opened(STDIO if way == "stdio" else request.getfixturevalue("url"), mode=mode) as tools:
            yield tools


def calling(tools, name, options=None, **arguments):
    model = sources.fake(fake_call(name, **arguments), "Done.")
    return pipelines.loop(model, "Go.", tools=tools, **options or {})


def result_in(events):
    assert events[-1].reason in ("stop", "cancelled")
    return events[-1].transcript[2].tool_results[0]


def text(text):
    return {"type": "text", "text": text}


def test_every_page_is_listed_and_arguments_are_checked(tools):
    assert [(each.name, each.spec.description) for each in tools] == [
        (name, f"Tool {at}.") for at, name in enumerate(NAMES)
    ]
    assert result_in(collect(calling(tools, "tide.get", days="2"))).content == "{'days': 2}"
    assert "do not fit the schema" in result_in(collect(calling(tools, "tide.get", days="x"))).content


def test_progress_arrives_and_the_result_is_not_among_it(tools):
    events = collect(calling(tools, "count"))
    assert [event.value for event in of_type(events, "tool.progress")] == [
        {"progress": done, "total": 2, "message": f"Step {done}"} for done in (1, 2)
    ]
    assert result_in(events).content == "Counted."


def test_each_kind_of_content_is_kept(tools):
    content = [
        text("A chart."),
        {"type": "image", "data": encoded(PNG), "mimeType": "image/png"},
        {"type": "audio", "data": encoded(b"RIFF"), "mimeType": "audio/wav"},
        {"type": "resource_link", "name": "Tides", "uri": "tide://orla"},
        {"type": "resource", "resource": {"uri": "tide://notes", "text": "Noon."}},
        {"type": "resource", "resource": {"uri": "tide://all/a.bin", "blob": encoded(b"\0")}},
        {"type": "image", "data": "A", "mimeType": "image/png"},
    ]
    result = result_in(collect(calling(tools, "reply", result={"content": content})))
    assert result.content.splitlines() == [
        *("A chart.", "Tides: tide://orla", "tide://notes:", "Noon."),
        "[An attachment was left out, because it is not valid base64.]",
    ]
    assert result.attachments == (
        Image(PNG, "image/png"),
        File(b"RIFF", "audio/wav"),
        File(b"\0", "application/octet-stream", name="a.bin"),
    )


@pytest.mark.parametrize(
    ("texts", "structured", "told"),
    [
        ([], {"metres": 4}, '{"metres":4}'),
        (["High."], {"metres": 4}, 'High.\n{"metres":4}'),
        (['{"metres": 4}'], {"metres": 4}, '{"metres": 4}'),
        (["12"], {"result": "12"}, "12"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result":[]}'),
    ],
)
def test_structured_content_is_told_once(tools, texts, structured, told):
    reply = {"content": list(map(text, texts)), "structuredContent": structured}
    assert result_in(collect(calling(tools, "reply", result=reply))).content == told


def test_both_kinds_of_error_are_error_results(tools):
    failed = result_in(collect(calling(tools, "reply", result={"content": [text("Dry.")], "isError": True})))
    refused = result_in(collect(calling(tools, "refuse")))
    assert (failed.is_error, failed.content) == (True, "Dry.")
    assert (refused.is_error, "No such port." in refused.content) == (True, True)


async def cancel_a_call(tools):
    stop = Subject()
    agent = calling(tools, "hang", {"grace": 0}).pipe(ops.cancel_on(stop), on("tool.progress", stop.on_next))
    assert "was cancelled" in result_in(await acollect(agent)).content
    assert result_in(await acollect(calling(tools, "was_cancelled"))).content == "Yes."


async def test_a_cancellation_reaches_the_server(tools):
    await cancel_a_call(tools)


async def test_on_the_clients_own_loop_and_with_a_server_that_dies():
    async with Client(STDIO) as client:
        tools = await mcp_tools(client)
        await cancel_a_call(tools)
        assert result_in(await acollect(calling(tools, "exit"))).is_error
    assert result_in(await acollect(calling(tools, "count"))).is_error


async def test_a_blocked_client_gives_an_error_and_never_sends_the_call(monkeypatch):
    monkeypatch.setattr(mcp, "_SECONDS_TO_REACH_LOOP", 0.01)
    server, calls = MCPServer("harbour", log_level="ERROR"), []
    server.add_tool(lambda: calls.append(1), name="note")
    async with Client(server) as client:
        tools = await mcp_tools(client)
        assert "event loop is blocked" in result_in(collect(calling(tools, "note"))).content
        assert not result_in(await acollect(calling(tools, "note"))).is_error
    assert calls == [1]


def test_a_tool_takes_settings_and_another_name(tools):
    renamed = [tool(each, name=f"harbour_{each.name}", approval=True) for each in tools]
    waiting = calling(renamed, "harbour_count").run()
    decisions = {waiting.pending[0].id: True}
    events = collect(
        pipelines.loop(sources.fake("Done."), waiting.transcript, tools=renamed, decisions=decisions)
    )
    assert result_in(events).content == "Counted."


def listing(*tools, next_cursor=None):
    async def list_tools(context, params):
        return types.ListToolsResult(tools=list(tools), next_cursor=next_cursor)

    return Server("odd", on_list_tools=list_tools)


async def test_a_list_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(mcp, "_MOST_PAGES", 5)
    async with Client(listing(next_cursor="again")) as client:
        with pytest.raises(MisuseError, match="did not end"):
            await mcp_tools(client)


async def test_a_broken_schema_costs_only_its_own_tool(caplog):
    broken = types.Tool(name="broken", input_schema={"type": "object", "properties": {"a": {"$ref": "#/no"}}})
    async with Client(listing(broken, types.Tool(name="fine", input_schema={"type": "object"}))) as client:
        assert [each.name for each in await mcp_tools(client)] == ["fine"]
    assert "'broken' is left out" in caplog.text


def test_it_takes_a_client():
    with pytest.raises(MisuseError, match="not a str"):
        asyncio.run(mcp_tools("server.py"))


async def test_an_http_server_that_dies_gives_an_error_result(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http_server() as url:
        async with Client(url, keep_open_on_network_error=True) as client:
            assert result_in(await acollect(calling(await mcp_tools(client), "exit"))).is_error
