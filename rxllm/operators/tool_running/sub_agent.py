"""A stream that a tool returned. Its events travel in its parent's, and its final text is the result."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.tool_running.state import Outcome, ToolMemory
from rxllm.protocol.errors import TRUNCATED, MisuseError
from rxllm.protocol.events import (
    Event,
    Labelled,
    LoopEnd,
    StepEnd,
    StepStart,
    ToolEvent,
    ToolWaiting,
    innermost,
    with_innermost,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.protocol.run_state import last_answer
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import ParentCall
from rxllm.runtime.journal import Journal, SubAgentJournal
from rxllm.runtime.stage import Stage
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
        self._closed = self._has_waiting_call = False

    async def run(self, stream: Observable[Any], owner: Stage[Any, Any]) -> Outcome:
        downstream = owner.flow.downstream.for_all_requests()
        downstream = downstream._replace(
            gates=downstream.gates + self._gates,
            lanes=(*downstream.lanes, self._call.id),
            parent=self._parent,
        )
        # A gentle stop lets running tools finish, and so their requests too.
        await forward(owner, stream, self._on_next, downstream, takes_gentle_stops=False)
        last = self._last
        if isinstance(last, LoopEnd) and last.reason == "waiting":
            return ToolWaiting(self._call, "sub-agent")
        if not isinstance(last, Event):  # it ended in a sink
            return result_of_value(self._call, last)
        answer = self._tracker.finish(error=TRUNCATED).message
        if self._has_waiting_call and not isinstance(last, LoopEnd):  # only a loop can be resumed
            answer = replace(answer, status="incomplete", reason="waiting")
        return result_of_value(self._call, answer)

    def close(self) -> None:
        """Ends a step that the sub-agent has left open. Anything later is dropped."""
        if self._tracker.in_step or self._tracker.outcome:
            self._tracker.finish("cancelled")
        self._closed = True

    def _on_next(self, item: Any) -> None:
        if type(item) is Labelled:  # the last one, as JSON, would show the model that lane's whole prompt
            raise MisuseError("A sub-agent gives one answer, but compare gives several. End it with a sink.")
        self._last = item
        if isinstance(item, Event) and not self._closed:
            self._tracker.feed(item)

    def _pass_on(self, event: Event) -> None:
        if type(event) is ToolWaiting:
            self._has_waiting_call = True
        if self._parent.journal and not self._parent.is_logging:
            _note_essentials(self._parent.journal, event)
        self._emit(ToolEvent(self._call.id, event))


def _note_essentials(journal: Journal, event: Event) -> None:
    """Saves the cost and the waiting calls of a sub-agent that does not write to its parent's session."""
    lanes, inner = innermost(event)
    if isinstance(inner, StepStart):
        journal.note(with_innermost(event, replace(inner, input=None)))
    elif isinstance(inner, StepEnd):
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
