"""The default transport on both event loops, which read and write a socket in different ways."""

import asyncio
import socket
import sys

import pytest

from rxllm import sinks, sources
from tests.support.bodies import answer, error, words
from tests.support.raw_server import model_at, sized
from tests.support.server import Answer, Server
from tests.support.tls import server_context, trust


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    if request.param == "uvloop" and sys.platform == "win32":
        pytest.skip("uvloop does not run on Windows")
    return __import__(request.param).run


def ask(model, prompt="Hello."):
    return sources.chat(model, prompt, max_retries=0)


@pytest.mark.parametrize("context", [None, server_context()], ids=["plain", "tls"])
def test_large_bodies_a_slow_reader_reuse_and_a_cut(run, context, monkeypatch, tmp_path):
    trust(monkeypatch, tmp_path)
    prompt, deltas = "é" * 500_000, [f"{number:999}" for number in range(2000)]

    async def main():
        arrived = []
        async for event in ask(server.model(), prompt):
            if event.type == "text.delta":
                arrived.append(event.delta)
                await asyncio.sleep(0)
        return arrived, await ask(server.model()).pipe(sinks.result())

    with Server(context) as server:
        server.answer(answer(*deltas), Answer([words("Hi")], then="close"))
        arrived, cut = run(main())
    assert (arrived, server.requests[0].json["messages"][0]["content"]) == (deltas, prompt)
    assert (cut.message.text, cut.error.kind, server.connections) == ("Hi", "network", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may drop what came before a reset")
@pytest.mark.parametrize("reads", [1, 2, 5])
@pytest.mark.parametrize(
    ("last_words", "kind"),
    [(sized(error("Bad key."), b"HTTP/1.1 401 X\r\n"), "auth"), (b"", "network")],
    ids=["refusal", "nothing"],
)
def test_a_server_that_resets_the_connection_during_the_upload(run, reads, last_words, kind):
    async def refuse():
        loop = asyncio.get_running_loop()
        with (await loop.sock_accept(listener))[0] as connection:  # closing it with bytes unread resets it
            for _ in range(reads):
                await loop.sock_recv(connection, 1000)
                await asyncio.sleep(0)
            connection.send(last_words)

    async def main():
        model = model_at(f"http://127.0.0.1:{listener.getsockname()[1]}")
        return (await asyncio.gather(ask(model, "x" * 8_000_000).pipe(sinks.result()), refuse()))[0]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert run(main()).error.kind == kind
