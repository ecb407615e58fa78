"""One HTTP/1.1 connection. The socket's callback parses what arrived and pushes the body to its reader.

The task that made the request sleeps meanwhile. It is woken for the head, for a pause, and for the end.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from rxllm.protocol.transport import Receive
from rxllm.runtime.loops import resolve
from rxllm.transport.http1.tls import Tls

READ_BYTES = 64 * 1024  # also how much of a body may wait for a paused reader before reading stops
_WRITE_BYTES = 256 * 1024
_MOST_FRAMING_BYTES = 256 * 1024  # of headers or trailers, with no byte of body among them


class Connection(asyncio.BufferedProtocol):
    """Carries one request at a time. `buffer` is shared, since each read is used up before the next."""

    __slots__ = (
        "__dict__",
        "_body",
        "_buffer",
        "_ended_layer",
        "_framing_bytes",
        "_layers",
        "_parser",
        "_receive",
    )

    def __init__(self, sock: socket.socket, buffer: memoryview) -> None:
        self._socket, self._buffer = sock, buffer
        self._loop = asyncio.get_running_loop()
        self._layers: tuple[Tls, ...] = ()  # the proxy's if it has one, then the server's
        self._ended_layer: Tls | None = None
        self._body: list[bytes] = []  # parsed, and not yet pushed
        self.on_body = self._body.append
        self._receive: Receive | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_closed = self._is_paused = self._is_write_blocked = False
        self._error: BaseException | None = None
        self.is_complete = False
        self._expect_response()
        self._new_parser()

    # For the task that makes the request

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Shakes hands, inside any TLS that the connection already has."""
        self._expect_response()
        self._new_parser()  # a proxy's answer to CONNECT never ends
        layer = Tls(context, host, self._layers[-1].write if self._layers else self._send, self._tls_changed)
        self._layers += (layer,)
        layer.decrypt(b"")
        await self._until(lambda: layer.is_established)

    async def request(self, head: bytes, body: bytes = b"") -> None:
        """Returns once `status` and `headers` have arrived."""
        self._expect_response()
        self._write(head + body[:_WRITE_BYTES])
        if len(body) <= _WRITE_BYTES or self._is_closed:
            self._is_sent = True
            return await self._until(lambda: self._has_head)
        # A server may refuse a large body and hang up. If a write then fails, the loop closes its socket
        # without reading the refusal, so we read it through a duplicate.
        with self._socket.dup() as duplicate:
            try:
                await self._upload_rest(body)
            except ConnectionError:
                with suppress(OSError):
                    self.buffer_updated(duplicate.recv_into(self._buffer))
                if not self._has_head:
                    raise

    async def _upload_rest(self, body: bytes) -> None:
        for start in range(_WRITE_BYTES, len(body), _WRITE_BYTES):
            await asyncio.sleep(0)
            await self._until(lambda: self._has_head or not (self._is_write_blocked or self._is_closed))
            if self._has_head:  # a refusal, as a rule
                return
            self._write(memoryview(body)[start : start + _WRITE_BYTES])
        self._is_sent = True
        await self._until(lambda: self._has_head)

    async def push(self, receive: Receive) -> bool:
        """As `PushingReply.push`."""
        self._receive = receive
        try:
            if self._is_paused and not self._is_closed:
                self._is_paused = False
                self._transport.resume_reading()
            self._chunks_waiting = 0
            if self._body:
                self.buffer_updated(0)  # pushes what has been waiting
            await self._until(lambda: self._receive is None or self.is_complete)
            if self._reader_error:
                raise self._reader_error
            return self._receive is not None
        finally:
            self._receive = None

    @property
    def is_reusable(self) -> bool:
        """Whether the exchange has ended cleanly on both sides."""
        is_done = self.is_complete and self._is_sent and self._keeps_alive
        return is_done and not (self._is_closed or self._is_paused or self._transport.get_write_buffer_size())

    def is_quiet(self) -> bool:
        """Whether an idle connection is still open. The loop may not have seen the server close it yet."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return not self._is_closed
        except OSError:
            pass
        return False

    def abort(self, error: BaseException | None = None) -> None:
        """Closes at once, without waiting for the peer. What has been parsed can still be pushed."""
        if not self._is_closed:
            self._is_closed, self._error = True, error
            self._transport.abort()
            self._wake()

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if self._is_closed:
                stage = "in the middle of the response" if self._has_head else "before it answered"
                raise self._error or ConnectionError(f"The server closed the connection {stage}.")
            self._waiter = self._loop.create_future()
            await self._waiter

    def _wake(self) -> None:
        if self._waiter:
            resolve(self._waiter)

    def _expect_response(self) -> None:
        self.status = self._framing_bytes = self._chunks_waiting = 0
        self.headers: dict[str, str] = {}
        self._has_head = self._is_sent = self.is_complete = self._keeps_alive = False
        self._reader_error: BaseException | None = None
        self._body.clear()

    def _new_parser(self) -> None:
        self._parser = HttpResponseParser(self)
        # Small servers bend these rules, and other clients let them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def _write(self, data: bytes | memoryview) -> None:
        if not self._is_closed:
            (self._layers[-1].write if self._layers else self._send)(data)

    def _send(self, data: bytes | memoryview) -> None:
        if not self._is_closed:
            self._transport.write(data)

    def _tls_changed(self) -> None:
        self._ended_layer = next((layer for layer in self._layers if layer.has_ended), None)
        self._wake()

    # Called by the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data: bytes | memoryview = self._buffer[:nbytes]
        for layer in self._layers:
            data = layer.decrypt(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.abort(ConnectionError(f"The response is not valid HTTP: {type(error).__name__}: {error}"))
        body, receive = self._body, self._receive
        if body and receive is not None:
            chunk, self._framing_bytes = b"".join(body), 0
            body.clear()
            try:
                if not receive(chunk):
                    self._stop_pushing(None)
            except (Exception, asyncio.CancelledError) as error:  # it belongs to the task, not to the socket
                self._stop_pushing(error)
        else:
            self._limit_backlog(nbytes)
        if self._ended_layer is not None:
            self.connection_lost(self._ended_layer.error)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._has_head and not (exc or self._is_closed):
            is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
            if not is_chunked and "content-length" not in self.headers:
                self.is_complete = True  # such a body ends with its connection
        self.abort(exc)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def pause_writing(self) -> None:
        self._is_write_blocked = True

    def resume_writing(self) -> None:
        self._is_write_blocked = False
        self._wake()

    def _limit_backlog(self, nbytes: int) -> None:
        """For a read that gave the reader nothing: it had no body in it, or the reader has paused."""
        if len(self._body) > self._chunks_waiting:
            self._chunks_waiting, self._framing_bytes = len(self._body), 0
            if not (self.is_complete or self._is_closed) and sum(map(len, self._body)) >= READ_BYTES:
                self._is_paused = True
                self._transport.pause_reading()
            return
        self._framing_bytes += nbytes
        if self._framing_bytes > _MOST_FRAMING_BYTES:
            self.abort(ConnectionError(f"The response has over {_MOST_FRAMING_BYTES:,} bytes of headers."))

    def _stop_pushing(self, error: BaseException | None) -> None:
        self._receive, self._reader_error = None, error
        self._wake()

    # Called by the parser, as is `on_body`

    def on_message_begin(self) -> None:
        if self.is_complete:  # nobody asked for this one. Raising stops the parser and ends the connection.
            raise ConnectionError

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_head:
            self.headers[name.decode("latin-1").lower()] = value.decode(errors="replace").strip()

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        if self.status < 200:  # such as 100 Continue: the real head follows
            self.headers.clear()
        else:
            self._has_head = True
            self._wake()

    def on_message_complete(self) -> None:
        if self._has_head:
            self.is_complete, self._keeps_alive = True, self._parser.should_keep_alive()
            self._wake()
