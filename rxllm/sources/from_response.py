from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import StreamError
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.runtime.iterables import Chunks, Pulling, chunks_of
from rxllm.runtime.stream import Stream
from rxllm.transport.http import read_error_body
from rxllm.wires.errors import http_error

if TYPE_CHECKING:
    import httpx


def from_response(response: "httpx.Response") -> Stream[bytes]:
    """An open httpx response, sync or async, which is then closed. An error status fails the step."""
    return Stream(partial(_FromResponse, response))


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
            async with aclosing(chunks_of(reads)) as chunks:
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
