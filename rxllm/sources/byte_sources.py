"""Streams of somebody else's bytes, to pipe into `pipelines.decode`."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import aclosing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.worker import Worker
from rxllm.sources.http import read_error_body
from rxllm.wires.errors import http_error

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
Chunks = AsyncGenerator[bytes, None]

_READ_BYTES = 64 * 1024
_IN_MEMORY: tuple[type[Iterable[bytes]], ...] = (list, tuple, deque, type(iter([])), type(iter(())))


def from_bytes(chunks: bytes | Iterable[bytes] | AsyncIterable[bytes]) -> Stream[bytes]:
    """A whole body, or its chunks from a sync or async iterable. An iterator is closed when reading ends."""
    if isinstance(chunks, str):
        raise MisuseError("from_bytes takes bytes, not a str. Encode it, or use from_file for a path.")
    if isinstance(chunks, bytes | bytearray | memoryview):
        body = bytes(chunks)
        return from_bytes([body[at : at + _READ_BYTES] for at in range(0, len(body), _READ_BYTES)])
    if isinstance(chunks, _IN_MEMORY):
        return Stream(partial(_FromMemory, chunks))
    return Stream(partial(Pulling, partial(_chunks_of, chunks)))


def from_file(path: str | PathLike[str]) -> Stream[bytes]:
    """A captured response body. A missing file raises at once."""
    Path(path).stat()

    def read() -> Iterator[bytes]:
        with open(path, "rb", buffering=0) as file:
            yield from iter(partial(file.read, _READ_BYTES), b"")

    return Stream(partial(Pulling, lambda: _chunks_of(read())))


def from_response(response: "httpx.Response") -> Stream[bytes]:
    """An open httpx response, sync or async, which is then closed. An error status fails the step."""
    return Stream(partial(_FromResponse, response))


class _FromMemory(Producer[bytes]):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks

    async def produce(self) -> None:
        holds, since_pause = self.flow.holds, 0
        for chunk in self._chunks:
            if holds:
                await self.flow.ready()
            self.emit(chunk)
            if self.closed:
                return
            if (since_pause := since_pause + len(chunk)) >= _READ_BYTES:
                since_pause = 0
                await asyncio.sleep(0)


class Pulling(Producer[T]):
    """Reads an async generator, as fast as its items are consumed."""

    def __init__(self, chunks: Callable[[], AsyncGenerator[T, None]]) -> None:
        self._chunks = chunks

    def cancel(self) -> None:
        # From inside an emission the loop below ends by itself, and cancelling would break its clean-up.
        if self.task is not asyncio.current_task():
            super().cancel()

    async def produce(self) -> None:
        async with aclosing(self._chunks()) as chunks:
            async for chunk in chunks:
                self.emit(chunk)
                if self.closed:
                    return
                if self.flow.holds:
                    await self.flow.ready()


class _FromResponse(Pulling[bytes]):
    def __init__(self, response: Any) -> None:
        self._response, self._is_async = response, hasattr(response.stream, "__aiter__")
        super().__init__(self._body)

    def start(self) -> None:
        super().start()
        if self.task:  # it may be cancelled before it has begun, so it cannot be left to do the closing
            self.task.add_done_callback(self._close_if_unread)

    def _close_if_unread(self, _: object) -> None:
        if not self._response.is_closed:
            self.flow.spawn(self._close_response())

    async def _body(self) -> Chunks:
        response = self._response
        reads = response.aiter_bytes() if self._is_async else response.iter_bytes()
        try:
            async with aclosing(_chunks_of(reads)) as chunks:
                if not response.is_success:
                    body = await read_error_body(lambda: anext(chunks, b""), DEFAULT_LIMITS.error_body_bytes)
                    raise StreamError(http_error(response.status_code, response.headers, body))
                async for chunk in chunks:
                    yield chunk
        finally:
            await self._close_response()

    async def _close_response(self) -> None:
        if self._is_async:
            await self._response.aclose()
        else:
            self._response.close()


async def _chunks_of(chunks: Iterable[bytes] | AsyncIterable[bytes]) -> Chunks:
    iterator: AsyncIterator[bytes] = (
        aiter(chunks) if isinstance(chunks, AsyncIterable) else _in_thread(chunks)
    )
    try:
        async for chunk in iterator:
            yield chunk
    finally:
        if close := getattr(iterator, "aclose", None):
            await close()


async def _in_thread(chunks: Iterable[bytes]) -> Chunks:
    """A sync iterator may block, so it is advanced on a thread, one chunk for each that is wanted."""
    iterator, worker = iter(chunks), Worker("rxllm-reader")
    try:
        while (chunk := await worker.call(lambda: next(iterator, None))) is not None:
            yield chunk
    finally:
        worker.close(iterator.close if isinstance(iterator, Generator) else None)
