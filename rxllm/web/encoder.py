"""What the formats share. An encoder emits one line of JSON for each server-sent event.

The same events always give the same number of payloads, which is what lets a client resume by counting.
"""

from typing import Any, ClassVar

import msgspec

from rxllm.parsing.machine import Machine
from rxllm.protocol.events import (
    Event,
    StepEnd,
    StepStart,
    TextDelta,
    ToolProgress,
    innermost,
    with_innermost,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import File, Image
from rxllm.wires.history import base64_of, known_media_type


class Encoder(Machine[Event, bytes]):
    headers: ClassVar[dict[str, str]] = {}
    terminal: ClassVar[bytes] = b"data: [DONE]\n"  # the lines of the last event
    status_if_unknown: ClassVar[int] = 404  # for a stored stream that is not there

    def __init__(self, stream_id: str | None = None) -> None:
        super().__init__()
        self.stream_id = stream_id
        self.gave_up = False  # the format cannot express what happened, so reading on would be wasted

    def finish(self, outcome: StepEnd) -> None:
        """Emits what comes before the terminal event."""


class EventEncoder(Encoder):
    """Our own events. The terminal one has a name, so that `onmessage` sees only JSON."""

    terminal = b"event: done\ndata: [DONE]\n"

    def feed(self, event: Event) -> None:
        if type(event) is not TextDelta and type(inner := innermost(event)[1]) is ToolProgress:
            event = with_innermost(event, ToolProgress(inner.call_id, json_value(inner.value)))
        self.emit(dumps(event))


class AnswerEncoder(Encoder):
    """For a format that shows the whole stream as one message, in which a summary has no place."""

    _in_summary = False

    def feed(self, event: Event) -> None:
        if type(event) is StepStart:
            self._in_summary = event.purpose == "compaction"
        if not self._in_summary:
            self.translate(event)

    def translate(self, event: Event) -> None:
        raise NotImplementedError


def json_value(value: Any) -> Any:
    """A tool may report anything. What JSON cannot hold becomes null, since a repr could hold a secret."""
    try:
        return msgspec.to_builtins(value, enc_hook=_model_fields)
    except (TypeError, RecursionError):
        return None


def _model_fields(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else None


def web_url(url: str | None) -> str | None:
    """Clients make links of these, so `javascript:` and its like must not pass."""
    return url if url and url.lower().startswith(("https://", "http://")) else None


def media_type_of(part: Image | File) -> str:
    return known_media_type(part) or ("image/*" if type(part) is Image else "application/octet-stream")


def url_of(part: Image | File) -> str | None:
    if part.data is None:
        return web_url(part.url)
    return f"data:{media_type_of(part)};base64,{base64_of(part)}"
