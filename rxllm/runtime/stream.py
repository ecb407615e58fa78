"""Our observable. It is awaited or `run()` for its last value, from any thread and under any loop.

RxPY's own `run()` does not dispose on Ctrl-C, so a request would go on billing, and its `await` is not
woken from another thread.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from reactivex import Observable, abc
from reactivex.internal import SequenceContainsNoElementsError

from rxllm.runtime.flow import Flow
from rxllm.runtime.forward import forward
from rxllm.runtime.loops import background_loop, call_soon
from rxllm.runtime.stage import Stage, Staged

In = TypeVar("In")
Out = TypeVar("Out")


class Stream(Staged[Out]):
    def __await__(self) -> Generator[Any, None, Out]:
        return last_value(self).__await__()

    def run(self, scheduler: abc.SchedulerBase | None = None) -> Out:
        """Blocks until the stream ends. Ctrl-C closes the request."""
        return run_blocking(last_value(self, Flow.blocking(scheduler)))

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
        await settled(flow)


async def drain(source: Observable[Out], flow: Flow) -> Out:
    last: deque[Out] = deque(maxlen=1)
    await forward(source, flow, last.append)
    if not last:
        raise SequenceContainsNoElementsError
    return last[0]


async def settled(flow: Flow) -> None:
    """Waits until the subscription's tasks have ended."""
    while running := [task for task in flow.tasks if not task.done()]:
        await asyncio.wait(running)


def run_blocking(work: Coroutine[Any, Any, Out]) -> Out:
    """Runs a coroutine on the background loop. An interrupt cancels it, and waits for its clean-up."""
    loop = background_loop()
    finished = threading.Event()
    tasks: list[asyncio.Task[Out]] = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(lambda _: finished.set())

    loop.call_soon_threadsafe(start)
    try:
        finished.wait()
    except BaseException:
        call_soon(loop, lambda: tasks[0].cancel())
        finished.wait(2)
        raise
    return tasks[0].result()
