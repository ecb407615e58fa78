"""Pull-style reading, with `async for` or plain `for`."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Generic, TypeVar

from reactivex import Observable

from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import call_on, call_soon, resolve
from rxllm.runtime.stage import subscribe

T = TypeVar("T")

# With this many items waiting, the source reads no more. Fewer would cost a pause for every read.
_BACKLOG = 32


class Items(Generic[T]):
    def __init__(self, source: Observable[T]) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncGenerator[T, None]:
        flow = Flow.of(loop=asyncio.get_running_loop())
        inbox: Inbox[T] = Inbox(flow)
        items = inbox.items
        dispose = subscribe(self._source, inbox, flow)
        try:
            while True:
                while items:
                    yield items.popleft()
                arrival: asyncio.Future[None] = flow.loop.create_future()
                if inbox.must_wait(partial(call_on, flow.loop, partial(resolve, arrival))):
                    await arrival
                elif inbox.exhausted():
                    return
        finally:
            dispose()
            await flow.settled()

    def __iter__(self) -> Generator[T, None, None]:
        flow = Flow.blocking()
        inbox: Inbox[T] = Inbox(flow)
        items = inbox.items
        disposers: list[Callable[[], None]] = []
        arrival = threading.Semaphore(0)
        call_soon(flow.loop, lambda: disposers.append(subscribe(self._source, inbox, flow)))
        try:
            while True:
                while items:
                    yield items.popleft()
                # Woken from the loop's next turn, so that the threads do not trade places in mid-read.
                if inbox.must_wait(partial(call_soon, flow.loop, arrival.release)):
                    arrival.acquire()
                elif inbox.exhausted():
                    return
        finally:
            call_soon(flow.loop, lambda: disposers[0]())


class Inbox(Generic[T]):
    """Filled on one thread and emptied on another, with no lock: a wake too many is harmless."""

    def __init__(self, flow: Flow) -> None:
        self.items: deque[T] = deque()
        self._flow = flow
        self._wake: Callable[[], None] | None = None
        self._ended = False
        self._error: Exception | None = None

    def on_next(self, item: T) -> None:
        self.items.append(item)
        if self._wake is not None:
            self._notify()
        elif len(self.items) >= _BACKLOG and not self._flow.holds:
            self._flow.hold(self)
            if not self.items:  # emptied by the other thread in the meantime
                self._flow.release(self)

    def on_error(self, error: Exception) -> None:
        self._error = error
        self.on_completed()

    def on_completed(self) -> None:
        self._ended = True
        self._notify()

    def must_wait(self, wake: Callable[[], None]) -> bool:
        self._wake = wake
        if self.items or self._ended:
            return False
        self._flow.release(self)
        return True

    def exhausted(self) -> bool:
        if not self._ended or self.items:
            return False
        if self._error:
            raise self._error
        return True

    def _notify(self) -> None:
        wake, self._wake = self._wake, None
        if wake:
            wake()
