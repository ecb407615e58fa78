"""Gives each part of an answer a stream of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from rxllm.protocol.draft import Draft
from rxllm.protocol.events import ContentEnd, ContentStart, Delta, Event
from rxllm.protocol.parts import Reasoning, Refusal, Text, ToolCall
from rxllm.runtime.naming import in_specs
from rxllm.runtime.promise import Promise
from rxllm.runtime.replay import Log, Reader
from rxllm.runtime.side_tasks import SideTasks
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, Stream, operator

P = TypeVar("P")


class PartStream(Stream[Delta], Generic[P]):
    """One part's delta events, from the first, whenever you subscribe.

    `done` gives the finished part, or as much as had arrived if the stream ended first. A tool call's
    stream also has its `call_id` and `name`. `demux` makes these.

    Args:
        start: The event that began the part.

    Example:
        ```python
        from rxllm import operators as ops
        from rxllm import Text, sinks, sources

        parts: list[ops.PartStream[Text]] = []
        await sources.chat(sources.fake("Hi there."), "Hi").pipe(ops.demux(text=parts.append), sinks.result())
        assert (await parts[0].done).text == "Hi there."
        ```
    """

    def __init__(self, start: ContentStart) -> None:
        self.index, self.call_id, self.name = start.index, start.call_id, start.name
        self.done: Promise[P] = Promise()
        self._start = start
        self._log: Log[Delta] = Log()
        super().__init__(partial(Reader, self._log))

    def _finish(self, part: Any) -> None:
        self.name = getattr(part, "name", None)
        self.done.settle(part)
        self._log.end()


Handler = Callable[[PartStream[P]], object] | None


@in_specs("operator", "text", "reasoning", "refusal", "tool_call")
def demux(
    *,
    text: Handler[Text] = None,
    reasoning: Handler[Reasoning] = None,
    refusal: Handler[Refusal] = None,
    tool_call: Handler[ToolCall] = None,
) -> Operator[Event, Event]:
    """Passes every event on, and calls a handler with each part's own stream as the part starts.

    An `async def` handler runs beside the stream, which completes once all handlers have returned.
    A spec gives each handler by the name that it has from `pipelines.register_listener`.

    Args:
        text: Called with the `PartStream` of each text part.
        reasoning: The same, for reasoning.
        refusal: The same, for a refusal.
        tool_call: The same, for a tool call. Its deltas are pieces of the arguments.

    Example:
        ```python
        from rxllm import operators as ops
        from rxllm import sinks, sources

        async def show(part):
            async for event in part:
                print(event.delta, end="")

        await sources.chat(sources.fake("Hi there."), "Hi").pipe(ops.demux(text=show), sinks.result())
        ```
    """
    return operator(
        lambda: _Demux({"text": text, "reasoning": reasoning, "refusal": refusal, "tool-call": tool_call})
    )


class _Demux(Stage[Event, Event]):
    def __init__(self, handlers: dict[str, Handler[Any]]) -> None:
        self._handlers = handlers
        self._open: dict[int, PartStream[Any]] = {}

    def start(self) -> None:
        self._tasks = SideTasks(self)
        self.on_close(self._finish_open_parts)
        self.connect()

    def on_next(self, event: Event) -> None:
        if type(event) is ContentStart:
            if handler := self._handlers.get(event.content_type):
                part: PartStream[Any] = PartStream(event)
                self._open[event.index] = part
                part._log.loop = self.flow.subscription.loop
                self._tasks.add(handler(part))
        elif type(event) is ContentEnd:
            if event.index in self._open:
                self._open.pop(event.index)._finish(event.content)
        elif self._open and isinstance(event, Delta) and event.index in self._open:
            self._open[event.index]._log.append(event)
        self.emit(event)

    def on_completed(self) -> None:
        self._finish_open_parts()
        self._tasks.then(self.complete)

    def _finish_open_parts(self) -> None:
        while self._open:
            _, part = self._open.popitem()
            ends, _ = Draft([part._start, *part._log.items]).ending()
            part._finish(ends[0].content)
