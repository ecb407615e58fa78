"""Turns a stream's events into a tree of spans: a run holds requests and tools, and a tool may hold a run.

Events can arrive late: a hedge holds back its loser, and `smooth` holds back everything. So a span's times
come from the timings in the events, and not from when they arrive. All times here are monotonic seconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, time_ns
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind, set_span_in_context

from rxllm.operators.tracing import conventions
from rxllm.operators.tracing.conventions import Attributes, Telemetry
from rxllm.protocol.events import (
    ContentEnd,
    Delta,
    LoopEnd,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolStart,
    ToolWaiting,
    innermost,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.runtime.stage import Stage

_CUT_SHORT = StepEnd("cancelled", Message("assistant"), reason="cancelled")


class Tracing(Stage[Any, Any]):
    passes_deltas = True

    def __init__(self, telemetry: Telemetry, name: str | None, records_content: bool) -> None:
        self.telemetry, self._name, self.records_content = telemetry, name, records_content
        self._run: _Run | None = None

    def start(self) -> None:
        downstream = self.flow.downstream
        if any(self._has_same_provider(getattr(hook, "__self__", None)) for hook in downstream.around_tool):
            return self.connect()  # a trace further down sees these events too
        now = monotonic()
        self._clock_offset = time_ns() - int(now * 1e9)
        run = self._run = _Run(self, self._name, context.get_current(), now)
        self.on_close(lambda: run.end(monotonic()))
        self.connect(
            self.branch(downstream._replace(around_tool=(*downstream.around_tool, self._around_tool)))
        )

    def on_next(self, item: Any) -> None:
        lanes, event = innermost(item)
        if self._run and not self.closed and not isinstance(event, Delta):
            self._run.within(lanes).feed(event)
        self.emit(item)

    def fail(self, error: Exception) -> None:
        if self._run:
            self._run.set_error(type(error).__name__, str(error))
        super().fail(error)

    def nanoseconds(self, moment: float) -> int:
        """A monotonic time, as OpenTelemetry counts it."""
        return int(moment * 1e9) + self._clock_offset

    def _has_same_provider(self, other: object) -> bool:
        provider = self.telemetry.tracer_provider
        return isinstance(other, Tracing) and other.telemetry.tracer_provider is provider

    @contextmanager
    def _around_tool(self, lanes: tuple[str, ...], call: ToolCall) -> Iterator[None]:
        """Makes the tool's span the current one in the tool's task, so that its own spans nest under it."""
        if self.closed or not self._run:
            yield
            return
        tool = self._run.within(lanes[len(self.flow.downstream.lanes) :]).tool(call.id, call.name)
        token = context.attach(tool.context)
        try:
            yield
        except Exception as error:
            tool.raised = type(error).__name__
            raise
        finally:
            context.detach(token)


class _Operation:
    """A span, and the duration that is recorded when it ends."""

    def __init__(
        self,
        tracing: Tracing,
        parent: context.Context,
        began: float,
        labels: Attributes,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        self.tracing, self.began, self.labels = tracing, began, labels
        self._error: tuple[str, str | None] | None = None
        self.span: Span = tracing.telemetry.tracer.start_span(
            conventions.span_name(labels),
            parent,
            kind,
            labels | attributes,
            start_time=tracing.nanoseconds(began),
        )

    def set_error(self, error_type: str, text: str | None = None) -> None:
        """An error's text often quotes a prompt or an argument, so it counts as content."""
        self._error = error_type, text if self.tracing.records_content else None

    def end(self, at: float) -> None:
        if self._error:
            conventions.mark_failed(self.span, *self._error)
        self.span.end(self.tracing.nanoseconds(at))
        self.tracing.telemetry.record_duration(at - self.began, self.labels, self._error and self._error[0])


class _Tool(_Operation):
    def __init__(self, run: "_Run", call_id: str, name: str) -> None:
        labels, attributes = conventions.tool_labels(name), conventions.tool_attributes(call_id)
        super().__init__(run.tracing, run.context, monotonic(), labels, attributes)
        self.name, self.context = name, set_span_in_context(self.span, run.context)
        self.raised: str | None = None  # the type of the function's exception
        self.ended_at: float | None = None


class _Run(_Operation):
    """The whole stream, a lane of `compare`, or a sub-agent."""

    def __init__(self, tracing: Tracing, name: str | None, parent: context.Context, began: float) -> None:
        super().__init__(tracing, parent, began, conventions.run_labels(name), {})
        self.context = set_span_in_context(self.span, parent)
        self._step: tuple[StepStart, float] | None = None  # the open step, and when it was seen to start
        self._calls: dict[str, ToolCall] = {}  # those that have no result yet
        self._tools: dict[str, _Tool] = {}
        self._inner: dict[str, _Run] = {}  # by lane
        self._last_event_at = began
        self._last_child_end = began

    def within(self, lanes: tuple[str, ...]) -> "_Run":
        if not lanes:
            return self
        if (lane := lanes[0]) not in self._inner:
            tool = self._tools.get(lane)
            owner = tool or self
            self._inner[lane] = _Run(self.tracing, tool.name if tool else lane, owner.context, owner.began)
        return self._inner[lane].within(lanes[1:])

    def tool(self, call_id: str, name: str) -> _Tool:
        """Its span begins with `tool.start` or with the function, whichever is seen first."""
        if call_id not in self._tools:
            self._tools[call_id] = _Tool(self, call_id, name)
        return self._tools[call_id]

    def feed(self, event: object) -> None:
        now = self._last_event_at = monotonic()
        if type(event) is StepStart:
            self._step = event, now
        elif type(event) is StepEnd:
            self._end_request(event, now)
            if event.error and not event.retrying:
                self.set_error(event.error.kind, event.error.message)
        elif type(event) is ContentEnd and type(event.content) is ToolCall:
            self._calls[event.content.id] = event.content
        elif type(event) is ToolStart and (call := self._calls.get(event.call_id)):
            self.tool(call.id, call.name)
        elif type(event) is ToolEnd and (tool := self._tools.get(event.call_id)):
            tool.ended_at = min(tool.began + event.duration, now)
            if event.error is not None:
                tool.set_error(tool.raised or "tool_error", event.error)
        elif type(event) is ContentEnd and type(event.content) is ToolResult:
            self._end_tool(event.content.call_id, now, event.content)
        elif type(event) is ToolWaiting:
            self._end_tool(event.call_id, now)
        elif type(event) is LoopEnd:
            self.span.set_attributes(conventions.run_attributes(event))

    def end(self, at: float) -> None:
        """Also ends whatever is still open inside it."""
        if self._step:
            self._end_request(_CUT_SHORT, at)
        for call_id in list(self._tools):
            self._end_tool(call_id, at)
        for lane in self._inner.values():
            lane.end(at if lane._is_busy() else lane._last_event_at)
        super().end(at)

    def _is_busy(self) -> bool:
        return bool(self._step or self._tools or self._inner)

    def _end_request(self, end: StepEnd, now: float) -> None:
        (start, began), ended = self._step or (StepStart(), now), now
        self._step = None
        if start.purpose == "resume" or not (end.sent or end.error or end.message.content):
            return  # no request was made
        # The timings of a stored stream were read from another clock.
        if (timings := end.timings) and self.began <= timings.started_at <= now:
            began, ended = timings.started_at, min(timings.started_at + timings.duration, now)
        labels = conventions.request_labels(start, end)
        attributes = conventions.request_attributes(start, end)
        request = _Operation(self.tracing, self.context, began, labels, attributes, SpanKind.CLIENT)
        if self.tracing.records_content and request.span.is_recording():
            request.span.set_attributes(conventions.request_content(start, end))
        if end.error:
            request.set_error(end.error.kind, end.error.message)
        request.end(ended)
        self._last_child_end = max(self._last_child_end, ended)
        if not start.cached:
            self.tracing.telemetry.record_response(end, labels)

    def _end_tool(self, call_id: str, now: float, result: ToolResult | None = None) -> None:
        call, tool = self._calls.pop(call_id, None), self._tools.pop(call_id, None)
        if tool is None:  # it never ran
            return
        if tool.ended_at is None:
            tool.set_error("cancelled")
        # Content is read from the events, so that a `redact` before this operator covers it.
        if self.tracing.records_content and call:
            tool.span.set_attribute(conventions.TOOL_ARGUMENTS, dumps(call.arguments).decode())
        if self.tracing.records_content and result:
            tool.span.set_attribute(conventions.TOOL_RESULT, result.content)
        ended = tool.ended_at or now
        if sub_agent := self._inner.pop(call_id, None):
            # A tool's end is worked out from its duration, which can put it before its sub-agent's last span.
            ended = max(ended, sub_agent._last_child_end)
            sub_agent.end(ended)
        tool.end(ended)
        self._last_child_end = max(self._last_child_end, ended)
