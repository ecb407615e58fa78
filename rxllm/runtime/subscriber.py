"""The far end of a chain: a coroutine or a thread that waits for a stream, and may have to leave early."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from reactivex import Observable

from rxllm.protocol.errors import RxllmError
from rxllm.runtime.flow import INTERRUPTED, Downstream, Flow, Stop
from rxllm.runtime.log import logger
from rxllm.runtime.loops import call_on, resolve
from rxllm.runtime.stage import Stage
from rxllm.runtime.stopping import stoppable

T = TypeVar("T")


class Subscriber(Generic[T]):
    """Subscribes on the flow's loop. Whoever starts it must `close` it."""

    on_next: Callable[[T], None]

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.ended = False
        self.error: Exception | None = None
        self._stage: Stage[Any, T] | None = None
        self._end: asyncio.Future[None] | None = None

    def start(self, source: Observable[T]) -> None:
        self._stage = stoppable(source).attach(self, self.flow)

    def on_error(self, error: Exception) -> None:
        self.error = error
        self.on_completed()

    def on_completed(self) -> None:
        self.ended = True
        if end := self._end:
            call_on(self.flow.loop, partial(resolve, end))

    async def wait(self) -> None:
        self._end = self.flow.loop.create_future()
        if not self.ended:
            await self._end

    async def close(self, stop: Stop | None = INTERRUPTED) -> None:
        """If the stream still runs, stops it and waits for its ending. Cancelling the wait cuts it off."""
        stage, self._stage = self._stage, None  # it refers back to us, and a cycle would outlive the stream
        if stage is None:
            return None
        if self.ended or stop is None:
            return stage.dispose()
        self.flow.request_stop(stop)
        self.flow.release(self)
        try:
            async with asyncio.timeout(self.flow.subscription.seconds_to_stop):
                await self.wait()
        except TimeoutError:
            pass
        finally:
            stage.guarded(stage.on_completed)  # a sink then gives what it has
            stage.dispose()
            if self.error and not isinstance(self.error, RxllmError):
                logger.error("A stream raised while it was being stopped.", exc_info=self.error)


async def forward(
    owner: Stage[Any, Any],
    source: Observable[T],
    on_next: Callable[[T], None],
    downstream: Downstream,
    *,
    takes_gentle_stops: bool = True,
) -> None:
    """Lets a stage's coroutine run a stream. It returns when that completes, and raises its error."""
    subscriber: Subscriber[T] = Subscriber(
        owner.flow.branch(downstream, takes_gentle_stops=takes_gentle_stops)
    )
    subscriber.on_next = on_next
    subscriber.start(source)
    try:
        await subscriber.wait()
    finally:
        await subscriber.close(None if owner.closed else INTERRUPTED)
        subscriber.flow.detach()
    if subscriber.error:
        raise subscriber.error
