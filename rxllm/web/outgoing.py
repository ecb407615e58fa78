"""Prepares a stream for a client: closes open steps, encrypts or removes private data, and encodes it."""

from collections.abc import Sequence
from typing import Literal

from rxllm.protocol.errors import TRUNCATED, ErrorInfo
from rxllm.protocol.events import Event, StepEnd, TextDelta
from rxllm.protocol.step_tracker import StepTracker
from rxllm.web.encoder import Encoder, EventEncoder
from rxllm.web.formats.ag_ui import AgUi
from rxllm.web.formats.ai_sdk import AiSdk, AiSdk6
from rxllm.web.formats.anthropic import Anthropic
from rxllm.web.formats.openai import OpenAiChat
from rxllm.web.formats.responses import OpenAiResponses
from rxllm.web.notes import Note
from rxllm.web.privacy import PrivacyFilter, Private
from rxllm.web.sealer import Sealer
from rxllm.web.turn import RequestFormat

Format = Literal["events"] | RequestFormat
FORMATS: dict[str, type[Encoder]] = {
    "events": EventEncoder,
    "ai-sdk": AiSdk,
    "ai-sdk-6": AiSdk6,
    "ag-ui": AgUi,
    "openai": OpenAiChat,
    "openai-responses": OpenAiResponses,
    "anthropic": Anthropic,
}

# SSE ends no line at these, but `str.splitlines` does, and so do clients that are built on it.
_LINE_BREAKS = {mark.encode(): b"\\u%04x" % ord(mark) for mark in "\x85\u2028\u2029"}


class Outgoing:
    """Takes events and notes, and collects the payloads that its encoder makes of them."""

    __slots__ = ("__dict__", "_in_public_text", "_tracker", "encoder", "payloads")

    public_outcome: StepEnd

    def __init__(self, encoder: Encoder, reveal: frozenset[Private], sealer: Sealer | None = None) -> None:
        self.encoder, self._sealer = encoder, sealer
        self.payloads: list[bytes] = []
        self._in_public_text = False  # the last event was a text delta that the client may see
        self._privacy = PrivacyFilter(reveal)
        self._tracker = StepTracker((sealer or self._privacy).feed, is_live=False)
        if sealer:
            sealer.emit, sealer.note = self._privacy.feed, encoder.note
        self._privacy.emit, encoder.emit = encoder.feed, self.payloads.append

    def feed(self, item: Event | Note) -> None:
        """Takes the next item."""
        if type(item) is TextDelta and self._in_public_text:  # fast path: no filter changes it
            self._tracker.events.append(item)
            self.encoder.feed(item)
        elif isinstance(item, Note):
            self.encoder.note(item)
        else:
            self._tracker.feed(item)
            self._in_public_text = type(item) is TextDelta and not self._privacy.in_summary

    def end(self, error: ErrorInfo | None = None) -> StepEnd:
        """Ends the stream, and returns its last `step.end` with the private data still in it."""
        tracker = self._tracker
        if error and not (tracker.loop_ended and tracker.outcome):
            outcome = tracker.close(error=error)
        else:
            outcome = (self.encoder.gave_up and tracker.outcome) or tracker.finish(error=TRUNCATED)
        if self._sealer:
            self._sealer.finish()
        self.public_outcome = self._privacy.step_end(outcome)
        self.encoder.finish(self.public_outcome)
        return outcome

    def take(self) -> list[bytes]:
        """The payloads since the last call."""
        payloads = self.payloads.copy()
        self.payloads.clear()
        return payloads


def sse_events(payloads: Sequence[bytes], field: bytes, first_id: int | None = None) -> bytes:
    """Frames payloads, each of which begins with the value of `field`."""
    if first_id is None:
        joined = payloads[0] if len(payloads) == 1 else (b"\n\n%b: " % field).join(payloads)
        body = b"%b: %b\n\n" % (field, joined) if payloads else b""
    else:
        body = b"".join(
            [b"id: %d\n%b: %b\n\n" % (id, field, each) for id, each in enumerate(payloads, first_id)]
        )
    if not body.isascii():
        for mark, escaped in _LINE_BREAKS.items():
            body = body.replace(mark, escaped)
    return body
