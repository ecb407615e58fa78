"""A stream that a tool returned. Its events travel in its parent's, and its final text is the result."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.tool_running.state import Outcome, ToolMemory
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.events import Event, LoopEnd, StepEnd, StepStart, ToolEvent, ToolWaiting
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import ParentCall
from rxllm.runtime.journal import SubAgentJournal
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
        self._closed = False

    async def run(self, stream: Observable[Any], owner: Stage[Any, Any]) -> Outcome:
        told = owner.flow.downstream.for_all_requests()
        told = told._replace(
            gates=told.gates + self._gates, lanes=(*told.lanes, self._call.id), parent=self._parent
        )
        # A gentle stop lets running tools finish, and so their requests too.
        await forward(owner, stream, self._on_next, told, takes_gentle_stops=False)
        last = self._last
        if isinstance(last, LoopEnd) and last.reason == "waiting":
            return ToolWaiting(self._call, "sub-agent")
        is_event = isinstance(last, Event)  # or else it ended in a sink
        return result_of_value(self._call, self._tracker.finish(error=TRUNCATED) if is_event else last)

    def close(self) -> None:
        """Ends a step that the sub-agent has left open. Anything later is dropped."""
        if self._tracker.in_step or self._tracker.outcome:
            self._tracker.finish("cancelled")
        self._closed = True

    def _on_next(self, item: Any) -> None:
        self._last = item
        if isinstance(item, Event) and not self._closed:
            self._tracker.feed(item)

    def _pass_on(self, event: Event) -> None:
        if self._parent.journal and not self._parent.is_logging and isinstance(event, StepStart | StepEnd):
            self._parent.journal.note(event)  # for its cost
        self._emit(ToolEvent(self._call.id, event))


def result_of_value(call: ToolCall, value: object) -> ToolResult:
    """How another run ended counts as its final text. As JSON, it would show that run's whole prompt."""
    if isinstance(value, LoopEnd):
        reason = value.reason
        answers = (each for each in reversed(value.transcript.messages) if each.role == "assistant")
        value = next(answers, Message("assistant"))
        value = (
            value
            if reason in (value.reason, "stop", "tool-called")
            else replace(value, status="incomplete", reason=reason)
        )
    message = value.message if isinstance(value, StepEnd) else value
    if not isinstance(message, Message):
        return result_of(call, value)
    text = message.text or message.refusal
    if message.status in (None, "completed"):
        return result_of(call, text)
    why = f"{message.error.kind}: {message.error.message}" if message.error else message.reason
    so_far = f" Its answer so far: {text}" if text else ""
    return failure(call, f"The sub-agent did not finish ({why}). It may have done part of its work.{so_far}")
