"""A loopback HTTP server, on its own thread, that answers from a script and can misbehave."""

import asyncio
import json
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from rxllm import Model


@dataclass
class Answer:
    """`body` is bytes, or an iterable of bytes, of seconds to pause and of `threading.Event`s to wait for.

    `then` is how it ends: "end" the body, "close" or "reset" the connection, or "stall".
    With a `status` of None, not even headers are sent.
    """

    body: bytes | Iterable = b""
    status: int | None = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    then: str = "end"


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    method: str
    sent: int = 0
    hung_up: threading.Event = field(default_factory=threading.Event)  # the connection closed

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    def __init__(self, ssl=None):
        self.requests: list[Received] = []
        self.connections = 0
        self._answers: list[Answer | bytes | Callable] = []
        self._ssl = ssl
        self._tasks = set()

    def answer(self, *answers):
        """One answer for each request, the last of them repeated. A function gets the request."""
        self._answers = list(answers)
        return self

    def model(self, wire="openai-chat", **fields):
        defaults = {"provider": "test", "id": "model", "base_url": self.url, "api_key": "test-key"}
        return Model(wire=wire, **defaults | fields)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"{'https' if self._ssl else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listener, started)))
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self, listener, started):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        async with await asyncio.start_server(self._connection, sock=listener, ssl=self._ssl, backlog=2048):
            started.set()
            await self._closing.wait()
            for _ in range(5):  # lets a connection that was just accepted reach its handler
                await asyncio.sleep(0)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks)

    async def _connection(self, reader, writer):
        self.connections += 1
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._tasks.add(asyncio.current_task())
        request = None
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                request = await self._read(reader)
                self.requests.append(request)
                answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
                answer = answer(request) if callable(answer) else answer
                answer = answer if isinstance(answer, Answer) else Answer(answer)
                if not await self._write(answer, request, reader, writer):
                    break
        writer.transport.abort()
        self._tasks.discard(asyncio.current_task())
        if request:
            request.hung_up.set()

    async def _read(self, reader):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        return Received(first.split()[1], headers, body, first.split()[0])

    async def _write(self, answer, request, reader, writer):
        writer.transport.set_write_buffer_limits(1 if self._ssl else 0)  # at 0, TLS would never drain
        if answer.status:
            headers = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
            writer.write(
                f"HTTP/1.1 {answer.status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n".encode()
            )
        for item in [answer.body] if isinstance(answer.body, bytes) else answer.body:
            if isinstance(item, threading.Event):
                while not item.is_set() and not reader.at_eof():
                    await asyncio.sleep(0.002)
            elif not isinstance(item, bytes):
                await asyncio.sleep(item)
            elif item:
                writer.write(b"%x\r\n%b\r\n" % (len(item), item))
                await writer.drain()
                await asyncio.sleep(0)
                request.sent += len(item)
        if answer.then == "end":
            writer.write(b"0\r\n\r\n")
        elif answer.then == "stall":
            await reader.read()
        elif answer.then == "reset" and not writer.is_closing():
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        return answer.then == "end"
