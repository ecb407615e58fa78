"""What every HTTP client does with a body: decompress it, read an error from it, or read it to its end."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress

from rxllm.protocol.errors import ErrorInfo, StreamError, transport_failure
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import PushingReply, Receive

ACCEPT_ENCODING = "gzip, deflate"
ZLIB_ENCODINGS = ("gzip", "x-gzip", "deflate")

_PIECE_BYTES = 64 * 1024
_ERROR_BODY_SECONDS = 5
# The end of a body trails the wire's last event. Reading it keeps the connection; waiting long would not pay.
_DRAIN_SECONDS = 0.1


async def error_body(push: Callable[[Receive], Awaitable[object]], limit: int) -> bytes:
    """As much of the body of an error status as comes soon."""
    body = bytearray()

    def collect(chunk: bytes) -> bool:
        body.extend(chunk)
        return len(body) < limit

    try:
        async with asyncio.timeout(_ERROR_BODY_SECONDS):
            await push(collect)
    except Exception as error:
        if not transport_failure(error):  # the status already says what went wrong, so a break is no news
            raise
    return bytes(body[:limit])


def is_whole(outcome: StepEnd | None) -> bool:
    """Whether the provider finished its answer."""
    return outcome is not None and outcome.status in ("completed", "incomplete")


async def drain(reply: PushingReply) -> None:
    """Reads what follows the last event, if it comes soon, so that the connection can be used again."""
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await reply.push(lambda _: True)


def encoding_of(headers: Mapping[str, str]) -> str:
    """The content-encoding of a response, in lower case."""
    return headers.get("content-encoding", "").strip().lower()


def decompressed(reply: PushingReply) -> PushingReply:
    """Undoes the content-encoding. A value that names no compression, such as "utf-8", is ignored."""
    if "content-encoding" in reply.headers:
        for encoding in reversed(encoding_of(reply.headers).split(",", 3)):
            if encoding.strip() in (*ZLIB_ENCODINGS, "br", "zstd", "compress"):
                reply = _Decompressing(reply, Inflater(encoding.strip()))
    return reply


class Inflater:
    """Decompresses in pieces of bounded size, since one read may expand a thousandfold."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The pieces that `data` expands to. Take them all before the next call."""
        if self._encoding not in ZLIB_ENCODINGS:
            raise self._unreadable(f"only {ACCEPT_ENCODING} were asked for")
        may_have_more = False
        while data or may_have_more:
            if self._stream is None:
                # Some servers send "deflate" without zlib's header, whose first byte ends in 8.
                is_bare = self._encoding == "deflate" and data[0] & 0x0F != 8
                self._stream = zlib.decompressobj(-zlib.MAX_WBITS if is_bare else zlib.MAX_WBITS | 32)
            stream = self._stream
            try:
                piece = stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise self._unreadable(error) from None
            data, may_have_more = stream.unconsumed_tail, len(piece) == _PIECE_BYTES
            if stream.eof:  # another gzip member may follow
                self._stream, data, may_have_more = None, stream.unused_data, False
            if piece:
                yield piece

    def _unreadable(self, why: object) -> StreamError:
        message = f"Cannot decode the content-encoding {self._encoding}: {why}."
        return StreamError(ErrorInfo("invalid-response", message))


class _Decompressing:
    def __init__(self, reply: PushingReply, inflater: Inflater) -> None:
        self._reply, self.status, self.headers = reply, reply.status, reply.headers
        self._inflater = inflater
        self._pieces: Iterator[bytes] = iter(())

    async def push(self, receive: Receive) -> bool:
        wanted = True

        def push_pieces() -> bool:
            """Returns False with pieces left over if the reader pauses, or the event loop needs a turn."""
            nonlocal wanted
            for piece in self._pieces:
                wanted = receive(piece)
                if not wanted or len(piece) == _PIECE_BYTES:
                    return False
            return True

        def inflate(chunk: bytes) -> bool:
            self._pieces = self._inflater.feed(chunk)
            return push_pieces()

        while wanted:
            if push_pieces() and await self._reply.push(inflate):
                return True
            await asyncio.sleep(0)
        return False

    async def close(self, outcome: StepEnd | None) -> None:
        await self._reply.close(outcome)
