"""Copies a stream to a client or a store at its pace, with heartbeats. `serve` and `publish` use it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing
from time import monotonic
from typing import TYPE_CHECKING, Any

from reactivex import Observable

from rxllm.protocol.errors import ErrorInfo, ErrorKind, MisuseError, StreamError
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.store import SessionBusyError
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.log import logger
from rxllm.runtime.loops import call_soon, first_to_end, running_loop
from rxllm.runtime.pull import Inbox
from rxllm.web.notes import Data, Note
from rxllm.web.privacy import neutral

if TYPE_CHECKING:
    from rxllm.web.outgoing import Outgoing

Batches = AsyncGenerator[Sequence[Event | Note], None]


async def batches_of(source: Observable[Event | Data]) -> Batches:
    """Yields the events that have arrived since the last batch. A slow reader pauses the source.

    Leaving early asks the source to stop, so that costs, budgets and listeners still get their `step.end`.
    """
    loop = asyncio.get_running_loop()
    inbox: Inbox[Any] = Inbox(Flow.of(loop=loop))
    items, arrival = inbox.items, loop.create_future()

    def wake() -> None:
        if running_loop() is not loop:
            call_soon(loop, wake)
        elif not arrival.done():
            arrival.set_result(None)

    inbox.start(source)
    try:
        # This is `Inbox.has_more`, written out: a paced stream waits here once for each event.
        while True:
            if count := len(items):
                yield (items.popleft(),) if count == 1 else [items.popleft() for _ in range(count)]
            arrival = loop.create_future()
            if inbox.must_wait(wake):
                await arrival
            elif inbox.exhausted():
                return
    finally:
        await inbox.close(Stop("disconnected"))


class Relay:
    """Encodes batches. Whatever goes wrong upstream is logged, and becomes the stream's ending."""

    outcome: StepEnd

    def __init__(self, batches: Batches, outgoing: "Outgoing") -> None:
        self._batches, self.outgoing = batches, outgoing
        self.failure: ErrorInfo | None = None
        self.caught_up = False  # a store had nothing more to give

    async def payloads(self) -> AsyncGenerator[list[bytes], None]:
        outgoing = self.outgoing
        try:
            async with aclosing(self._batches) as batches:
                async for events in batches:
                    self.caught_up = not events
                    outgoing.feed(events)
                    if outgoing.encoder.gave_up:
                        break
                    yield outgoing.take()
        except StreamError as error:
            self.failure = error.error
        except SessionBusyError as error:
            self.failure = ErrorInfo("rate-limit", str(error), retryable=True)
        except Exception as error:
            logger.exception("A stream raised, and ends as failed.")
            # Such as a kind of file that the model cannot be sent, which the client should not try again.
            kind: ErrorKind = "invalid-request" if isinstance(error, MisuseError) else "provider-error"
            self.failure = ErrorInfo(kind, f"{type(error).__name__}: {error}")

    def ending(self) -> list[bytes]:
        """The last payloads."""
        self.outcome = self.outgoing.end(self.failure)
        # Clients are not told the details, so this may be the only place where they appear.
        if (error := self.outcome.error) and error != neutral(error):
            logger.warning("A stream failed: %r", error)
        return self.outgoing.take()


class KeptAlive:
    """Passes on writes one at a time, and sends an empty one as a heartbeat after `seconds` of silence."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], seconds: float | None) -> None:
        self._write, self._seconds = write, seconds
        self._last: float | None = monotonic()  # `None` during a write
        self._beating = asyncio.Lock()

    async def write(self, data: bytes) -> None:
        """Writes, after any empty write that has begun."""
        self._last = None
        if self._beating.locked():
            async with self._beating:
                pass
        await self._write(data)
        self._last = monotonic()

    async def during(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work`, which makes the writes."""
        await (first_to_end(self._then_last_turn(work), self._beat(self._seconds)) if self._seconds else work)

    async def _then_last_turn(self, work: Coroutine[Any, Any, None]) -> None:
        await work
        await self._beating.acquire()  # so that no empty write is cancelled half-way

    async def _beat(self, seconds: float) -> None:
        while True:
            last = self._last
            await asyncio.sleep(seconds if last is None else last + seconds - monotonic())
            if last is not None and self._last == last:
                async with self._beating:
                    await self._write(b"")
                if self._last == last:
                    self._last = monotonic()
