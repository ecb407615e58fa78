"""Deltas that go to uvicorn without the response's task. The server runs on the test's own loop."""

import asyncio
import re
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import reactivex
import uvicorn
from reactivex import operators as rx
from reactivex.subject import Subject
from starlette.middleware.base import BaseHTTPMiddleware

from rxllm import ContentEnd, ContentStart, Message, StepEnd, StepStart, Text, TextDelta, sinks
from rxllm.web import direct
from rxllm.web.outgoing import FORMATS
from tests.web.answers import ANSWERS
from tests.web.support import payloads, until

LONG = "word " * 20_000


@pytest.fixture(autouse=True)
def no_delta_is_in_a_burst(monkeypatch):
    monkeypatch.setattr(direct, "_BURST_SECONDS", 0)


@pytest.fixture(params=["httptools", "h11"])
def http(request):
    return request.param


@asynccontextmanager
async def running(app, http):
    config = uvicorn.Config(app, http=http, interface="asgi3", log_config=None, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    config.load()
    server.lifespan = config.lifespan_class(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await server.startup([listener])
        try:
            yield listener.getsockname()
        finally:
            await server.shutdown()


async def begin(events):
    """Opens an answer, and returns once the response's task has sent that and waits for more."""
    await until(lambda: events.observers)
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "<")):
        events.on_next(event)
    await turns()


def end(events, text):
    events.on_next(ContentEnd(0, Text(text)))
    events.on_next(StepEnd("completed", Message.assistant(text), reason="stop"))
    events.on_completed()


async def turns():
    for _ in range(10):
        await asyncio.sleep(0)


def deltas(body):
    return [each["delta"] for each in payloads(body)[:-1] if each["type"] == "text.delta"]


@pytest.mark.parametrize("format", ["events", "openai", "anthropic", "ai-sdk"])
async def test_a_delta_reaches_the_socket_before_the_loop_turns(http, format):
    events = Subject()
    async with running(events.pipe(sinks.serve(format)), http) as address:
        with socket.create_connection(address, timeout=5) as client:
            client.sendall(b"POST / HTTP/1.1\r\nhost: a\r\n\r\n")
            await begin(events)
            events.on_next(TextDelta(0, "At once."))
            arrived = b""
            while b"At once." not in arrived:  # this blocks the loop, so no task can be the sender
                arrived += client.recv(65_536)
            end(events, "<At once.")
    assert arrived.count(b"At once.") == 1


@pytest.mark.parametrize("heartbeat", [None, 0.001])
async def test_a_client_that_stops_reading_gets_each_delta_once_and_in_order(http, heartbeat):
    events, sent = Subject(), [f"{number} {LONG}" for number in range(200)]
    async with (
        running(events.pipe(sinks.serve(heartbeat=heartbeat)), http) as (host, port),
        httpx.AsyncClient() as client,
        client.stream("POST", f"http://{host}:{port}") as response,
    ):
        await begin(events)
        for text in sent:  # 20 MB, which is more than the sockets hold
            events.on_next(TextDelta(0, text))
            await turns()
        end(events, "")
        body = await response.aread()
    assert deltas(body.replace(b": heartbeat\n\n", b"")) == ["<", *sent]


async def test_a_client_that_leaves_while_a_write_waits_ends_the_source(http, caplog):
    events, disposed = Subject(), asyncio.Event()
    async with running(events.pipe(rx.finally_action(disposed.set), sinks.serve()), http) as address:
        with socket.create_connection(address, timeout=5) as client:
            client.sendall(b"POST / HTTP/1.1\r\nhost: a\r\n\r\n")
            await begin(events)
            for _ in range(200):
                events.on_next(TextDelta(0, LONG))
                await turns()
        await asyncio.wait_for(disposed.wait(), 10)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_middleware_is_called_from_a_task(http):
    events, tasks = Subject(), []

    async def noting(scope, receive, send):
        async def noted(message):
            tasks.append(asyncio.current_task())
            await send(message)

        await events.pipe(sinks.serve())(scope, receive, noted)

    app = BaseHTTPMiddleware(noting, dispatch=lambda request, call_next: call_next(request))
    async with (
        running(app, http) as (host, port),
        httpx.AsyncClient() as client,
        client.stream("POST", f"http://{host}:{port}") as response,
    ):
        await begin(events)
        for text in "abc":
            asyncio.get_running_loop().call_soon(events.on_next, TextDelta(0, text))
            await turns()
        end(events, "<abc")
        assert deltas(await response.aread()) == [*"<abc"]
    assert None not in tasks


@pytest.mark.parametrize("format", FORMATS)
async def test_paced_and_burst_serving_send_the_same(format):
    async def paced(events, answer):
        await until(lambda: events.observers)
        for event in answer:
            events.on_next(event)
            await turns()
        events.on_completed()

    async def app(scope, receive, send):
        await source.pipe(sinks.serve(format))(scope, receive, send)

    def unstamped(response):
        return response.status_code, re.sub(r'[0-9a-f]{24}|"created(_at)?":\d+', "", response.text)

    async with running(app, "httptools") as (host, port), httpx.AsyncClient() as client:
        for answer in ANSWERS.values():
            source = reactivex.from_iterable(answer)
            in_a_burst = await client.post(f"http://{host}:{port}")
            source = Subject()
            one_by_one, _ = await asyncio.gather(client.post(f"http://{host}:{port}"), paced(source, answer))
            assert unstamped(one_by_one) == unstamped(in_a_burst)
