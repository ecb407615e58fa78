"""Python's iterators as the source of a stream."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
)
from contextlib import aclosing
from typing import TypeVar

from rxllm.runtime.stage import Producer
from rxllm.runtime.worker import Worker

T = TypeVar("T")
Chunks = AsyncGenerator[bytes, None]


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


async def chunks_of(chunks: Iterable[bytes] | AsyncIterable[bytes]) -> Chunks:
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


READ_BYTES = 64 * 1024
