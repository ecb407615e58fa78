"""A stream as the response of a Starlette or FastAPI endpoint."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from reactivex import Observable

from rxllm.protocol.errors import missing_extra, unknown_name
from rxllm.protocol.events import Event
from rxllm.protocol.limits import check_seconds
from rxllm.runtime.naming import named
from rxllm.web.notes import Data
from rxllm.web.privacy import Private, revealed
from rxllm.web.turn import Turn

if TYPE_CHECKING:
    from starlette.responses import Response

    from rxllm.web.outgoing import Format


@named
def serve(
    format: "Format | Turn" = "events",
    *,
    reveal: Private | Iterable[Private] = (),
    heartbeat: float | None = 15,
    headers: Mapping[str, str] | None = None,
) -> Callable[[Observable[Event | Data]], "Response"]:
    """Makes a stream the response of a Starlette or FastAPI endpoint.

    The source runs when the response is sent, at the client's pace, and stops if the client leaves.

    Args:
        format: The turn that `web.read_request` gave, which knows its format, its ids and whether to stream.
            Or a name: `"events"`, `"ai-sdk"`, `"ai-sdk-6"`, `"ag-ui"`, `"openai"`, `"openai-responses"` or
            `"anthropic"`.
        reveal: What to send that is private by default: `"input"`, `"transcript"`, `"raw"`, `"errors"`,
            `"compaction"` or `"steering"`.
        heartbeat: The seconds of silence after which a comment is sent. `None` sends none.
        headers: More response headers.

    Example:
        ```python
        from rxllm import sinks, sources

        response = sources.chat(sources.fake("Noon."), "Tide?").pipe(sinks.serve("ai-sdk"))
        ```
    """
    from rxllm.web.outgoing import FORMATS

    try:
        import starlette  # noqa: F401
    except ImportError:
        raise missing_extra("sinks.serve", "web") from None
    from rxllm.web.response import EventStreamResponse

    turn, name = (format, format.format) if isinstance(format, Turn) else (None, format)
    if name not in FORMATS:
        raise unknown_name("format", name, FORMATS)
    check_seconds(heartbeat=heartbeat)
    shown = revealed(reveal)
    return lambda source: EventStreamResponse(source, FORMATS[name], turn, shown, heartbeat, headers or {})
