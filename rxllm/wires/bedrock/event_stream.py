"""AWS's binary event stream.

    total length (4) | length of headers (4) | CRC-32 of those (4) | headers | payload | CRC-32 of all (4)

botocore has a parser, but it copies the rest of its buffer after each frame, and says nothing of a frame
that was cut. A body that is text (a plain JSON answer, a proxy's page) is handed to the SSE framer.
"""

from functools import lru_cache
from struct import Struct
from zlib import crc32

from rxllm.parsing.machine import event_too_large, not_utf8
from rxllm.parsing.sse import SseFramer
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import End, Frame
from rxllm.protocol.json import JsonError, dumps, loads
from rxllm.protocol.limits import DEFAULT_LIMITS

_PRELUDE = Struct(">III")
_CHECKSUM = Struct(">I")
_EMPTY_FRAME = 16
_STRING, _BYTES = 7, 6
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of the other types of header value
_MAX_CACHED_HEADERS = 512

_CUT = End(ErrorInfo("truncated-stream", "The stream ended in the middle of a frame.", retryable=True))


class EventStreamFramer:
    __slots__ = ("_limit", "_needed", "_pending", "_text")

    def __init__(self, max_event_bytes: int = DEFAULT_LIMITS.event_bytes) -> None:
        self._limit = max_event_bytes
        self._pending = bytearray()
        self._needed = 0  # the size at which `_pending` is worth another look
        self._text: SseFramer | None = None

    def feed(self, chunk: bytes) -> list[Frame | End]:
        # No text starts below a tab, and no frame is long enough to start with one.
        if not self._needed and not self._text and chunk >= b"\t":
            self._text = SseFramer(self._limit)
        if self._text:
            return self._text.feed(chunk)
        if self._pending:
            self._pending += chunk
            if len(self._pending) < self._needed:
                return []
            chunk = bytes(self._pending)
        return self._read(chunk) if chunk else []

    def flush(self) -> list[Frame | End]:
        if self._text:
            return self._text.flush()
        return [_CUT] if self._pending else []

    def _read(self, data: bytes) -> list[Frame | End]:
        frames: list[Frame | End] = []
        at, size = 0, len(data)
        self._needed = _PRELUDE.size
        while at + 12 <= size:
            length, header_length, prelude_checksum = _PRELUDE.unpack_from(data, at)
            if crc32(data[at : at + 8]) != prelude_checksum:
                return [*frames, _corrupt("the checksum of a frame's length is wrong")]
            if length > self._limit:
                return [*frames, event_too_large(self._limit)]
            if length < header_length + _EMPTY_FRAME:
                return [*frames, _corrupt("a frame is shorter than its headers")]
            if at + length > size:
                self._needed = length
                break
            payload, end = at + 12 + header_length, at + length - 4
            if crc32(data[at:end]) != _CHECKSUM.unpack_from(data, end)[0]:
                return [*frames, _corrupt("the checksum of a frame is wrong")]
            try:
                read = _cached_headers if header_length <= _MAX_CACHED_HEADERS else _headers
                headers, text = read(data[at + 12 : payload]), data[payload:end].decode()
            except UnicodeDecodeError as error:
                return [*frames, not_utf8(error)]
            except LookupError:
                return [*frames, _corrupt("the headers of a frame cannot be read")]
            if headers.get(":message-type", "event") == "event":
                frames.append(Frame(text, headers.get(":event-type")))
            else:
                frames.append(_error(headers, text))
            at += length
        self._pending[:] = data[at:]
        return frames


def _headers(block: bytes) -> dict[str, str]:
    """The headers whose values are strings."""
    headers = {}
    at = 0
    while at < len(block):
        name_end = at + 1 + block[at]
        name, kind, value = block[at + 1 : name_end].decode(), block[name_end], name_end + 1
        if kind in (_STRING, _BYTES):
            at = value + 2 + int.from_bytes(block[value : value + 2])
        else:
            at = value + _FIXED_SIZES[kind]
        if at > len(block):
            raise IndexError(name)
        if kind == _STRING:
            headers[name] = block[value + 2 : at].decode()
    return headers


_cached_headers = lru_cache(maxsize=64)(_headers)  # every event of one type has the same block


def _error(headers: dict[str, str], payload: str) -> Frame:
    """An exception has its name in a header and its message in the payload. An error has both in headers."""
    try:
        detail = loads(payload)
    except JsonError:
        detail = headers.get(":error-message") or payload
    name = headers.get(":exception-type") or headers.get(":error-code")
    return Frame(dumps({"__type": name, "error": detail}).decode(), "error")


def _corrupt(why: str) -> End:
    return End(ErrorInfo("invalid-response", f"The event stream is corrupt: {why}."))
