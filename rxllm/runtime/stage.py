"""The one helper behind every operator, source and sink.

A `Stage` is one subscription's worth of an operator: subclass it, keep state on `self`, and override
`on_next`. Between two stages an event costs one method call. Everything else sees a plain Rx observer.

Nearly all events are deltas or running usage. If a stage's `passes_deltas` is true, those bypass it and go
to the next stage. Its `on_next` must still accept them, since not every source takes the shortcut.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from rxllm.parsing.machine import ignore
from rxllm.runtime.flow import Cancel, Downstream, Flow
from rxllm.runtime.loops import call_on

In = TypeVar("In")
Out = TypeVar("Out")
_Received = TypeVar("_Received", contravariant=True)


class Receiver(Protocol[_Received]):
    def on_next(self, value: _Received, /) -> None: ...
    def on_error(self, error: Exception, /) -> None: ...
    def on_completed(self) -> None: ...


class Staged(Generic[Out]):
    """Makes a new stage for each subscription. Once a stop is requested, its stream ends soon."""

    def __init__(self, stage: Callable[[], "Stage[Any, Out]"], source: "Staged[Any] | None" = None) -> None:
        self._stage, self._source = stage, source

    def attach(self, receiver: Receiver[Out], flow: Flow) -> "Stage[Any, Out]":
        """Starts one subscription, without the wrappers that `subscribe` adds. Stages use it.

        Args:
            receiver: The next stage, or any observer.
            flow: Carries the event loop, pauses and stops.
        """
        stage = self._stage()
        stage.source = self._source
        stage.open(receiver, flow)
        return stage


class Stage(Generic[In, Out]):
    """The base of an operator of your own. `operator` makes one instance for each subscription.

    Keep state on `self`, override `on_next`, and call `self.emit` for each item to pass on.

    Example:
        ```python
        from rxllm import Stage, operator, sources
        from rxllm import operators as ops

        class Counting(Stage[str, int]):
            characters = 0

            def on_next(self, text: str) -> None:
                self.characters += len(text)
                self.emit(self.characters)

        assert await sources.chat(sources.fake("At noon."), "Hi").pipe(ops.text(), operator(Counting)) == 8
        ```
    """

    __slots__ = (
        "__cleanups",
        "__delta_input",
        "__dict__",
        "__receiver",
        "__weakref__",
        "closed",
        "emit",
        "flow",
    )

    source: Staged[In] | None = None
    flow: Flow
    emit: Callable[[Out], None]
    passes_deltas = False
    closed: bool

    def start(self) -> None:
        """Override to set things up, and call this to subscribe upstream."""
        self.connect()

    def on_next(self, item: In, /) -> None:
        """Override to handle an item. By default, it is passed on.

        Args:
            item: What the source emitted.
        """
        self.emit(item)  # type: ignore[arg-type]

    def on_completed(self) -> None:
        """Override to emit what is still held when the source ends, and then call `complete`."""
        self.complete()

    def on_error(self, error: Exception, /) -> None:
        """Override to handle the source's exception. By default, it is passed on.

        Args:
            error: The exception.
        """
        self.fail(error)

    def open(self, receiver: Receiver[Out], flow: Flow) -> None:
        """Begins the subscription, and calls `start`. The stream calls this.

        Args:
            receiver: The next stage, or any observer.
            flow: Carries the event loop, pauses and stops.
        """
        self.__receiver: Receiver[Out] | None = receiver
        self.__cleanups: list[Callable[[], object]] = []
        self.emit, self.flow, self.closed = receiver.on_next, flow, False
        self.__delta_input: Callable[[Any], None] | None = (
            self._shortcut_downstream() if self.passes_deltas else None
        )
        self.guarded(self.start)

    def _shortcut_downstream(self) -> Callable[[Out], None]:
        """A cheaper `emit`, for deltas and running usage only."""
        receiver = self.__receiver
        return (receiver.__delta_input if isinstance(receiver, Stage) else None) or self.emit

    def _offer_shortcut(self, on_delta: Callable[[In], None]) -> None:
        """A cheaper `on_next`, for deltas and running usage only. Offer it before `connect`."""
        self.__delta_input = on_delta

    def connect(self, flow: Flow | None = None) -> None:
        """Subscribes to `source`. Replacing `self.on_next` after this has no effect.

        Args:
            flow: The result of `branch`. By default, this stage's own flow.
        """
        if self.source is not None and not self.closed:
            self.on_close(self.source.attach(self, flow or self.flow).dispose)

    def branch(self, downstream: Downstream | None = None) -> Flow:
        """Makes a flow to `connect` with. A stop that is requested on it reaches only what is upstream.

        Args:
            downstream: What to tell the source about its request. By default, what this stage was told.
        """
        branch = self.flow.branch(downstream)
        self.on_close(branch.detach)
        return branch

    def on_stop(self, handler: Callable[[], None]) -> None:
        """Listens for stops that are requested from now on. `flow.stop` has an earlier one.

        Args:
            handler: Called for each.
        """
        guarded = partial(self.guarded, handler)
        self.flow.stop_handlers.append(guarded)
        self.on_close(partial(self.flow.stop_handlers.remove, guarded))

    def later(self, seconds: float, action: Callable[[], object]) -> Cancel:
        """Starts a timer, and returns a function that cancels it. Give that function to `on_close`.

        Args:
            seconds: How long to wait.
            action: What to call then.
        """
        return self.flow.later(seconds, partial(self.guarded, action))

    def guarded(self, action: Callable[[], object]) -> None:
        """Runs code from a timer or a callback, so that an exception in it fails the stream.

        Args:
            action: The code. It is skipped if the stage has closed.
        """
        if self.closed:
            return
        try:
            action()
        except Exception as error:
            if self.closed:
                raise
            self.fail(error)

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Registers a clean-up for when the stage completes, fails or is disposed.

        Args:
            cleanup: What to call. It is called at once if the stage has closed.
        """
        if self.closed:
            cleanup()
        else:
            self.__cleanups.append(cleanup)

    def complete(self) -> None:
        """Ends the stream, and unsubscribes from the source."""
        receiver = self.__receiver
        self.dispose()
        if receiver is not None:
            receiver.on_completed()

    def fail(self, error: Exception) -> None:
        """Ends the stream with an exception, and unsubscribes from the source.

        Args:
            error: The exception.
        """
        receiver = self.__receiver
        self.dispose()
        if receiver is not None:
            receiver.on_error(error)

    def dispose(self) -> None:
        """Unsubscribes from the source, and tells the receiver nothing."""
        if self.closed:
            return
        self.closed = True
        self.__receiver = self.source = None
        self.emit = self.__delta_input = ignore
        while self.__cleanups:
            self.__cleanups.pop()()


class Producer(Stage[Any, Out]):
    """A source that is a coroutine on the flow's loop. It completes on return; disposal cancels it."""

    task: asyncio.Task[None] | None = None

    async def produce(self) -> None:
        """Emits, and awaits `flow.ready()` before each read."""
        raise NotImplementedError

    def stopped(self) -> None:
        """Called when a stop is requested. Override it to end in a better way than at once."""
        if self.flow.interrupt:
            self.complete()

    def start(self) -> None:
        self.on_close(partial(call_on, self.flow.loop, self.cancel))
        self.on_stop(self.stopped)
        call_on(self.flow.loop, self._spawn)
        if self.flow.stop:
            self.flow.soon(partial(self.guarded, self.stopped))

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
