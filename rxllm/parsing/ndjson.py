"""Newline-delimited JSON: one frame a line.

The first line decides what the body is. Unless it is a whole JSON object, the body is something else (an
HTML page, pretty-printed JSON) and is handed on whole. A last line with no newline is passed on in
`End.unterminated`, if it looks finished.
"""

from codecs import BOM_UTF8, getincrementaldecoder

from rxllm.parsing.call_arguments import is_whole
from rxllm.parsing.machine import event_too_large, not_utf8
from rxllm.protocol.fragments import End, Frame
from rxllm.protocol.limits import DEFAULT_LIMITS


class NdjsonFramer:
    __slots__ = ("_in_lines", "_limit", "_pending")

    def __init__(self, max_event_bytes: int = DEFAULT_LIMITS.event_bytes) -> None:
        self._limit = max_event_bytes
        self._pending = bytearray()
        self._in_lines: bool | None = None  # unknown until a line that is not blank has ended

    def feed(self, chunk: bytes) -> list[Frame | End]:
        frames: list[Frame | End] = []
        if self._in_lines is None:
            chunk = self._read_first_line(chunk, frames)
        if self._in_lines:
            *lines, chunk = chunk.split(b"\n")
            if lines and self._pending:
                lines[0] = bytes(self._pending) + lines[0]
                self._pending.clear()
            self._read_lines(lines, frames)
        self._pending += chunk
        if len(self._pending) > self._limit:
            frames.append(event_too_large(self._limit))
        return frames

    def flush(self) -> list[Frame | End]:
        try:
            # A stream may be cut inside a character. That makes it short, not invalid.
            tail = getincrementaldecoder("utf-8-sig")().decode(self._pending).strip()
        except UnicodeDecodeError as error:
            return [not_utf8(error)]
        if self._in_lines:
            return [End(unterminated=Frame(tail))] if tail.endswith("}") else []
        return [Frame(tail, whole_body=True)] if tail else []

    def _read_first_line(self, chunk: bytes, frames: list[Frame | End]) -> bytes:
        """Gives what is left of the chunk."""
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            self._pending += chunk[start:end]
            if len(self._pending) > self._limit:
                return b""
            if line := bytes(self._pending).removeprefix(BOM_UTF8).strip():
                self._in_lines = line.startswith(b"{") and is_whole(line.decode(errors="replace"))
                if not self._in_lines:
                    return chunk[end:]
                self._pending.clear()
                self._read_lines([line], frames)
                return chunk[end:]
            self._pending.clear()
            start = end + 1
        return chunk[start:]

    def _read_lines(self, lines: list[bytes], frames: list[Frame | End]) -> None:
        for line in lines:
            if len(line) > self._limit:
                return frames.append(event_too_large(self._limit))
            try:
                if text := line.decode().strip():
                    frames.append(Frame(text))
            except UnicodeDecodeError as error:
                return frames.append(not_utf8(error))
