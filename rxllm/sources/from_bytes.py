import asyncio
from collections import deque
from collections.abc import AsyncIterable, Iterable
from functools import partial

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.iterables import READ_BYTES, Pulling, chunks_of
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream

_IN_MEMORY: tuple[type[Iterable[bytes]], ...] = (list, tuple, deque, type(iter([])), type(iter(())))


def from_bytes(chunks: bytes | Iterable[bytes] | AsyncIterable[bytes]) -> Stream[bytes]:
    """The bytes of a response that you already have, or that another client reads.

    Args:
        chunks: A whole body, or a sync or async iterable of its chunks, which is closed when reading ends.

    Example:
        ```python
        from rxllm import pipelines, sinks, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        message = await sources.from_bytes(body).pipe(pipelines.decode("openai-chat"), sinks.final_message())
        assert message.text == "Hi"
        ```
    """
    if isinstance(chunks, str):
        raise MisuseError("from_bytes takes bytes, not a str. Encode it, or use from_file for a path.")
    if isinstance(chunks, bytes | bytearray | memoryview):
        body = bytes(chunks)
        return from_bytes([body[at : at + READ_BYTES] for at in range(0, len(body), READ_BYTES)])
    if isinstance(chunks, _IN_MEMORY):
        return Stream(partial(_FromMemory, chunks))
    return Stream(partial(Pulling, partial(chunks_of, chunks)))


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
            if (since_pause := since_pause + len(chunk)) >= READ_BYTES:
                since_pause = 0
                await asyncio.sleep(0)
