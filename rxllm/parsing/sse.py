"""Server-sent events, by the WHATWG rules.

Real servers force two departures: an `error:` field or a bare JSON error is dispatched as an error frame,
and a body with no SSE field at all is handed on whole. An event that the stream ends in is not dispatched;
if it looks finished, it is passed on in `End.unterminated`.

Bytes wait until a blank line arrives, and are then split in one go, so each is touched a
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
_OPENING = re.compile(rb"(?:event: ?([\w.-]{1,100})\n)?data: ")
_BARE_ERROR = re.compile(r'\s*\{\s*"error"\s*:')
_LONGEST_FIELD_LINE = len(b"\xef\xbb\xbfevent:")
_CR = ord("\r")  # `in` finds a number in bytes several times faster than it finds bytes
_SMALL_READ = 1 << 12
_LARGE_EVENT = 1 << 16
_LEADING_COMMENTS = re.compile(r"(?:\s*^:.*)*\s*", re.MULTILINE)


class SseFramer:
    __slots__ = (
        "__dict__",
        "_after_cr",
        "_body",
        "_event",
        "_id",
        "_opening",
        "_pending",
        "_retry",
        "_small",
    )

    def __init__(self, max_event_bytes: int = DEFAULT_LIMITS.event_bytes) -> None:
        self._limit = max_event_bytes
        self._small = min(max_event_bytes, _SMALL_READ)
        self._pending = bytearray()
        self._after_cr = False
        self._body: bytearray | None = bytearray()  # everything as it came, until a field shows it is SSE
        self._id: str | None = None
        self._retry: int | None = None
        self._opening = b"data: "
        self._event: str | None = None  # the one that `_opening` names

    def feed(self, chunk: bytes) -> list[Frame | End]:
        if self._body is not None:
            return self._look_for_field(self._body, chunk)
        if self._after_cr or _CR in chunk:
            chunk = self._with_lf_only(chunk)
        pending = self._pending
        if not pending and len(chunk) < self._small:
            # A model writes more slowly than we read, so most reads hold exactly one event.
            data, _, rest = chunk.removeprefix(self._opening).partition(b"\n")
            if rest == b"\n" and len(data) + 2 < len(chunk):
                try:
                    return [Frame(data.decode(), self._event, self._id, self._retry)]
                except UnicodeDecodeError:
                    pass  # reported below
        cut = chunk.rfind(b"\n\n") + 2
        if cut == 1 and not (pending.endswith(b"\n") and chunk.startswith(b"\n")):
            pending += chunk
            frames: list[Frame | End] = []
        else:
            if pending and len(pending) > _LARGE_EVENT and (frames := self._end_large_event(chunk)):
                return frames
            blocks = b"".join((pending, chunk[:cut])) if pending else chunk[:cut]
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

    def _end_large_event(self, chunk: bytes) -> list[Frame | End]:
        """Decodes one long line of data in place, as copying megabytes is slow. Other events give []."""
        pending, end = self._pending, chunk.find(b"\n")
        opening = _OPENING.match(bytes(pending[:200]))
        one_line = opening and pending.find(b"\n", opening.end()) < 0 and chunk.startswith(b"\n\n", end)
        if not opening or not one_line or len(pending) + end > self._limit:
            return []
        pending += chunk[:end]
        del pending[: opening.end()]  # a bytearray drops its start without a copy
        try:
            frame = Frame(pending.decode(), _event_of(opening), self._id, self._retry)
        except UnicodeDecodeError as error:
            return [not_utf8(error)]
        finally:
            pending.clear()
        after_cr, self._after_cr = self._after_cr, False  # the chunk's line ends are already mended
        rest = self.feed(chunk[end + 2 :])
        self._after_cr = after_cr
        return [frame, *rest]

    def _too_large(self, block: bytes | bytearray) -> bool:
        # A line end on either side belongs to a blank line.
        return len(block) - block.startswith(b"\n") - block.endswith(b"\n") > self._limit

    def _with_lf_only(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        second_half = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return (chunk[1:] if second_half else chunk).replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _frames(self, blocks: bytes) -> list[Frame | End]:
        """Nearly all blocks of a read open alike and hold one line of data, so one split finds their data."""
        if not blocks.startswith(self._opening):
            middle = blocks.rfind(b"\n\n", 0, len(blocks) // 2)
            if usual := _OPENING.match(blocks, middle + 2 if middle >= 0 else 0):
                self._opening, self._event = usual[0], _event_of(usual)
        opening, event = self._opening, self._event
        frames: list[Frame | End] = []
        rests = blocks.split(b"\n\n" + opening)
        rests[-1] = rests[-1][:-2]
        if rests[0].startswith(opening):
            rests[0] = rests[0][len(opening) :]
        elif not self._read_blocks(rests.pop(0), frames):
            return frames
        for rest in rests:
            try:
                if "\n" not in (data := rest.decode()):
                    frames.append(Frame(data, event, self._id, self._retry))
                    continue
            except UnicodeDecodeError:
                pass  # reported below, after any valid blocks before it
            if not self._read_blocks(opening + rest, frames):
                break
        return frames

    def _frames_within_limit(self, blocks: bytes) -> list[Frame | End]:
        frames: list[Frame | End] = []
        for block in blocks.split(b"\n\n"):
            if self._too_large(block):
                return [*frames, event_too_large(self._limit)]
            if not self._read_blocks(block, frames):
                break
        return frames

    def _read_blocks(self, blocks: bytes, frames: list[Frame | End]) -> bool:
        """Whether they were all valid UTF-8."""
        try:
            for block in blocks.split(b"\n\n"):
                opening = _OPENING.match(block)
                if opening and "\n" not in (data := block[opening.end() :].decode()):
                    frames.append(Frame(data, _event_of(opening), self._id, self._retry))
                else:
                    self._read_block(block.decode(), frames)
        except UnicodeDecodeError as error:
            frames.append(not_utf8(error))
            return False
        return True

    def _read_block(self, block: str, frames: list[Frame | End]) -> None:
        if _BARE_ERROR.match(block):  # Google writes an error in mid-stream as plain JSON, outside any field
            frames.append(Frame(block, "error", self._id, self._retry))
            return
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
            elif field == "error":
                errors.append(value)
            elif field == "id" and "\0" not in value:
                self._id = value
            elif field == "retry" and value.isascii() and value.isdigit() and len(value) < 100:
                self._retry = int(value)


def _event_of(opening: re.Match[bytes]) -> str | None:
    return opening[1].decode() if opening[1] else None


def _decode_cut(data: bytes | bytearray) -> str:
    """A stream may be cut inside a character. That makes it short, not invalid."""
    return getincrementaldecoder("utf-8")().decode(data)


def _whole_body(body: str) -> list[Frame | End]:
    body = body.removeprefix("\ufeff")
    if body.lstrip().startswith(":"):  # a gateway's keep-alives, while it waited for a plain answer
        body = _LEADING_COMMENTS.sub("", body, count=1)
    cut_in_first_field = any(field.startswith(body.strip()) for field in _FIELDS)
    return [] if cut_in_first_field else [Frame(body, whole_body=True)]
