"""Joins the bodies of several connections into one stream of whole events, each of them once."""

import re
from collections.abc import Iterable

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import End, Frame
from rxllm.protocol.limits import Limits
from rxllm.wires.wire import Wire

_LINE_END = re.compile(r"\r\n?|\n")


class EventCursor:
    """Call `restart` before each body but the first. `feed` and `flush` give the new events, as SSE."""

    def __init__(self, wire: Wire, limits: Limits, response_id: str | None) -> None:
        assert wire.deferral
        self._wire, self._read, self._limits = wire, wire.deferral.read, limits
        self.response_id = response_id
        self.sequence: int | None = None  # of the last event that was given
        self.has_ended = False  # the provider has finished with the response, one way or another
        self._has_given_any = False
        self.restart()

    def restart(self) -> None:
        """Forgets the half of an event that the last body may have ended in."""
        self._framer = self._wire.framer(self._limits.event_bytes)
        self._seen_through = self.sequence
        self.has_advanced = False  # this body had a new event
        self.is_pending = False  # this body said only that the work goes on
        self.error: ErrorInfo | None = None  # this body cannot be read

    @property
    def knows_its_place(self) -> bool:
        """False if events came with no sequence numbers, so that a new stream could not go on from them."""
        return self.sequence is not None or not self._has_given_any

    def feed(self, chunk: bytes) -> bytes:
        """The new events that these bytes complete."""
        return self._new_events(self._framer.feed(chunk))

    def flush(self) -> bytes:
        """The new events that the end of the body completes."""
        return self._new_events(self._framer.flush())

    def _new_events(self, items: Iterable[Frame | End]) -> bytes:
        events = []
        for item in items:
            if isinstance(item, Frame):
                events.append(self._take(item, may_be_cut=item.whole_body and bool(self.response_id)))
            elif item.unterminated:
                events.append(self._take(item.unterminated, may_be_cut=True))
            else:
                self.error = item.error
        return "".join(events).encode()

    def _take(self, frame: Frame, may_be_cut: bool) -> str:
        event, response_id, sequence, is_last = self._read(frame, self._limits.json_depth)
        self.response_id = self.response_id or response_id
        if event is None:
            self.is_pending = frame.whole_body
            return ""
        # A server may ignore where we asked it to begin.
        is_repeat = sequence is not None and self._seen_through is not None and sequence <= self._seen_through
        if (may_be_cut or is_repeat) and not is_last:
            return ""
        self._has_given_any = True
        self.has_ended = self.has_ended or is_last
        if sequence is not None:
            self.sequence, self.has_advanced = sequence, True
        return event.data if event.whole_body else _as_sse(event)


def _as_sse(frame: Frame) -> str:
    name = f"event: {frame.event}\n" if frame.event else ""
    return name + "".join([f"data: {line}\n" for line in _LINE_END.split(frame.data)]) + "\n"
