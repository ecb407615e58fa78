"""Reads back what `sinks.serve` and `sinks.publish` wrote."""

from collections.abc import AsyncIterable, Iterable

import msgspec
from reactivex import Observable

from rxllm.operators.decoding import sse_decode
from rxllm.protocol.errors import TRUNCATED, ErrorInfo
from rxllm.protocol.events import Event, event_from_json
from rxllm.protocol.fragments import End, Frame
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream
from rxllm.sources.from_bytes import from_bytes


def from_events(
    body: Observable[bytes] | bytes | Iterable[bytes] | AsyncIterable[bytes],
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> Stream[Event]:
    """The events in a body that `sinks.serve("events")` wrote. A cut body ends with a failed `step.end`.

    Args:
        body: A stream of bytes, or anything that `sources.from_bytes` takes.
        limits: How large one event and the whole body may be.

    Example:
        ```python
        from rxllm import sinks, sources

        end = await sources.from_events(b'data: {"type":"step.start"}\\n\\n').pipe(sinks.result())
        assert end.error and end.error.kind == "truncated-stream"
        ```
    """
    chunks = body if isinstance(body, Observable) else from_bytes(body)
    return Stream(_ReadingEvents, sse_decode(limits=limits)(chunks))


class _ReadingEvents(Stage[Frame | End, Event]):
    def start(self) -> None:
        self._tracker = StepTracker(self.emit)
        self.connect()

    def on_next(self, item: Frame | End) -> None:
        if isinstance(item, End):
            self._end(item)
        elif item.event == "done":
            self._tracker.finish(error=TRUNCATED)
            self.complete()
        else:
            self._read(item)

    def on_completed(self) -> None:
        self.guarded(lambda: self._end(End()))

    def _read(self, frame: Frame) -> None:
        try:
            event = event_from_json(frame.data)
        except (msgspec.DecodeError, RecursionError) as error:
            self._end(End(ErrorInfo("invalid-response", f"This is not a stream of rxllm events: {error}")))
        else:
            self._tracker.feed(event)

    def _end(self, end: End) -> None:
        if end.unterminated and end.unterminated.event == "done":
            self._tracker.finish(error=TRUNCATED)
        elif not self._tracker.loop_ended:
            self._tracker.close(end.cancelled, end.error or (None if end.cancelled else TRUNCATED))
        self.complete()
