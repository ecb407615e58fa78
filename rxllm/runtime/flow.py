"""The channel from a consumer back to its source.

Rx hands the scheduler given to `subscribe` up through every operator, stock ones included. `Flow` is a
scheduler that also carries the event loop, demand (`hold`), and requests to stop.

Flows form a tree, with the consumer at its root. A hold or a stop applies to a flow and to all of its
branches, so it reaches what is upstream of the stage that asked, and never a sibling.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from reactivex import Observable, abc, typing
from reactivex.disposable import CompositeDisposable, Disposable
from reactivex.scheduler import CurrentThreadScheduler, VirtualTimeScheduler
from reactivex.scheduler.eventloop import AsyncIOScheduler
from reactivex.scheduler.periodicscheduler import PeriodicScheduler

from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.fragments import Identity
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.journal import Journal
from rxllm.runtime.loops import call_on, call_soon, running_loop, shared_loop
from rxllm.runtime.worker import CallingThread
from rxllm.wires.memo import HistoryMemo

T = TypeVar("T")
Cancel = Callable[[], None]
StepRequest = tuple[Transcript, Mapping[str, Any]]


class Stop(NamedTuple):
    """A request to end a stream, for `Stopping.stop`.

    Attributes:
        reason: The running step ends as `cancelled`, with this reason.
        error: If given, the step ends as `failed`, with this error.
        gentle: Lets the running step and its tools finish, and only forbids another step.

    Example:
        ```python
        from rxllm import operators as ops

        after_this_step = ops.Stop("closing-time", gentle=True)
        ```
    """

    reason: str = "cancelled"
    error: ErrorInfo | None = None
    gentle: bool = False


INTERRUPTED = Stop()  # by Ctrl-C, or by cancelling the task


# Awaited before a request is sent, with that request's own flow: it may wait, or ask that flow to stop.
# What it returns is called once, with the request's `step.end`, or with None if its reader left before that.
Gate = Callable[[StepStart, "Flow"], Awaitable[Callable[[StepEnd | None], None]]]

# Wraps the events of one attempt at a request, on behalf of an operator that those events may never reach.
Meter = Callable[[Observable[Event], "Flow"], Observable[Event]]


class RequestOptions(NamedTuple):
    """The options of a request that operators after it need too."""

    tools: Sequence[Any]
    output: Any
    tool_choice: Any = None


# What no event can say, or not yet: a request's options, that a step has begun unseen, or a response's ids.
Notice = RequestOptions | StepStart | Identity


@dataclass(eq=False)
class ParentCall:
    """The tool call that a sub-agent runs for."""

    journal: Journal | None
    messages: tuple[Message, ...] = ()  # the conversation to go on from, if the call is being resumed
    decisions: Mapping[str, Any] = field(default_factory=dict)
    is_logging: bool = False  # the sub-agent is a loop, which writes to the journal itself


class Downstream(NamedTuple):
    """What the operators between a request and its sink say about that request."""

    repeated_by: str | None = None  # the name of an operator that may subscribe again
    retried: bool = False  # `ops.retry` takes over from the source's own retries
    runs_tools: bool = False
    finds_calls: bool = False  # `parse_tool_calls`, which is of no use once the tools have run
    is_shared: bool = False  # consumers may yet join, and those may run tools
    step_request: StepRequest | None = None  # what the loop asks in this step
    replacement: StepRequest | None = None  # to be sent in place of the source's own request
    gates: tuple[Gate, ...] = ()
    meters: tuple[Meter, ...] = ()  # unlike the rest, they pass through sinks and into the bodies of tools
    # Each is entered around a tool, in the tool's own task. It is given the lanes that the call is nested in.
    around_tool: tuple[Callable[[tuple[str, ...], ToolCall], AbstractContextManager[object]], ...] = ()
    before_tools: tuple[
        Callable[[], Awaitable[object]], ...
    ] = ()  # each is awaited before any call is approved
    lanes: tuple[str, ...] = ()
    parent: ParentCall | None = None
    memo: HistoryMemo | None = None  # a loop's, so that its history is encoded once
    notify: Callable[[Notice], None] = ignore

    def for_all_requests(self) -> "Downstream":
        """The part that also holds for a loop's steps and for sub-agents."""
        return Downstream(
            gates=self.gates,
            meters=self.meters,
            around_tool=self.around_tool,
            before_tools=self.before_tools,
            lanes=self.lanes,
        )


# What a new subscription starts from. It is set while a tool's function runs.
inherited: ContextVar[Downstream] = ContextVar("rxllm.inherited", default=Downstream())  # noqa: B039


@contextmanager
def inheriting(downstream: Downstream) -> Iterator[None]:
    """Subscriptions that are made in the block, or in tasks that it starts, begin with `downstream`."""
    before = inherited.get()
    inherited.set(downstream)
    try:
        yield
    finally:
        inherited.set(before)  # `reset` would raise if the garbage collector closes an abandoned tool


class Subscription:
    """What all the branches of one flow share."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None, base: abc.SchedulerBase | None) -> None:
        self.loop, self.base = loop, base
        self.virtual = base if base is not None and isinstance(base, VirtualTimeScheduler) else None
        self.caller: CallingThread | None = None  # the thread that is blocked in `.run()` or `for`
        self.tasks: set[asyncio.Task[Any]] = set()
        self.seconds_to_stop = 3.0  # how long a consumer that leaves waits for the ending
        self.ran_tools: set[object] = set()  # the streams that must not be subscribed to again


class Flow(PeriodicScheduler):
    __slots__ = (
        "_parent",
        "_takes_gentle_stops",
        "_waiting",
        "branches",
        "branches_made",
        "downstream",
        "holds",
        "interrupt",
        "stop",
        "stop_handlers",
        "subscription",
    )

    def __init__(self, subscription: Subscription, downstream: Downstream = Downstream()) -> None:  # noqa: B008
        self.subscription, self.downstream = subscription, downstream
        self.holds: set[object] = set()  # not empty while a consumer of this branch wants no more
        self.stop: Stop | None = None
        self.interrupt: Stop | None = None  # `stop`, unless it is gentle
        self.branches: set[Flow] = set()
        self.branches_made = 0
        self.stop_handlers: list[Callable[[], None]] = []
        self._parent: Flow | None = None
        self._takes_gentle_stops = True
        self._waiting: list[Callable[[], object]] = []

    @classmethod
    def of(
        cls, scheduler: abc.SchedulerBase | None = None, loop: asyncio.AbstractEventLoop | None = None
    ) -> "Flow":
        return scheduler if type(scheduler) is Flow else cls(Subscription(loop, scheduler), inherited.get())

    def branch(self, downstream: Downstream | None = None, *, takes_gentle_stops: bool = True) -> "Flow":
        """A flow for one source, to be detached when that has ended."""
        child = Flow(self.subscription, downstream or self.downstream)
        child._parent, child._takes_gentle_stops = self, takes_gentle_stops
        self.branches_made += 1
        self.branches.add(child)  # first, so that it misses no change made on another thread
        child.holds.update(self.holds)
        child.stop, child.interrupt = self.stop if takes_gentle_stops else self.interrupt, self.interrupt
        return child

    def detach(self) -> None:
        if parent := self._parent:
            self._parent = None
            parent.branches.discard(self)
            if self.downstream is not parent.downstream:  # it may refer to the stage that holds this flow
                self.downstream = Downstream(meters=self.downstream.meters)
            for holder in tuple(self.holds):  # their release can no longer get here
                self.release(holder)

    def request_stop(self, stop: Stop) -> None:
        """From any thread, and from inside a callback: with a loop, handlers run in its next turn."""
        if self.interrupt or (stop.gentle and (self.stop or not self._takes_gentle_stops)):
            return
        self.stop, self.interrupt = stop, None if stop.gentle else stop
        for child in tuple(self.branches):
            child.request_stop(stop)
        for handler in tuple(self.stop_handlers):
            self.soon(handler)

    # Demand

    def hold(self, holder: object) -> None:
        """Asks sources to send and read no more until `release`. What they have read still arrives."""
        self.holds.add(holder)
        for child in tuple(self.branches):
            child.hold(holder)

    def release(self, holder: object) -> None:
        if holder in self.holds:
            self.holds.discard(holder)
            for child in tuple(self.branches):
                child.release(holder)
            if self._waiting and not self.holds:
                self.soon(self._wake)

    @property
    def is_paused(self) -> bool:
        """Whether every source of this flow is waiting for a consumer."""
        branches = tuple(self.branches)
        return bool(self.holds or (branches and all(child.is_paused for child in branches)))

    def when_ready(self, action: Callable[[], object]) -> None:
        """Runs `action` at the next moment that nothing holds the flow."""
        self._waiting.append(action)
        if not self.holds:
            self.soon(self._wake)

    def when_resumed(self, action: Callable[[], object]) -> None:
        """Runs `action` when a paused flow goes on, whichever of its branches was held."""
        if self.holds:
            self.when_ready(action)
        else:
            for child in tuple(self.branches):
                child.when_resumed(action)

    async def ready(self) -> None:
        while self.holds:
            released = asyncio.Event()
            self.when_ready(released.set)
            await released.wait()

    def _wake(self) -> None:
        while self._waiting and not self.holds:
            self._waiting.pop(0)()

    # The loop, and time

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        shared = self.subscription
        if shared.loop is None:
            # A scheduler of another kind is what a stock `run()` passes, and that blocks the running loop.
            may_share = shared.base is None or isinstance(shared.base, AsyncIOScheduler)
            shared.loop = (running_loop() if may_share else None) or shared_loop()
        return shared.loop

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task, from the loop's thread. Our sinks return only once it has ended."""
        task = self.loop.create_task(work)
        self.subscription.tasks.add(task)
        task.add_done_callback(self.subscription.tasks.discard)
        return task

    async def settled(self) -> None:
        """Waits until the subscription's tasks have ended."""
        while running := [task for task in self.subscription.tasks if not task.done()]:
            await asyncio.wait(running)

    def soon(self, action: Callable[[], object]) -> None:
        """Runs `action` on the loop, or at once if nothing in this subscription has needed one."""
        if loop := self.subscription.loop:
            call_soon(loop, action)
        else:
            action()

    @property
    def clock(self) -> Callable[[], float]:
        """Reads seconds, on the clock that `later` goes by."""
        virtual = self.subscription.virtual
        return (lambda: virtual.to_seconds(virtual.now)) if virtual else monotonic

    def later(self, seconds: float, action: Callable[[], object]) -> Cancel:
        """A timer on the loop, or in virtual time under a `TestScheduler`."""
        if virtual := self.subscription.virtual:
            return virtual.schedule_relative(float(seconds), lambda *_: _run(action)).dispose
        return _Timer(self.loop, seconds, action).cancel

    # For stock operators

    def schedule(self, action: abc.ScheduledAction[T], state: T | None = None) -> abc.DisposableBase:
        base = self.subscription.base or CurrentThreadScheduler.singleton()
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
        return self.subscription.base.now if self.subscription.base else super().now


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
