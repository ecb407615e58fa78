"""A stream that is read from a store. It is the same at each reading, so a sink may resume it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import monotonic
from typing import Any

import msgspec

from rxllm.protocol.errors import TRUNCATED, ErrorInfo, StreamError
from rxllm.protocol.events import Event, event_from_json
from rxllm.protocol.step_tracker import StepTracker
from rxllm.protocol.store import UNKNOWN_STREAM, WRITER_GONE, Store
from rxllm.runtime.stage import Producer
from rxllm.runtime.stopping import StopGuard
from rxllm.runtime.stream import Stream

DONE = "done"  # the id of the terminal event
BAD_EVENT_ID = ErrorInfo("invalid-request", "The Last-Event-ID is not the id of an event of this stream.")

NOTE_MARK = b"#"  # begins a line that is not an event, but a note for the formats of `sinks.serve`

_POLL_SECONDS = 0.05


def events_seen(last_event_id: str) -> int:
    """How many events a reader has had. Ids count from 1, so that is its last id."""
    if not (last_event_id.isascii() and last_event_id.isdigit() and len(last_event_id) < 19):
        raise StreamError(BAD_EVENT_ID)
    return int(last_event_id)


class StoredStream(Stream[Event]):
    def __init__(self, store: Store, id: str, after: str, wait: float) -> None:
        super().__init__(StopGuard, Stream(lambda: _Reading(self)))
        self.id, self.after = id, after
        self._store, self._wait = store, wait

    async def batches(
        self, read_note: Callable[[bytes], Any] | None = None
    ) -> AsyncGenerator[list[Any], None]:
        """Yields all events, also those that the reader has seen: closing a cut part needs its whole text.

        Notes are left out, unless there is a `read_note` to decode them.
        """
        deadline, found = monotonic() + self._wait, False
        while True:
            try:
                async with aclosing(self._store.follow(self.id)) as writes:
                    async for lines in writes:
                        found = True
                        items = []
                        for line in lines.splitlines():
                            if not line.startswith(NOTE_MARK):
                                items.append(event_from_json(line))
                            elif read_note:
                                items.append(read_note(line[1:]))
                        if items or not lines:  # an empty batch means that the reader has caught up
                            yield items
                return
            except msgspec.DecodeError as error:
                raise StreamError(
                    ErrorInfo("invalid-response", f"A stored event is unreadable: {error}")
                ) from None
            except StreamError as error:
                if found or error.error != UNKNOWN_STREAM or monotonic() >= deadline:
                    raise
            await asyncio.sleep(_POLL_SECONDS)


class _Reading(Producer[Event]):
    def __init__(self, stream: StoredStream) -> None:
        self._stream = stream
        self._to_skip = 0
        self._tracker = StepTracker(self._unless_seen, is_live=False)

    async def produce(self) -> None:
        if self._stream.after == DONE:
            return
        try:
            self._to_skip = events_seen(self._stream.after)
            await self._read()
            self._tracker.finish(error=TRUNCATED)
        except StreamError as error:
            if error.error == BAD_EVENT_ID or (self._to_skip and error.error != WRITER_GONE):
                return self._refuse(error.error)
            if not self._tracker.loop_ended:
                self._tracker.close(error=error.error)
        if self._to_skip:
            self._refuse(BAD_EVENT_ID)

    async def _read(self) -> None:
        async with aclosing(self._stream.batches()) as batches:
            async for events in batches:
                if self._to_skip and not events:
                    raise StreamError(BAD_EVENT_ID)
                for event in events:
                    self._tracker.feed(event)
                await self.flow.ready()

    def _unless_seen(self, event: Event) -> None:
        if self._to_skip:
            self._to_skip -= 1
        else:
            self.emit(event)

    def _refuse(self, error: ErrorInfo) -> None:
        """Nothing has been emitted, so the failure is a step of its own."""
        StepTracker(self.emit).close(error=error)
