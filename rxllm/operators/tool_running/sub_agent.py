"""A stream that a tool returned. Its events travel in its parent's, and its final text is the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.tool_running.billing import Bills, note_bills
from rxllm.operators.tool_running.state import Outcome, ToolMemory
from rxllm.protocol.errors import TRUNCATED, MisuseError, RxllmError
from rxllm.protocol.events import (
    Bill,
    Event,
    Labelled,
    LoopEnd,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolEvent,
    ToolWaiting,
    innermost,
    with_innermost,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.protocol.run_state import last_answer
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Downstream, ParentCall
from rxllm.runtime.journal import Journal, SubAgentJournal
from rxllm.runtime.sink import ResultSink
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.tools.results import failure, result_of


class SubAgent:
    def __init__(self, call: ToolCall, memory: ToolMemory, emit: Callable[[Event], None]) -> None:
        self._call, self._gates, self._emit = call, memory.sub_agent_gates, emit
        self._parent = ParentCall(memory.journal and SubAgentJournal(memory.journal, call.id))
        if resumed := memory.resumed.get(call.id):
            self._parent.messages, self._parent.decisions = resumed.waiting.messages, resumed.inner_decisions
        self._tracker = StepTracker(self._pass_on)
        self._last: Any = None
        self._values: list[Any] = []  # from the sink that the stream ends in
        self._bills = Bills()
        self._closed = self._has_waiting_call = self._has_events = False

    async def run(self, stream: Observable[Any], owner: Stage[Any, Any]) -> Outcome:
        downstream = owner.flow.downstream.for_all_requests()
        downstream = downstream._replace(
            gates=downstream.gates + self._gates,
            meters=(*downstream.meters, self._bills.meter),
            lanes=(*downstream.lanes, self._call.id),
            parent=self._parent,
        )
        on_next: Callable[[Any], None] = self._on_next
        if isinstance(stream, Stream) and (source := stream._source):
            last_stage = stream._stage()
            if isinstance(last_stage, ResultSink):  # it would hide the sub-agent's events from the parent
                source = Stream(partial(_BeforeSink, downstream, self._on_next), source)
                on_next = self._values.append
            stream = Stream(lambda: last_stage, source)
        try:
            # A gentle stop lets running tools finish, and so their requests too.
            await forward(owner, stream, on_next, downstream, takes_gentle_stops=False)
        except RxllmError:  # a sink may refuse an answer that is not whole
            if not self._is_waiting():
                raise
        if self._is_waiting():
            return ToolWaiting(self._call, "sub-agent")
        last = self._values[-1] if self._values else self._last
        if self._values or not isinstance(last, Event):
            return result_of_value(self._call, last)
        answer = self._tracker.finish(error=TRUNCATED).message
        if self._has_waiting_call and not isinstance(last, LoopEnd):  # only a loop can be resumed
            answer = replace(answer, status="incomplete", reason="waiting")
        return result_of_value(self._call, answer)

    def close(self) -> tuple[Bill, ...]:
        """Ends a step that the sub-agent has left open. Anything later is dropped.

        Returns the bills of a stream that showed the parent no events, as one that ends in `ops.text`.
        """
        if self._tracker.in_step or self._tracker.outcome:
            self._tracker.finish("cancelled")
        self._closed, bills = True, self._bills.close()
        if self._has_events:
            return ()
        if not self._parent.is_logging:
            note_bills(self._parent.journal, self._call, bills)
        return bills

    def _is_waiting(self) -> bool:
        return isinstance(self._last, LoopEnd) and self._last.reason == "waiting"

    def _on_next(self, item: Any) -> None:
        if type(item) is Labelled:  # the last one, as JSON, would show the model that lane's whole prompt
            raise MisuseError("A sub-agent gives one answer, but compare gives several. End it with a sink.")
        self._last = item
        if isinstance(item, Event) and not self._closed:
            self._tracker.feed(item)

    def _pass_on(self, event: Event) -> None:
        self._has_events = True
        if type(event) is ToolWaiting:
            self._has_waiting_call = True
        if self._parent.journal and not self._parent.is_logging:
            _note_essentials(self._parent.journal, event)
        self._emit(ToolEvent(self._call.id, event))


class _BeforeSink(Stage[Any, Any]):
    """Shows a sub-agent's events to its parent, and tells its source what the parent says."""

    def __init__(self, downstream: Downstream, watch: Callable[[Any], None]) -> None:
        self._downstream, self._watch = downstream, watch

    def start(self) -> None:
        self.connect(self.branch(self._downstream._replace(notify=self.flow.downstream.notify)))

    def on_next(self, item: Any) -> None:
        self._watch(item)
        self.emit(item)


def _note_essentials(journal: Journal, event: Event) -> None:
    """Saves the cost and the waiting calls of a sub-agent that does not write to its parent's session."""
    lanes, inner = innermost(event)
    if isinstance(inner, StepStart):
        journal.note(with_innermost(event, replace(inner, input=None)))
    elif isinstance(inner, StepEnd) or (isinstance(inner, ToolEnd) and inner.bills):
        journal.note(event)
    elif isinstance(inner, LoopEnd) and inner.reason == "waiting" and not lanes:
        last_turn = inner.transcript[last_answer(inner.transcript.messages) :]
        journal.note(LoopEnd("waiting", transcript=last_turn))


def result_of_value(call: ToolCall, value: object) -> ToolResult:
    """The result for what a tool returned.

    A `LoopEnd`, `StepEnd` or `Message` gives only its final text. As JSON, it would show the model that
    run's whole prompt.
    """
    if isinstance(value, LoopEnd):
        reason, at = value.reason, last_answer(value.transcript.messages)
        value = Message("assistant") if at is None else value.transcript[at]
        if reason not in (value.reason, "stop", "tool-called"):
            value = replace(value, status="incomplete", reason=reason)
    message = value.message if isinstance(value, StepEnd) else value
    if not isinstance(message, Message):
        return result_of(call, value)
    text = message.text or message.refusal
    if message.status in (None, "completed"):
        return result_of(call, text)
    why = f"{message.error.kind}: {message.error.message}" if message.error else message.reason
    so_far = f" Its answer so far: {text}" if text else ""
    return failure(call, f"The sub-agent did not finish ({why}). It may have done part of its work.{so_far}")
