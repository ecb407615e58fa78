"""A stream as the response of a Starlette or FastAPI endpoint."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from reactivex import Observable

from rxllm.protocol.errors import missing_extra, unknown_name
from rxllm.protocol.events import Event
from rxllm.protocol.limits import check_seconds
from rxllm.runtime.naming import named
from rxllm.web.privacy import Private, revealed

if TYPE_CHECKING:
    from starlette.responses import Response

    from rxllm.web.outgoing import Format


@named
def serve(
    format: "Format" = "events",
    *,
    reveal: Private | Iterable[Private] = (),
    heartbeat: float | None = 15,
    headers: Mapping[str, str] | None = None,
) -> Callable[[Observable[Event]], "Response"]:
    """Server-sent events, in our own format or that of Vercel's AI SDK or of OpenAI.

    The source runs when the response is sent, at the client's pace, and stops if the client leaves. A comment
    follows each silence of `heartbeat` seconds. The client gets no input, transcript, raw events, error
    details or compaction summaries, except those named in `reveal`.
    """
    from rxllm.web.outgoing import FORMATS

    try:
        import starlette  # noqa: F401
    except ImportError:
        raise missing_extra("sinks.serve", "web") from None
    from rxllm.web.response import EventStreamResponse

    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    check_seconds(heartbeat=heartbeat)
    shown = revealed(reveal)
    return lambda source: EventStreamResponse(source, FORMATS[format], shown, heartbeat, headers or {})
