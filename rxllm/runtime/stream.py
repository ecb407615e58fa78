"""Our observable. It is awaited or `run()` for its last value, from any thread and under any loop.

RxPY's own `run()` does not dispose on Ctrl-C, so a request would go on billing, and its `await` is not
woken from another thread.
"""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from reactivex import Observable, abc
from reactivex.internal import SequenceContainsNoElementsError

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.flow import CTRL_C, Flow
from rxllm.runtime.forward import forward
from rxllm.runtime.loops import call_soon
from rxllm.runtime.naming import is_uncalled
from rxllm.runtime.pull import Items
from rxllm.runtime.stage import Stage, Staged

In = TypeVar("In")
Out = TypeVar("Out")

_SECONDS_TO_STOP = 3  # enough for the grace that tools get


class Stream(Staged[Out]):
    def __await__(self) -> Generator[Any, None, Out]:
        return last_value(self).__await__()

    def run(self, scheduler: abc.SchedulerBase | None = None) -> Out:
        """Blocks until the stream ends. Ctrl-C stops it, and puts its value in the interrupt's `partial`."""
        return run_blocking(self, Flow.blocking(scheduler))

    def __iter__(self) -> Iterator[Out]:
        return iter(Items(self))

    def __aiter__(self) -> AsyncIterator[Out]:
        return aiter(Items(self))

    if not TYPE_CHECKING:  # type checkers keep RxPY's overloads

        def pipe(self, *operators):
            piped = self
            for apply in operators:
                if is_uncalled(apply):
                    raise MisuseError(f"Call {apply.__name__} to get an operator: {apply.__name__}().")
                piped = apply(piped)
            return piped

    def __repr__(self) -> str:
        return "<rxllm stream: nothing runs until you await it, run() it or subscribe>"


Operator = Callable[[Observable[In]], Stream[Out]]


def operator(stage: Callable[[], Stage[In, Out]]) -> Operator[In, Out]:
    """The pipeable form of a stage."""
    return lambda source: Stream(stage, source)


async def last_value(source: Observable[Out], scheduler: abc.SchedulerBase | None = None) -> Out:
    flow = Flow.of(scheduler, asyncio.get_running_loop())
    try:
        return await drain(source, flow)
    finally:
        await flow.settled()


async def drain(source: Observable[Out], flow: Flow) -> Out:
    last: deque[Out] = deque(maxlen=1)
    await forward(source, flow, last.append)
    if not last:
        raise SequenceContainsNoElementsError
    return last[0]


def run_blocking(source: Observable[Out], flow: Flow) -> Out:
    """On an interrupt, the stream is asked to stop, so that listeners and the sink still see how it ended."""
    finished = threading.Event()
    tasks: list[asyncio.Task[Out]] = []

    def start() -> None:
        tasks.append(flow.loop.create_task(last_value(source, flow)))
        tasks[0].add_done_callback(lambda _: finished.set())

    flow.loop.call_soon_threadsafe(start)
    try:
        finished.wait()
    except BaseException as interrupt:
        try:
            heard = flow.claims > 0
            flow.request_stop(CTRL_C)
            if heard and finished.wait(_SECONDS_TO_STOP) and not tasks[0].exception():
                vars(interrupt)["partial"] = tasks[0].result()
        finally:
            call_soon(flow.loop, lambda: tasks[0].cancel())
        finished.wait(_SECONDS_TO_STOP)
        raise
    return tasks[0].result()
