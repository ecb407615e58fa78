"""The channel from a consumer back to its source.

Rx hands the scheduler given to `subscribe` up through every operator, stock ones included. `Flow` is a
scheduler that also carries the loop to run on, demand (`hold`), and requests to stop. Demand is shared by a
whole subscription. A stop reaches only what is upstream of the operator that asked, which subscribes with a
`branch` for that purpose.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from reactivex import abc, typing
from reactivex.disposable import CompositeDisposable, Disposable
from reactivex.scheduler import CurrentThreadScheduler, VirtualTimeScheduler
from reactivex.scheduler.eventloop import AsyncIOScheduler
from reactivex.scheduler.periodicscheduler import PeriodicScheduler

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.loops import background_loop, call_on, call_soon, running_loop

T = TypeVar("T")
Cancel = Callable[[], None]
StepRequest = tuple[Transcript, Mapping[str, Any]]


class Stop(NamedTuple):
    """The running step ends as `cancelled` with this reason, or as `failed` with this error.

    A `gentle` stop lets the running step and its tools finish, and only forbids another step.
    """

    reason: str = "cancelled"
    error: ErrorInfo | None = None
    gentle: bool = False


CTRL_C = Stop()


class _Shared:
    def __init__(self, loop: asyncio.AbstractEventLoop | None, base: abc.SchedulerBase | None) -> None:
        self.loop, self.base = loop, base
        self.virtual = base if base is not None and isinstance(base, VirtualTimeScheduler) else None
        self.holds: set[object] = set()
        self.blocked_loop: asyncio.AbstractEventLoop | None = None
        self.waiting: list[Callable[[], object]] = []
        self.tasks: set[asyncio.Task[Any]] = set()


class Flow(PeriodicScheduler):
    def __init__(self, shared: _Shared, parent: "Flow | None" = None) -> None:
        self._shared, self._parent = shared, parent
        self._ancestors: tuple[Flow, ...] = parent._lineage if parent else ()
        self._children: set[Flow] = set()
        self._handlers: list[Callable[[], None]] = []
        self.holds = shared.holds  # not empty while a consumer wants no more
        self.stop: Stop | None = parent.stop if parent else None
        self.interrupt: Stop | None = parent.interrupt if parent else None  # `stop`, unless it is gentle

        # What lies upstream.
        self.claimed = False  # something has promised to act on a stop
        self.claims = 0  # how many of those are still there
        self.looping = False  # a loop, which ends the stream itself and must not be cut off

        # What lies downstream. A branch inherits these.
        self.repeated_by: str | None = parent.repeated_by if parent else None  # an operator that resubscribes
        self.retried: bool = parent.retried if parent else False  # `ops.retry`
        self.runs_tools: bool = parent.runs_tools if parent else False
        self.shared_out: bool = parent.shared_out if parent else False  # a broadcast
        self.step_request: StepRequest | None = parent.step_request if parent else None  # what a loop asks
        self.is_fallback: bool = (
            parent.is_fallback if parent else False
        )  # a fallback, whose first choice failed

    @classmethod
    def of(
        cls, scheduler: abc.SchedulerBase | None = None, loop: asyncio.AbstractEventLoop | None = None
    ) -> "Flow":
        return scheduler if type(scheduler) is Flow else cls(_Shared(loop, scheduler))

    @property
    def subscription(self) -> object:
        """The same object for every branch of one subscription."""
        return self._shared

    @classmethod
    def blocking(cls, scheduler: abc.SchedulerBase | None = None) -> "Flow":
        """For a caller that is about to block its thread, and any loop that runs on it."""
        flow = cls.of(scheduler, background_loop())
        flow._shared.blocked_loop = running_loop()
        return flow

    def blocks(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        return loop is not None and loop is self._shared.blocked_loop

    def branch(self) -> "Flow":
        child = Flow(self._shared, self)
        self._children.add(child)
        return child

    def independent(self) -> "Flow":
        """A flow on the same loop and clock, whose demand, stops and tasks are its own."""
        return Flow(_Shared(self._shared.loop, self._shared.base))

    def detach(self) -> None:
        """Ends a branch."""
        if self._parent:
            self._parent._children.discard(self)

    # Stopping

    def request_stop(self, stop: Stop) -> None:
        """From any thread, and from inside a callback: handlers run afterwards, never inside an emission."""
        if self.interrupt or (self.stop and stop.gentle):
            return
        self.stop, self.interrupt = stop, None if stop.gentle else stop
        for child in tuple(self._children):
            child.request_stop(stop)
        for handler in tuple(self._handlers):
            self.soon(handler)

    def claim(self, handler: Callable[[], None]) -> None:
        """Promises to act on a stop. `handler` runs for each that comes from now on."""
        self._handlers.append(handler)
        for flow in self._lineage:
            flow.claimed = True
            flow.claims += 1

    def release_claim(self, handler: Callable[[], None]) -> None:
        self._handlers.remove(handler)
        for flow in self._lineage:
            flow.claims -= 1

    def announce_loop(self) -> None:
        for flow in self._lineage:
            flow.looping = True

    @property
    def _lineage(self) -> tuple["Flow", ...]:
        return (self, *self._ancestors)

    # Demand

    def hold(self, holder: object) -> None:
        """Asks sources to send and read no more until `release`. What they have read still arrives."""
        self.holds.add(holder)

    def release(self, holder: object) -> None:
        if holder in self.holds:
            self.holds.discard(holder)
            if not self.holds and (self._shared.loop or self._shared.waiting):
                self.soon(self._wake)

    def when_ready(self, action: Callable[[], object]) -> None:
        """Runs `action` at the next moment that nothing holds the flow."""
        self._shared.waiting.append(action)
        if not self.holds:
            self.soon(self._wake)

    async def ready(self) -> None:
        while self.holds:
            released = asyncio.Event()
            self.when_ready(released.set)
            await released.wait()

    def _wake(self) -> None:
        waiting = self._shared.waiting
        while waiting and not self.holds:
            waiting.pop(0)()

    # The loop, and time

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        shared = self._shared
        if shared.loop is None:
            # A scheduler of another kind is what a stock `run()` passes, and that blocks the running loop.
            may_share = shared.base is None or isinstance(shared.base, AsyncIOScheduler)
            shared.loop = (running_loop() if may_share else None) or background_loop()
        return shared.loop

    @property
    def bound_loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop, if anything in this subscription has needed one."""
        return self._shared.loop

    @property
    def tasks(self) -> set[asyncio.Task[Any]]:
        return self._shared.tasks

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task, from the loop's thread. Our sinks return only once it has ended."""
        task = self.loop.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def settled(self) -> None:
        """Waits until the subscription's tasks have ended."""
        while running := [task for task in self.tasks if not task.done()]:
            await asyncio.wait(running)

    def soon(self, action: Callable[[], object]) -> None:
        """Runs `action` on the loop, or at once if nothing in this subscription has needed one."""
        if loop := self._shared.loop:
            call_soon(loop, action)
        else:
            action()

    @property
    def clock(self) -> Callable[[], float]:
        """Reads seconds, on the clock that `later` goes by."""
        virtual = self._shared.virtual
        return (lambda: virtual.to_seconds(virtual.now)) if virtual else monotonic

    def later(self, seconds: float, action: Callable[[], object]) -> Cancel:
        """A timer on the loop, or in virtual time under a `TestScheduler`."""
        if virtual := self._shared.virtual:
            return virtual.schedule_relative(float(seconds), lambda *_: _run(action)).dispose
        return _Timer(self.loop, seconds, action).cancel

    # For stock operators

    def schedule(self, action: abc.ScheduledAction[T], state: T | None = None) -> abc.DisposableBase:
        base = self._shared.base or CurrentThreadScheduler.singleton()
        return base.schedule(lambda _, state: self.invoke_action(action, state), state)

    def schedule_relative(
        self, duetime: typing.RelativeTime, action: abc.ScheduledAction[T], state: T | None = None
    ) -> abc.DisposableBase:
        both = CompositeDisposable()
        cancel = self.later(self.to_seconds(duetime), lambda: both.add(self.invoke_action(action, state)))
        both.add(Disposable(cancel))
        return both

    def schedule_absolute(
        self, duetime: typing.AbsoluteTime, action: abc.ScheduledAction[T], state: T | None = None
    ) -> abc.DisposableBase:
        return self.schedule_relative(self.to_datetime(duetime) - self.now, action, state)

    @property
    def now(self) -> Any:
        return self._shared.base.now if self._shared.base else super().now


def _run(action: Callable[[], object]) -> None:
    action()


class _Timer:
    """`call_later`, to be set and cancelled from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float, action: Callable[[], object]) -> None:
        self._loop, self._due = loop, loop.time() + seconds
        self._action: Callable[[], object] | None = action
        self._handle: asyncio.TimerHandle | None = None
        call_on(loop, self._set)

    def _set(self) -> None:
        if self._action:
            self._handle = self._loop.call_at(self._due, self._action)

    def cancel(self) -> None:
        self._action = None
        call_on(self._loop, self._unset)

    def _unset(self) -> None:
        if self._handle:
            self._handle.cancel()
