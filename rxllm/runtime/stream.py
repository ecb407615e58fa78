"""Our observable. It is awaited or `run()` for its last value, from any thread and under any loop.

RxPY's own `run()` does not dispose on Ctrl-C, so a request would go on billing, and its `await` is not
woken from another thread.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from reactivex import Observable, abc
from reactivex.internal import SequenceContainsNoElementsError

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event, LoopEnd
from rxllm.runtime.flow import INTERRUPTED, Flow
from rxllm.runtime.loops import call_soon
from rxllm.runtime.naming import is_uncalled
from rxllm.runtime.notebook import in_one_line, stay_interruptible
from rxllm.runtime.pull import Items, blocking_flow
from rxllm.runtime.stage import Receiver, Stage, Staged
from rxllm.runtime.stopping import stoppable
from rxllm.runtime.subscriber import Subscriber

In = TypeVar("In")
Out = TypeVar("Out")


class Stream(Staged[Out], Observable[Out]):
    """An RxPY `Observable` that can also be awaited, run and iterated. Sources and operators return one.

    `await` and `run()` give its last value. `for` and `async for` give every value. Each of them subscribes,
    and so makes the request anew.

    Args:
        stage: Makes the `Stage` for each subscription.
        source: What that stage subscribes to.

    Example:
        ```python
        from rxllm import operators as ops
        from rxllm import sources

        words = sources.chat(sources.fake("At noon."), "Tide?").pipe(ops.text())
        assert [word async for word in words] == ["At", " noon."]
        ```
    """

    def __init__(
        self, stage: Callable[[], Stage[Any, Out]], source: Observable[Any] | Staged[Any] | None = None
    ) -> None:
        self._stage, self._source = stage, None if source is None else stoppable(source)

    @cached_property
    def lock(self) -> RLock:  # type: ignore[override]
        """Some stock operators take it. It is made on first use, since a request has a dozen streams."""
        made: RLock = vars(self).setdefault("lock", RLock())  # two threads must get the same one
        return made

    def _subscribe_core(self, observer: Any, scheduler: Any = None) -> Any:
        """A stock operator may have several sources, so each gets a branch of its own."""
        flow = Flow.of(scheduler).branch()
        stage = self.attach(observer, flow)
        stage.on_close(flow.detach)
        return stage

    def __await__(self) -> Generator[Any, None, Out]:
        return _LastValue(self).wait().__await__()

    def run(self, scheduler: abc.SchedulerBase | None = None) -> Out:
        """Blocks until the stream ends, and returns its last value.

        Ctrl-C stops the stream, and puts that value in the `KeyboardInterrupt`'s `partial`.

        Args:
            scheduler: An RxPY scheduler, as for `subscribe`.
        """
        return _LastValue(self).block(scheduler)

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
                if not callable(apply):
                    raise MisuseError(
                        f"pipe takes operators and sinks, such as ops.budget(...), not {apply!r:.60}."
                    )
                piped = apply(piped)
            return as_stream(piped) if type(piped) is Observable else piped

    def __repr__(self) -> str:
        return "<rxllm stream: nothing runs until you await it, run() it or subscribe>"


class Deferred(Stream[Out]):
    """A stream that is built anew for each subscription, knowing its flow. It adds no cost to an event."""

    def __init__(self, build: Callable[[Flow], Observable[Out]]) -> None:
        super().__init__(Stage)
        self._build = build

    def attach(self, receiver: Receiver[Out], flow: Flow) -> Stage[Any, Out]:
        return stoppable(self._build(flow)).attach(receiver, flow)


class LoopStream(Stream[Event]):
    """The stream of `pipelines.loop`. Type checkers know that its last value is a `LoopEnd`."""

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, None, LoopEnd]: ...
        def run(self, scheduler: abc.SchedulerBase | None = None) -> LoopEnd: ...


def as_stream(source: Observable[Out]) -> Stream[Out]:
    return source if isinstance(source, Stream) else Deferred(lambda _: source)


Operator = Callable[[Observable[In]], Stream[Out]]


def operator(stage: Callable[[], Stage[In, Out]]) -> Operator[In, Out]:
    """Makes an operator for `pipe` from a `Stage`.

    Args:
        stage: The stage's class, or any function that makes a new stage for each subscription.

    Example:
        ```python
        from rxllm import Stage, operator, sources
        from rxllm import operators as ops

        class Shouting(Stage[str, str]):
            def on_next(self, text: str) -> None:
                self.emit(text.upper())

        assert await sources.chat(sources.fake("Ahoy!"), "Hi").pipe(ops.text(), operator(Shouting)) == "AHOY!"
        ```
    """
    return lambda source: Stream(stage, source)


class _LastValue(Generic[Out]):
    """An interrupted caller first lets the stream end, so that listeners and the sink see the ending."""

    def __init__(self, source: Observable[Out]) -> None:
        self._source = source
        self._last: deque[Out] = deque(maxlen=1)

    async def wait(self, flow: Flow | None = None) -> Out:
        subscriber: Subscriber[Out] = Subscriber(flow or Flow.of(loop=asyncio.get_running_loop()))
        subscriber.on_next = self._last.append
        subscriber.start(self._source)
        stay_interruptible(subscriber)
        try:
            try:
                await subscriber.wait()
            finally:
                await subscriber.close()
                await subscriber.flow.settled()
        except asyncio.CancelledError as cancelled:
            raise in_one_line(self._with_partial(cancelled), subscriber.flow) from None
        if subscriber.error:
            raise in_one_line(subscriber.error, subscriber.flow)
        if not self._last:
            raise SequenceContainsNoElementsError
        return self._last[0]

    def block(self, scheduler: abc.SchedulerBase | None) -> Out:
        flow, caller = blocking_flow(scheduler)
        tasks: list[asyncio.Task[Out]] = []

        def start() -> None:
            tasks.append(flow.loop.create_task(self.wait(flow)))
            tasks[0].add_done_callback(lambda _: caller.wake())

        def cancel() -> None:
            if not tasks:
                return caller.wake()
            if not tasks[0].cancel() and not tasks[0].cancelled():
                tasks[0].exception()  # the interrupt is raised in its place
            tasks[0].add_done_callback(lambda _: caller.wake())

        try:
            call_soon(flow.loop, start)  # the request can go out, and Ctrl-C come, before this returns
            caller.serve()
        except BaseException as interrupt:
            try:
                call_soon(flow.loop, cancel)
                flow.request_stop(INTERRUPTED)
                caller.serve()
            finally:
                call_soon(flow.loop, cancel)  # after a second Ctrl-C, this cuts the stream off
            raise in_one_line(self._with_partial(interrupt), flow)  # noqa: B904
        return tasks[0].result()

    def _with_partial(self, interrupt: BaseException) -> BaseException:
        if self._last:
            vars(interrupt)["partial"] = self._last[0]
        return interrupt
