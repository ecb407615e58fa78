import asyncio
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import StreamError
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.protocol.transport import Receive
from rxllm.runtime.iterables import Chunks, Pulling, chunks_of
from rxllm.runtime.stream import Stream
from rxllm.transport.bodies import ZLIB_ENCODINGS, Inflater, encoding_of, error_body
from rxllm.wires.errors import http_error

if TYPE_CHECKING:
    import httpx


def from_response(response: "httpx.Response") -> Stream[bytes]:
    """The body of an httpx response, which is then closed. An error status fails the step.

    Args:
        response: An open response, sync or async.

    Example:
        ```python
        import httpx

        from rxllm import pipelines, sinks, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        source = sources.from_response(httpx.Response(200, content=body))
        message = await source.pipe(pipelines.decode("openai-chat"), sinks.final_message())
        assert message.text == "Hi"
        ```
    """
    return Stream(partial(_FromResponse, response))


class _FromResponse(Pulling[bytes]):
    def __init__(self, response: Any) -> None:
        self._response, self._is_async = response, hasattr(response.stream, "__aiter__")
        super().__init__(self._body)

    def start(self) -> None:
        super().start()
        if self.task:  # a task that is cancelled before it starts never reaches the `finally` in `_body`
            self.task.add_done_callback(self._close_if_unread)

    def _close_if_unread(self, _: object) -> None:
        if not self._response.is_closed:
            self.flow.spawn(self._close_response())

    async def _body(self) -> Chunks:
        response = self._response
        try:
            async with aclosing(self._decompressed()) as chunks:
                if not response.is_success:
                    body = await error_body(partial(_push, chunks), DEFAULT_LIMITS.error_body_bytes)
                    raise StreamError(http_error(response.status_code, response.headers, body))
                async for chunk in chunks:
                    yield chunk
        finally:
            await self._close_response()

    async def _decompressed(self) -> Chunks:
        response, encoding = self._response, encoding_of(self._response.headers)
        inflater = None
        if encoding in ZLIB_ENCODINGS and not response.is_stream_consumed:
            inflater = Inflater(encoding)  # httpx would decompress each read whole, however large
            reads = response.aiter_raw() if self._is_async else response.iter_raw()
        else:
            reads = response.aiter_bytes() if self._is_async else response.iter_bytes()
        async with aclosing(chunks_of(reads)) as chunks:
            async for chunk in chunks:
                if inflater is None:
                    yield chunk
                    continue
                for piece in inflater.feed(chunk):
                    yield piece
                    await asyncio.sleep(0)

    async def _close_response(self) -> None:
        if self._is_async:
            await self._response.aclose()
        else:
            self._response.close()


async def _push(chunks: Chunks, receive: Receive) -> None:
    async for chunk in chunks:
        if not receive(chunk):
            return
