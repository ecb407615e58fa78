"""Server-sent events, by the WHATWG rules.

Real servers force two departures: an `error:` field is dispatched as an error frame, and a body with no
SSE field at all is handed on whole. An event that the stream ends in is not dispatched; if it looks
finished, it rides on `End`.

Bytes wait until a blank line arrives, and are then decoded and split in one go, so each is touched a
fixed number of times however the reads fall. The limit is on an event's lines, joined by one byte each,
and on what comes before the first field.
"""

import re
from codecs import BOM_UTF8, getincrementaldecoder

from rxllm.parsing.machine import event_too_large, not_utf8
from rxllm.protocol.fragments import End, Frame
from rxllm.protocol.limits import DEFAULT_LIMITS

_FIELDS = ("data", "event", "id", "retry", "error")
_FIELD_LINE = re.compile(rf"(?:\A(?:\xef\xbb\xbf)?|[\r\n])(?:{'|'.join(_FIELDS)})[:\r\n]".encode())
_LONGEST_FIELD_LINE = len(b"\xef\xbb\xbfevent:")
_LEADING_COMMENTS = re.compile(r"(?:\s*^:.*)*\s*", re.MULTILINE)


class SseFramer:
    def __init__(self, max_event_bytes: int = DEFAULT_LIMITS.event_bytes) -> None:
        self._limit = max_event_bytes
        self._pending = bytearray()
        self._after_cr = False
        self._body: bytearray | None = bytearray()  # everything as it came, until a field shows it is SSE
        self._id: str | None = None
        self._retry: int | None = None
        self._event_lines: dict[str, str | None] = {}

    def feed(self, chunk: bytes) -> list[Frame | End]:
        if self._body is not None:
            return self._look_for_field(self._body, chunk)
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_lf_only(chunk)
        pending = self._pending
        cut = chunk.rfind(b"\n\n") + 2
        if cut == 1 and not (pending.endswith(b"\n") and chunk.startswith(b"\n")):
            pending += chunk
            frames: list[Frame | End] = []
        else:
            blocks = pending + chunk[:cut] if pending else chunk[:cut]
            pending[:] = chunk[cut:]
            frames = self._frames(blocks) if len(blocks) <= self._limit else self._frames_within_limit(blocks)
        if len(pending) > self._limit and self._too_large(pending):
            frames.append(event_too_large(self._limit))
        return frames

    def flush(self) -> list[Frame | End]:
        try:
            tail = _decode_cut(self._body or self._pending)
        except UnicodeDecodeError as error:
            return [not_utf8(error)]
        if self._body is not None:
            return _whole_body(tail)
        frames: list[Frame | End] = []
        self._read_block(tail, frames)
        return [
            End(unterminated=frame)
            for frame in frames
            if isinstance(frame, Frame) and frame.data.rstrip().endswith(("}", "[DONE]"))
        ]

    def _look_for_field(self, body: bytearray, chunk: bytes) -> list[Frame | End]:
        searched = max(0, len(body) - _LONGEST_FIELD_LINE)
        body += chunk
        if _FIELD_LINE.search(body, searched, self._limit + 1):
            self._body = None
            return self.feed(bytes(body).removeprefix(BOM_UTF8))
        return [event_too_large(self._limit)] if len(body) > self._limit else []

    def _too_large(self, block: bytes | bytearray) -> bool:
        # A line end on either side belongs to a blank line.
        return len(block) - block.startswith(b"\n") - block.endswith(b"\n") > self._limit

    def _with_lf_only(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        second_half = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return (chunk[1:] if second_half else chunk).replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _frames(self, blocks: bytes | bytearray) -> list[Frame | End]:
        try:
            return self._read(blocks.decode())
        except UnicodeDecodeError as error:
            sound = blocks[: error.start].rpartition(b"\n\n")[0]
            return [*self._read(sound.decode()), not_utf8(error)]

    def _frames_within_limit(self, blocks: bytes | bytearray) -> list[Frame | End]:
        frames: list[Frame | End] = []
        for block in blocks.split(b"\n\n"):
            if self._too_large(block):
                return [*frames, event_too_large(self._limit)]
            frames += self._frames(block)
        return frames

    def _read(self, text: str) -> list[Frame | End]:
        frames: list[Frame | End] = []
        event_lines = self._event_lines
        # Nearly every block is one data line, alone or after an event line that we have seen before.
        for block in text.split("\n\n"):
            head, newline, rest = block.partition("\n")
            if not newline and (data := head.removeprefix("data: ")) != head:
                frames.append(Frame(data, None, self._id, self._retry))
            elif head in event_lines and "\n" not in rest and (data := rest.removeprefix("data: ")) != rest:
                frames.append(Frame(data, event_lines[head], self._id, self._retry))
            elif block:
                self._read_block(block, frames)
        return frames

    def _read_block(self, block: str, frames: list[Frame | End]) -> None:
        event = None
        data: list[str] = []
        errors: list[str] = []
        for line in [*block.split("\n"), ""]:
            field, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if not line:
                if data:
                    frames.append(Frame("\n".join(data), event, self._id, self._retry))
                if errors:
                    frames.append(Frame("\n".join(errors), "error", self._id, self._retry))
                event, data, errors = None, [], []
            elif field == "data":
                data.append(value)
            elif field == "event":
                event = value or None
                if len(self._event_lines) < 64 and len(line) < 128:
                    self._event_lines[line] = event
            elif field == "error":
                errors.append(value)
            elif field == "id" and "\0" not in value:
                self._id = value
            elif field == "retry" and value.isascii() and value.isdigit() and len(value) < 100:
                self._retry = int(value)


def _decode_cut(data: bytes | bytearray) -> str:
    """A stream may be cut inside a character. That makes it short, not invalid."""
    return getincrementaldecoder("utf-8")().decode(data)


def _whole_body(body: str) -> list[Frame | End]:
    body = body.removeprefix("\ufeff")
    if body.lstrip().startswith(":"):  # a gateway's keep-alives, while it waited for a plain answer
        body = _LEADING_COMMENTS.sub("", body, count=1)
    cut_in_first_field = any(field.startswith(body.strip()) for field in _FIELDS)
    return [] if cut_in_first_field else [Frame(body, whole_body=True)]
