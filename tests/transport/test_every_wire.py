"""Cuts and stalls on every wire, with and without TLS, on the default transport and on an httpx client."""

import asyncio
import itertools

import httpx
import pytest

from benchmarks import bodies
from rxllm import Timeouts, sinks, sources
from rxllm import operators as ops
from tests.support.server import Answer, Server
from tests.support.streams import decoding
from tests.support.tls import server_context, trust

pytestmark = pytest.mark.parametrize("wire", bodies.MODELS)


@pytest.fixture(params=["plain", "tls"])
def server(request, monkeypatch, tmp_path):
    trust(monkeypatch, tmp_path)
    with Server(server_context() if request.param == "tls" else None) as running:
        yield running


@pytest.fixture(params=["default", "httpx"])
async def client(request, server):
    if request.param == "default":
        yield None
    else:
        async with httpx.AsyncClient() as client:
            yield client


def cut_bodies(wire):
    """The body, ended before each event and in the middle of each."""
    events = bodies.events_of(wire, "text", ["One", " two"])
    starts = itertools.accumulate(map(len, events), initial=0)
    cuts = [
        start + part for start, event in zip(starts, events, strict=False) for part in (0, len(event) // 2)
    ]
    return [b"".join(events)[:cut] for cut in cuts]


async def breaking(body):
    yield body
    raise ConnectionError


async def check_each_cut(server, client, wire, then, kind, timeouts=None):
    """The same bytes, decoded in memory, say what must be kept and whether the answer was whole."""
    cuts = cut_bodies(wire)
    server.answer(lambda request: Answer(cuts[int(request.headers["x-cut"])], then=then))

    async def check(number, body):
        expected = await decoding(body if then == "end" else breaking(body), wire).pipe(sinks.result())
        if then == "stall" and not expected.message.text:
            return ""
        options = {
            "client": client,
            "max_retries": 0,
            "headers": {"x-cut": str(number)},
            "timeouts": timeouts,
        }
        source = sources.chat(server.model(wire), "Hi", **options)
        end = await source.pipe(ops.check_protocol(), sinks.result())
        assert end.message.text == expected.message.text, body
        if expected.error:
            assert end.error.kind == (kind or expected.error.kind), body
        else:
            assert end.status == "completed", body
        return end.message.text

    assert {"One", "One two"} <= set(await asyncio.gather(*itertools.starmap(check, enumerate(cuts))))


async def test_cuts(server, client, wire):
    for then, kind in (("reset", "network"), ("close", "network"), ("end", None)):
        await check_each_cut(server, client, wire, then, kind)


async def test_stalls_end_the_step_and_the_connection(server, client, wire):
    await check_each_cut(server, client, wire, "stall", "timeout", Timeouts(silence=0.05))
    for request in server.requests:
        assert await asyncio.to_thread(request.hung_up.wait, 5)


async def test_a_stall_before_any_output(server, client, wire):
    if client:  # httpx leaks a socket if it is cancelled while it connects, so it connects first
        await client.post(server.answer(b"").url)
    server.answer(Answer(cut_bodies(wire)[1], then="stall"))
    source = sources.chat(server.model(wire), "Hi", client=client, timeouts=Timeouts(first_output=0.03))
    end = await source.pipe(ops.check_protocol(), sinks.result())
    assert (end.error.kind, end.message.content) == ("timeout", ())
