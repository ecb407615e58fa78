"""Pull-style reading, with `async for` or plain `for`."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Generic, TypeVar

from reactivex import Observable, abc

from rxllm.parsing.machine import ignore
from rxllm.runtime.flow import INTERRUPTED, Flow, Stop
from rxllm.runtime.loops import call_on, call_soon, own_loop, resolve, running_loop
from rxllm.runtime.notebook import in_one_line, stay_interruptible
from rxllm.runtime.subscriber import Subscriber
from rxllm.runtime.worker import CallingThread

T = TypeVar("T")

# With this many items waiting, the source reads no more. Fewer would cost a pause for every read.
_BACKLOG = 32


def blocking_flow(scheduler: abc.SchedulerBase | None = None) -> tuple[Flow, CallingThread]:
    """For a caller that is about to block its thread."""
    flow = Flow.of(scheduler, own_loop())
    caller = flow.subscription.caller = CallingThread()
    return flow, caller


class Items(Generic[T]):
    def __init__(self, source: Observable[T]) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncGenerator[T, None]:
        inbox: Inbox[T] = Inbox(Flow.of(loop=asyncio.get_running_loop()))
        items = inbox.items
        inbox.start(self._source)
        stay_interruptible(inbox)
        try:
            while await inbox.has_more():
                while items:
                    yield items.popleft()
        except BaseException as ending:
            in_one_line(ending, inbox.flow)
            raise
        finally:
            await inbox.close()

    def __iter__(self) -> Generator[T, None, None]:
        flow, caller = blocking_flow()
        inbox: Inbox[T] = Inbox(flow)
        items, loop = inbox.items, flow.loop
        # Woken from the loop's next turn, so that the threads do not trade places in mid-read.
        wake = partial(call_soon, loop, caller.wake)
        try:
            call_soon(loop, partial(inbox.start, self._source))
            while True:
                while items:
                    yield items.popleft()
                if inbox.must_wait(wake):
                    caller.serve()
                elif inbox.exhausted():
                    return
        except BaseException as ending:
            in_one_line(ending, flow)
            raise
        finally:
            if not loop.is_closed() and not sys.is_finalizing():
                closing = asyncio.run_coroutine_threadsafe(inbox.close(), loop)
                if running_loop() is not loop:  # the garbage collector may close a generator on any thread
                    try:
                        closing.result()
                    finally:
                        closing.cancel()


class Inbox(Subscriber[T]):
    """Filled on one thread and emptied on another, with no lock: a wake too many is harmless."""

    __slots__ = ("_wake", "items")

    def __init__(self, flow: Flow) -> None:
        super().__init__(flow)
        self.items: deque[T] = deque()
        self._wake: Callable[[], None] | None = None  # set while the reader waits

    def on_next(self, item: T) -> None:
        self.items.append(item)
        if self._wake is not None:
            self._notify()
        elif len(self.items) >= _BACKLOG and self not in self.flow.holds and not self.flow.interrupt:
            self.flow.hold(self)
            if not self.items:  # emptied by the other thread in the meantime
                self.flow.release(self)

    def on_completed(self) -> None:
        super().on_completed()
        self._notify()

    async def has_more(self) -> bool:
        """Waits for an item. At the end of the stream it gives False, or raises the stream's error."""
        while not self.items:
            arrival: asyncio.Future[None] = self.flow.loop.create_future()
            if self.must_wait(partial(call_on, arrival.get_loop(), partial(resolve, arrival))):
                await arrival
            elif self.exhausted():
                return False
        return True

    def must_wait(self, wake: Callable[[], None]) -> bool:
        self._wake = wake
        if self.items or self.ended:
            self._wake = None
            return False
        self.flow.release(self)
        return True

    def exhausted(self) -> bool:
        if not self.ended or self.items:
            return False
        if self.error:
            raise self.error
        return True

    async def close(self, stop: Stop | None = INTERRUPTED) -> None:
        self._wake = None
        await super().close(stop)
        await self.flow.settled()

    def _notify(self) -> None:
        wake, self._wake = self._wake, None
        (wake or ignore)()
