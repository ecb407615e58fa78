"""What the formats share. An encoder emits one payload for each server-sent event.

The same events always give the same number of payloads, which is what lets a client resume by counting.
"""

from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from rxllm.parsing.machine import Machine
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import Event, StepEnd, TextDelta, ToolProgress, innermost, with_innermost
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import File, Image
from rxllm.stores.stored_stream import NOTE_MARK
from rxllm.web.notes import Data, Note, Opening
from rxllm.wires.media import base64_of, known_media_type


class Encoder(Machine[Event, bytes]):
    """Turns events into one format's payloads. Other projects' formats subclass it through `Walk`."""

    headers: ClassVar[dict[str, str]] = {}
    first_field: ClassVar[bytes] = b"data"  # or "event", where a payload is a name and then a data line
    terminal: ClassVar[bytes] = b""  # the lines of an event that follows the last payload
    status_if_unknown: ClassVar[int] = 404  # for a stored stream that is not there

    def __init__(self, opening: Opening | None = None, *, streams: bool = True) -> None:
        super().__init__()
        self.opening, self.streams = opening or Opening(), streams
        self.gave_up = False  # the format cannot express what happened, so reading on would be wasted
        self.may_refuse = False  # nothing has been shown, so a failure can still be an HTTP status

    def note(self, note: Note) -> None:
        """Takes a note, such as `Data`, which travels beside the events."""

    def finish(self, outcome: StepEnd) -> None:
        """Emits what comes before the terminal event."""

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        """Returns the media type and the body of a response that is not a success."""
        return "application/json", dumps({"error": {"type": error.kind, "message": error.message}})


class EventEncoder(Encoder):
    """Our own events. The terminal one has a name, so that `onmessage` sees only JSON."""

    terminal = b"event: done\ndata: [DONE]\n"

    def feed(self, event: Event) -> None:
        """Emits the event as JSON."""
        if type(event) is not TextDelta and type(inner := innermost(event)[1]) is ToolProgress:
            event = with_innermost(event, ToolProgress(inner.call_id, json_value(inner.value)))
        self.emit(dumps(event))


class LogEncoder(EventEncoder):
    """The lines of a published stream: its events, and the notes that a browser format will need."""

    def note(self, note: Note) -> None:
        """Emits the note as a marked line."""
        if type(note) is Data:
            note = replace(note, value=json_value(note.value))
        self.emit(NOTE_MARK + dumps(note))


def json_value(value: Any) -> Any:
    """A tool may report anything. What JSON cannot hold becomes null, since a repr could hold a secret."""
    try:
        return msgspec.to_builtins(value, enc_hook=_model_fields)
    except (TypeError, RecursionError):
        return None


def _model_fields(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else None


def given(**fields: Any) -> dict[str, Any]:
    """Returns the fields that are not `None`. Clients' schemas take a missing field, but not a null one."""
    return {name: value for name, value in fields.items() if value is not None}


def web_url(url: str | None) -> str | None:
    """Clients make links of these, so `javascript:` and its like must not pass."""
    return url if url and url.lower().startswith(("https://", "http://")) else None


def media_type_of(part: Image | File) -> str:
    """Returns the part's media type, or a general one if it has none."""
    return known_media_type(part) or ("image/*" if type(part) is Image else "application/octet-stream")


def url_of(part: Image | File) -> str | None:
    """Returns a `data:` URL or a web address, or `None` for a link that is not safe to show."""
    if part.data is None:
        return web_url(part.url)
    return f"data:{media_type_of(part)};base64,{base64_of(part)}"
