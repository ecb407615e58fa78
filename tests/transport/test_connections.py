"""The default transport: its reading of HTTP, and when it uses a connection again."""

import asyncio
import socket
import subprocess
import sys
import threading

import pytest

from rxllm import MisuseError, Timeouts, pipelines, sinks, sources
from rxllm.protocol.transport import Post
from rxllm.transport.http1 import pool
from tests.support.bodies import answer, error, words
from tests.support.raw_server import model_at, raw_server, read_request, sized
from tests.support.server import Answer, Server
from tests.support.tls import server_context, trust

HI = answer("Hi")
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(words("Hi")), words("Hi"))


def ask(url, prompt="Hello.", **options):
    return sources.chat(model_at(url), prompt, max_retries=0, **options).pipe(sinks.result())


def answering(response, then_wait=True, connections=None):
    async def handle(reader, writer):
        if connections is not None:
            connections.append(writer)
        while await read_request(reader):
            writer.write(response)
            writer.transport.set_write_buffer_limits(0)
            await writer.drain()
            if not then_wait:
                return

    return handle


@pytest.mark.parametrize(
    "response",
    [
        sized(HI),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\ncontent-encoding: br\r\n\r\n" + sized(HI),
        b"HTTP/1.0 200 OK\r\n\r\n" + HI,
        b"HTTP/1.1 200 OK\nX-Name: caf\xe9\n\n" + HI,
        sized(HI, OK + b"Content-Encoding: utf-8\r\n"),
        OK + b"Transfer-Encoding: Chunked\r\n\r\n%x;a=b\r\n%b\r\n0\r\nx-trailer: 1\r\n\r\n" % (len(HI), HI),
    ],
    ids=["sized", "interim", "until-closed", "bare-lf", "no-such-encoding", "trailers"],
)
async def test_every_framing(response):
    async with raw_server(answering(response, then_wait=False)) as url:
        end = await ask(url)
    assert (end.status, end.message.text) == ("completed", "Hi")


@pytest.mark.parametrize(
    ("response", "text", "reason"),
    [
        (CHUNKED + b"HTTP/1.1 502 Bad Gateway\r\n\r\n", "Hi", "not valid HTTP"),
        (CHUNKED + b"0\r\n" + b"x-trailer: 1\r\n" * 30_000, "Hi", "bytes of headers"),
        (OK + b"x-long: " + b"x" * 400_000, "", "bytes of headers"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 20_000, "", "bytes of headers"),
        (b"SSH-2.0-OpenSSH\r\n", "", "not valid HTTP"),
        (b"HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n", "", "not valid HTTP"),
    ],
    ids=["chunk", "trailers", "header", "interim", "ssh", "upgrade"],
)
async def test_broken_http_fails_at_once_although_the_connection_stays_open(response, text, reason):
    async with raw_server(answering(response)) as url:
        end = await ask(url)
    assert (end.error.kind, end.message.text) == ("network", text)
    assert reason in end.error.message


async def test_endless_trailers_are_refused_while_the_reader_is_paused():
    hung_up = asyncio.Event()

    async def flood(reader, writer):
        await read_request(reader)
        writer.write(CHUNKED + b"0\r\n" + b"x-trailer: 1\r\n" * 30_000)
        try:
            await reader.read()
        finally:
            hung_up.set()

    async with raw_server(flood) as url:
        reply = await pool.send_pooled(5, Post(url, {}, b"", "openai-chat"))
        await asyncio.wait_for(hung_up.wait(), 5)
        arrived = []
        with pytest.raises(ConnectionError, match="bytes of headers"):
            await reply.push(lambda chunk: not arrived.append(chunk))
        await reply.close(None)
    assert arrived == [words("Hi")]


@pytest.mark.parametrize(
    ("response", "connections"),
    [
        (sized(HI), 1),
        (sized(error("No."), b"HTTP/1.1 400 X\r\n"), 1),
        (sized(HI, OK + b"connection: close\r\n"), 2),
        (sized(HI) + sized(answer("For somebody else")), 2),
        (sized(HI) + b"junk", 2),
        (sized(HI + b"unfinished")[:-1], 2),
    ],
    ids=["whole", "refused", "close", "two-answers", "junk", "unfinished"],
)
async def test_only_a_cleanly_ended_exchange_leaves_its_connection_for_the_next(response, connections):
    opened = []
    async with raw_server(answering(response, connections=opened)) as url:
        first, second = await ask(url), await ask(url)
    assert (first.message.text, first.error) == (second.message.text, second.error)
    assert len(opened) == connections


@pytest.mark.parametrize("last_words", [b"", sized(b"", b"HTTP/1.1 408 Timeout\r\n")])
def test_a_connection_that_the_server_gave_up_while_the_loop_was_not_running(last_words):
    answered, closed = threading.Event(), threading.Event()

    def serve():
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(sized(HI))
                answered.wait(5)
                connection.sendall(last_words if not closed.is_set() else b"")
            closed.set()

    async def text():
        return (await ask(f"http://127.0.0.1:{listener.getsockname()[1]}")).message.text

    with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner() as runner:
        threading.Thread(target=serve, daemon=True).start()
        assert runner.run(text()) == "Hi"
        answered.set()
        assert closed.wait(5)
        assert runner.run(text()) == "Hi"


async def test_a_request_is_never_sent_twice_unseen(server):
    server.answer(HI, Answer(status=None, then="close"), HI)
    assert [(await ask(server.url)).status for _ in range(2)] == ["completed", "failed"]
    assert len(server.requests) == 2


async def test_an_idle_connection_expires(server, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    await ask(server.answer(HI).url)
    assert await asyncio.to_thread(server.requests[0].hung_up.wait, 5)


def test_a_loop_that_shuts_down_closes_its_connections(server):
    async def main():
        await ask(server.answer(HI).url)

    asyncio.run(main())
    assert server.requests[0].hung_up.wait(5)


@pytest.mark.parametrize("context", [None, server_context()], ids=["plain", "tls"])
async def test_large_bodies_both_ways_with_a_slow_reader(context, monkeypatch, tmp_path):
    trust(monkeypatch, tmp_path)
    prompt, deltas = "é" * 3_000_000, [f"{number:999}" for number in range(2000)]
    with Server(context) as server:
        server.answer(answer(*deltas))
        for _ in range(2):
            arrived = []
            async for event in sources.chat(server.model(), prompt):
                if event.type == "text.delta":
                    arrived.append(event.delta)
                    await asyncio.sleep(0)
            assert arrived == deltas
    assert (server.requests[1].json["messages"][0]["content"], server.connections) == (prompt, 1)


async def test_a_refusal_that_comes_during_the_upload_is_read():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sized(error("Too large."), b"HTTP/1.1 413 X\r\n"))
        await asyncio.Future()

    async with raw_server(refuse) as url:
        assert (await ask(url, "x" * 20_000_000)).error.status == 413


async def test_a_handshake_that_stalls_is_a_connect_timeout_which_may_be_retried():
    async with raw_server(lambda reader, _: reader.read()) as url:
        end = await ask(url.replace("http", "https"), timeouts=Timeouts(connect=0.05))
    assert (end.error.kind, end.error.retryable) == ("timeout", True)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://u:hunter2@127.0.0.1:x", "http://a b"])
async def test_a_bad_url(url):
    end = await ask(url)
    assert (end.error.kind, "hunter2" in end.error.message) == ("invalid-request", False)


async def test_a_url_cannot_write_into_the_request(server):
    await ask(f"{server.answer(HI).url.replace('//', '//me:p%40ss@')}/a b/é")
    await pipelines.complete(server.model(base_url=server.url.replace("//", "//me:p%40ss@"), api_key=""), "?")
    assert server.requests[0].path == "/a%20b/%C3%A9/chat/completions"
    assert server.requests[1].headers["authorization"] == "Basic bWU6cEBzcw=="
    with pytest.raises(MisuseError, match="name that HTTP does not allow"):
        await ask(server.url, headers={"a: b": "c"})


SCRIPTS = {
    "fork": """
loop = asyncio.new_event_loop()
assert ask.run().text == loop.run_until_complete(awaited()).text == "Hi"
if not (child := os.fork()):
    os._exit(not ask.run().text == asyncio.run(awaited()).text == "Hi")
assert os.waitpid(child, 0)[1] == 0
print(ask.run().text)
""",
    "after-main": """
def late():
    threading.main_thread().join()
    cached = pipelines.complete(model, "?", cache=sys.argv[2], record=sys.argv[2] + "/run.jsonl")
    assert asyncio.run(awaited()).text == "Hi"
    print(cached.run().text)
threading.Thread(target=late).start()
""",
    "abandoned-loops": """
def files():
    gc.collect()
    return len(os.listdir("/dev/fd"))
before = files()
for _ in range(20):
    asyncio.new_event_loop().run_until_complete(awaited())
print("Hi" if files() - before < 10 else "leak")
""",
}
PRELUDE = """
import asyncio, gc, os, sys, threading
from rxllm import Model, pipelines
model = Model(id="m", wire="openai-chat", base_url=sys.argv[1])
ask = pipelines.complete(model, "Hello.", max_retries=0)
async def awaited():
    return await ask
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither fork nor /dev/fd")
@pytest.mark.parametrize(("name", "connections"), [("fork", 4), ("after-main", 2), ("abandoned-loops", 20)])
def test_the_life_of_a_process(server, tmp_path, name, connections):
    if name == "after-main" and (3, 12) <= sys.version_info < (3, 12, 3):
        pytest.skip("this Python starts no thread once the main one has ended")
    command = [sys.executable, "-c", PRELUDE + SCRIPTS[name], server.answer(HI).url, str(tmp_path)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (run.stdout, server.connections) == ("Hi\n", connections), run.stderr
