"""Calls an event target's listeners as events pass."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from functools import partial
from inspect import isawaitable
from typing import Any

from rxllm.operators.event_target import Listener, TextEventTarget
from rxllm.parsing.machine import ignore
from rxllm.protocol.events import (
    FREQUENT_EVENTS,
    Event,
    StepEnd,
)
from rxllm.protocol.messages import Message
from rxllm.runtime.loops import call_on
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


@in_specs("operator", "target")
def with_event_target(target: TextEventTarget) -> Operator[Event, Event]:
    """Calls the target's listeners with each event, then passes it on.

    `async def` listeners are awaited in order, and the source waits for them. The first exception from a
    listener is raised once the stream has ended, with the message as its `partial` attribute.

    Args:
        target: Holds the listeners. A spec gives the name that it has from `pipelines.register_listener`.

    Example:
        ```python
        from rxllm import TextEventTarget, sinks, sources
        from rxllm import operators as ops

        target = TextEventTarget()
        target.on("text.delta", lambda event: print(event.delta, end=""))
        answer = sources.chat(sources.fake("Hi there."), "Hi")
        await answer.pipe(ops.with_event_target(target), sinks.result())
        ```
    """
    return operator(lambda: _Dispatching(target))


class _Dispatching(Stage[Event, Event]):
    __slots__ = ("_backlog", "_emit_delta", "_listeners")

    def __init__(self, target: TextEventTarget) -> None:
        self._listeners = target.listeners
        self._backlog: deque[Event] | None = None  # not None while a listener is being awaited
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._source_error: Exception | None = None
        self._message: Message | None = None
        self._source_done = False

    def start(self) -> None:
        self._emit_delta = self._shortcut_downstream()
        self.on_close(self._abandon)
        self.connect()

    def on_next(self, event: Event) -> None:
        if self._backlog is not None:
            return self._backlog.append(event)
        remaining = iter(self._listeners.get(type(event), ()))
        for listener in remaining:
            try:
                result = listener(event)
            except Exception as error:
                self._error = self._error or error
            else:
                if result is not None and isawaitable(result):
                    self._backlog = deque()
                    self.flow.hold(self)
                    return call_on(self.flow.loop, partial(self._spawn, result, tuple(remaining), event))
        if type(event) in FREQUENT_EVENTS:
            return self._emit_delta(event)
        if type(event) is StepEnd:
            self._message = event.message
        return self.emit(event)

    def on_completed(self) -> None:
        self._source_done = True
        if self._backlog is None:
            self._finish()

    def on_error(self, error: Exception) -> None:
        self._source_error = error
        self.on_completed()

    def _spawn(self, first: Awaitable[object], remaining: tuple[Listener[Any], ...], event: Event) -> None:
        self._task = self.flow.spawn(self._catch_up((lambda _: first, *remaining), event))
        if asyncio.iscoroutine(first):  # never awaited, if we are disposed before the task begins
            self._task.add_done_callback(lambda _: first.close())

    async def _catch_up(self, listeners: tuple[Listener[Any], ...], event: Event) -> None:
        """Awaits the remaining listeners of `event`, and then handles the events that came meanwhile."""
        while not self.closed:
            for listener in listeners:
                try:
                    if (result := listener(event)) is not None and isawaitable(result):
                        await result
                except Exception as error:
                    self._error = self._error or error
                except asyncio.CancelledError as cancelled:
                    if self._task and self._task.cancelling():
                        raise
                    self._error = self._error or RuntimeError(
                        "A listener awaited something that was cancelled."
                    )
                    self._error.__cause__ = self._error.__cause__ or cancelled
            if type(event) is StepEnd:
                self._message = event.message
            try:
                self.emit(event)
            except Exception as error:
                self.fail(error)
            if not self._backlog:
                break
            event = self._backlog.popleft()
            listeners = self._listeners.get(type(event), ())
        self._backlog = self._task = None
        self.flow.release(self)
        if self._source_done:
            self.guarded(self._finish)

    def _finish(self) -> None:
        if self._source_error:
            self.fail(self._source_error)
        elif error := self._error:
            vars(error)["partial"] = self._message
            error.add_note("A listener raised this. The stream ran to its end; its message is in `.partial`.")
            self.fail(error)
        self.complete()

    def _abandon(self) -> None:
        self._listeners, self._emit_delta = {}, ignore
        self.flow.release(self)
        if self._task:
            call_on(self.flow.loop, self._task.cancel)
