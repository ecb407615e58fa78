"""A stream on its way out of the process: always ended properly, made public, and encoded."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rxllm.protocol.errors import TRUNCATED, ErrorInfo
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.step_tracker import StepTracker
from rxllm.web.ai_sdk import AiSdkEncoder
from rxllm.web.encoder import Encoder, EventEncoder
from rxllm.web.openai import OpenAiEncoder
from rxllm.web.privacy import PrivacyFilter, Private

Format = Literal["events", "ai-sdk", "openai"]
FORMATS: dict[str, type[Encoder]] = {"events": EventEncoder, "ai-sdk": AiSdkEncoder, "openai": OpenAiEncoder}

# SSE ends no line at these, but `str.splitlines` does, and so do clients that are built on it.
_LINE_BREAKS = {mark.encode(): b"\\u%04x" % ord(mark) for mark in "\x85\u2028\u2029"}


class Outgoing:
    def __init__(self, encoder: Encoder, reveal: frozenset[Private]) -> None:
        self.encoder = encoder
        self._payloads: list[bytes] = []
        self._privacy = PrivacyFilter(reveal)
        self._tracker, self._privacy.emit = StepTracker(self._privacy.feed, is_live=False), encoder.feed
        encoder.emit = self._payloads.append
        encoder.start()

    def feed(self, events: Iterable[Event]) -> None:
        feed, encoder = self._tracker.feed, self.encoder
        for event in events:
            feed(event)
            if encoder.gave_up:
                break

    def end(self, error: ErrorInfo | None = None) -> StepEnd:
        """Gives how the stream ended, with nothing taken out."""
        tracker = self._tracker
        if error and not (tracker.loop_ended and tracker.outcome):
            outcome = tracker.close(error=error)
        else:
            outcome = (self.encoder.gave_up and tracker.outcome) or tracker.finish(error=TRUNCATED)
        self.encoder.finish(self._privacy.step_end(outcome))
        return outcome

    def take(self) -> list[bytes]:
        """The payloads since the last call."""
        payloads = self._payloads.copy()
        self._payloads.clear()
        return payloads


def sse_events(payloads: Sequence[bytes], first_id: int | None = None) -> bytes:
    if first_id is not None:
        body = b"".join([b"id: %d\ndata: %b\n\n" % numbered for numbered in enumerate(payloads, first_id)])
    else:
        body = b"data: %b\n\n" % b"\n\ndata: ".join(payloads) if payloads else b""
    if not body.isascii():
        for mark, escaped in _LINE_BREAKS.items():
            body = body.replace(mark, escaped)
    return body
