"""What `serve` and `publish` share: moving a stream to a slower writer that must hear from us regularly."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from reactivex import Observable

from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.events import Event, StepEnd
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.loops import call_on, first_to_end, resolve
from rxllm.runtime.pull import Inbox
from rxllm.runtime.stage import subscribe
from rxllm.web.privacy import neutral

if TYPE_CHECKING:
    from rxllm.web.outgoing import Outgoing

Batches = AsyncGenerator[list[Event], None]

logger = logging.getLogger("rxllm")

_SECONDS_TO_STOP = 5


async def batches_of(source: Observable[Event]) -> Batches:
    """All that has arrived, as soon as there is any. While the reader is away, the source is held.

    Leaving early asks the source to stop, so that costs, budgets and listeners still get their `step.end`.
    """
    flow = Flow.of(loop=asyncio.get_running_loop())
    inbox: Inbox[Event] = Inbox(flow)
    dispose = subscribe(source, inbox, flow)
    try:
        while events := await _next_batch(inbox, flow.loop):
            yield events
    except (GeneratorExit, asyncio.CancelledError):
        if flow.claimed:
            flow.request_stop(Stop("disconnected"))
            await _discard_rest(inbox, flow.loop)
        raise
    finally:
        dispose()
        await flow.settled()


async def _next_batch(inbox: Inbox[Event], loop: asyncio.AbstractEventLoop) -> list[Event]:
    items = inbox.items
    while not items:
        arrival: asyncio.Future[None] = loop.create_future()
        if inbox.must_wait(partial(call_on, loop, partial(resolve, arrival))):
            await arrival
        elif inbox.exhausted():
            break
    return [items.popleft() for _ in range(len(items))]


async def _discard_rest(inbox: Inbox[Event], loop: asyncio.AbstractEventLoop) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_STOP):
                while await _next_batch(inbox, loop):
                    pass
    except Exception:
        logger.exception("A stream raised while it was being stopped.")


class Relay:
    """Encodes batches. Whatever goes wrong upstream is logged, and becomes the stream's ending."""

    outcome: StepEnd

    def __init__(self, batches: Batches, outgoing: "Outgoing") -> None:
        self._batches, self._outgoing = batches, outgoing
        self.failure: ErrorInfo | None = None
        self.caught_up = False  # a store had nothing more to give

    async def payloads(self) -> AsyncGenerator[list[bytes], None]:
        outgoing = self._outgoing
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
        except Exception as error:
            logger.exception("A stream raised, and ends as failed.")
            self.failure = ErrorInfo("provider-error", f"{type(error).__name__}: {error}")

    def ending(self) -> list[bytes]:
        """The last payloads."""
        self.outcome = self._outgoing.end(self.failure)
        # Clients are not told the details, so this may be the only place where they appear.
        if (error := self.outcome.error) and error != neutral(error):
            logger.warning("A stream failed: %r", error)
        return self._outgoing.take()


class KeptAlive:
    """Takes writes in turn, and makes an empty one of its own after each silence of `seconds`."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], seconds: float | None) -> None:
        self._write, self._seconds = write, seconds
        self._turn = asyncio.Lock()
        self._last = monotonic()

    async def write(self, data: bytes) -> None:
        async with self._turn:
            await self._write(data)
            self._last = monotonic()

    async def during(self, work: Coroutine[Any, Any, None]) -> None:
        await (first_to_end(self._then_last_turn(work), self._beat(self._seconds)) if self._seconds else work)

    async def _then_last_turn(self, work: Coroutine[Any, Any, None]) -> None:
        await work
        await self._turn.acquire()  # so that no empty write is cancelled half-way

    async def _beat(self, seconds: float) -> None:
        while True:
            last = self._last
            await asyncio.sleep(last + seconds - monotonic())
            if self._last == last:
                await self.write(b"")
