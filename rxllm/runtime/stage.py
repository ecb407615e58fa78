"""The one helper behind every operator, source and sink.

A `Stage` is one subscription's worth of an operator: subclass it, keep state on `self`, and override
`on_next`. Between two stages an event costs one method call. Everything else sees a plain Rx observer.

Nearly all events are deltas or running usage, and many stages only pass those on. Such a stage sets
`passes_deltas`, and the builder's `emit_delta` then leads straight past it. `on_next` must still accept them.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from reactivex import Observable

from rxllm.parsing.machine import ignore
from rxllm.runtime.flow import Cancel, Flow
from rxllm.runtime.loops import call_on

In = TypeVar("In")
Out = TypeVar("Out")
_Received = TypeVar("_Received", contravariant=True)


class Receiver(Protocol[_Received]):
    def on_next(self, value: _Received, /) -> None: ...
    def on_error(self, error: Exception, /) -> None: ...
    def on_completed(self) -> None: ...


class Staged(Observable[Out]):
    """An observable that makes a new stage for each subscription."""

    def __init__(self, stage: Callable[[], "Stage[Any, Out]"], source: Observable[Any] | None = None) -> None:
        super().__init__()
        self._stage, self._source = stage, source

    def attach(self, receiver: Receiver[Out], flow: Flow) -> "Stage[Any, Out]":
        stage = self._stage()
        stage.source = self._source
        stage.open(receiver, flow)
        return stage

    def _subscribe_core(self, observer: Any, scheduler: Any = None) -> Any:
        return self.attach(observer, Flow.of(scheduler))


def subscribe(source: Observable[In], receiver: Receiver[In], flow: Flow) -> Cancel:
    """Subscribes, without Rx's guard layers where the source is one of ours."""
    if isinstance(source, Staged):
        return source.attach(receiver, flow).dispose
    return source.subscribe(
        receiver.on_next, receiver.on_error, receiver.on_completed, scheduler=flow
    ).dispose


class Stage(Generic[In, Out]):
    source: Observable[In] | None = None
    flow: Flow
    emit: Callable[[Out], None]
    emit_delta: Callable[[Out], None]
    on_delta: Callable[[In], None] | None = None  # a cheaper `on_next`, for deltas and running usage only
    passes_deltas = False
    closed = False

    def start(self) -> None:
        """Override to set things up, and call this to subscribe upstream."""
        self.connect()

    def on_next(self, item: In, /) -> None:
        self.emit(item)  # type: ignore[arg-type]

    def on_completed(self) -> None:
        self.complete()

    def on_error(self, error: Exception, /) -> None:
        self.fail(error)

    def open(self, receiver: Receiver[Out], flow: Flow) -> None:
        self._receiver: Receiver[Out] | None = receiver
        self._cleanups: list[Cancel] = []
        self.emit, self.flow = receiver.on_next, flow
        self.emit_delta = getattr(receiver, "on_delta", None) or self.emit
        if self.passes_deltas:
            self.on_delta = self.emit_delta  # type: ignore[assignment]
        self.guarded(self.start)

    def connect(self, flow: Flow | None = None) -> None:
        """Subscribes to `source`. Upstream binds `self.on_next` now, so rebind it before."""
        if self.source is not None and not self.closed:
            self.on_close(subscribe(self.source, self, flow or self.flow))

    def branch(self) -> Flow:
        """A flow to `connect` with, for a stage that asks its source to stop."""
        branch = self.flow.branch()
        self.on_close(branch.detach)
        return branch

    def claim_stop(self, handler: Callable[[], None]) -> None:
        """Takes on the duty to act when downstream asks for a stop. Read `flow.stop` for an earlier one."""
        guarded = partial(self.guarded, handler)
        self.flow.claim(guarded)
        self.on_close(partial(self.flow.release_claim, guarded))

    def later(self, seconds: float, action: Callable[[], object]) -> Cancel:
        """A timer. Cancel it in `on_close`."""
        return self.flow.later(seconds, partial(self.guarded, action))

    def guarded(self, action: Callable[[], object]) -> None:
        """Runs code that no source called, so that an exception in it still reaches `on_error`."""
        if self.closed:
            return
        try:
            action()
        except Exception as error:
            if self.closed:
                raise
            self.fail(error)

    def on_close(self, cleanup: Cancel) -> None:
        if self.closed:
            cleanup()
        else:
            self._cleanups.append(cleanup)

    def complete(self) -> None:
        if receiver := self._close():
            receiver.on_completed()

    def fail(self, error: Exception) -> None:
        if receiver := self._close():
            receiver.on_error(error)

    def dispose(self) -> None:
        self._close()

    def _close(self) -> Receiver[Out] | None:
        receiver, self._receiver = self._receiver, None
        self.closed = True
        self.emit = self.emit_delta = self.on_delta = ignore
        cleanups, self._cleanups = self._cleanups, []
        for cleanup in reversed(cleanups):
            cleanup()
        return receiver


class Producer(Stage[Any, Out]):
    """A source that is a coroutine on the flow's loop. It completes on return; disposal cancels it."""

    task: asyncio.Task[None] | None = None

    async def produce(self) -> None:
        """Emits, and awaits `flow.ready()` before each read."""
        raise NotImplementedError

    def start(self) -> None:
        self.on_close(partial(call_on, self.flow.loop, self.cancel))
        call_on(self.flow.loop, self._spawn)

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()

    def _spawn(self) -> None:
        if not self.closed:
            self.task = self.flow.spawn(self._run())

    async def _run(self) -> None:
        try:
            await self.produce()
            self.task = None
            self.complete()
        except Exception as error:
            self.task = None
            if self.closed:
                raise
            self.fail(error)
        except asyncio.CancelledError:
            self.task = None
            self.complete()  # if it is the loop that shuts down, a reader elsewhere must not wait for ever
            raise
