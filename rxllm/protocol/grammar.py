"""Checks a stream against the event grammar.

stream := (step results input*)+ loop.end?
step   := step.start part* step.end
part   := content.start delta* content.end
"""

from rxllm.protocol.errors import ProtocolError
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    LoopEnd,
    OfTool,
    Raw,
    StepEnd,
    StepStart,
    ToolCallDelta,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
)
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text, ToolCall, ToolResult


class GrammarCheck:
    """`feed` each event, then `flush`. Either raises `ProtocolError`, naming the rule and the event."""

    def __init__(self) -> None:
        self._event: Event | None = None
        self._count = 0
        self._in_step = False
        self._last_end: StepEnd | None = None
        self._open: dict[int, tuple[ContentStart, list[str]]] = {}
        self._closed: dict[int, Part] = {}
        self._call_ids: set[str] = set()
        self._unanswered: set[str] = set()
        self._running: set[str] = set()
        self._sub_agents: dict[str, GrammarCheck] = {}
        self._resuming = False

    def feed(self, event: Event) -> None:
        previous, self._event = self._event, event
        self._count += 1
        self._require(not isinstance(previous, LoopEnd), "nothing follows loop.end")
        self._require(isinstance(event, Event), "a stream holds only events")
        self._require(previous is not None or isinstance(event, StepStart), "a stream begins with step.start")
        match event:
            case StepStart():
                self._require_all_closed("step.start")
                self._in_step, self._resuming = True, event.purpose == "resume"
                for seen in (self._closed, self._call_ids, self._unanswered, self._running):
                    seen.clear()
            case ContentStart():
                self._start_part(event)
            case ContentEnd():
                self._end_part(event)
            case StepEnd():
                self._end_step(event)
            case UsageUpdate() | Raw():
                self._require(self._in_step, f"{event.type} occurs inside a step")
            case UserInput():
                self._require_all_closed("input")
                self._unanswered.clear()
            case ToolStart() | ToolProgress() | ToolEvent() | ToolEnd() | ToolWaiting():
                self._tool_event(event)
            case LoopEnd():
                self._require_all_closed("loop.end")
            case _:
                self._add_delta(event)

    def flush(self) -> None:
        self._require(self._last_end is not None or self._in_step, "a stream has at least one step")
        self._require_all_closed("the end of the stream")
        self._require(not (self._last_end and self._last_end.retrying), "a step follows one that is retrying")

    def _start_part(self, event: ContentStart) -> None:
        is_result = event.content_type == "tool-result"
        self._require(self._in_step != is_result, "tool results come after step.end, other parts before it")
        self._require(event.index == len(self._open) + len(self._closed), "indexes count up from 0")
        if event.content_type == "tool-call":
            self._require(event.call_id and event.call_id not in self._call_ids, "a call has its own id")
            self._call_ids.add(event.call_id or "")
        if is_result:
            self._require(event.call_id in self._unanswered, "a result answers one call of its step, once")
            self._unanswered.discard(event.call_id or "")
        self._open[event.index] = event, []

    def _add_delta(self, event: Delta) -> None:
        self._require(event.index in self._open, "a delta belongs to an open part")
        start, deltas = self._open[event.index]
        self._require(event.type == f"{start.content_type}.delta", "a delta has its part's type")
        if isinstance(event, ToolCallDelta):
            self._require(event.call_id == start.call_id, "a call's id never changes")
        deltas.append(event.delta)

    def _end_part(self, event: ContentEnd) -> None:
        self._require(event.index in self._open, "content.end closes an open part")
        start, deltas = self._open.pop(event.index)
        part, joined = event.content, "".join(deltas)
        self._require(part.type == start.content_type, "a part keeps its type")
        match part:
            case Text() | Reasoning() | Refusal():
                self._require(part.text == joined, "a part's deltas join to its content")
            case ToolCall():
                self._require(part.id == start.call_id, "a call's id never changes")
                # Arguments that were sent cumulatively or twice are settled to a stretch of the deltas.
                self._require(
                    self._resuming or part.arguments_text in joined, "a part's deltas join to its content"
                )
                self._require(
                    (part.arguments is None) == bool(part.error), "a call has arguments or an error"
                )
                self._unanswered.add(part.id)
            case ToolResult():
                self._require(part.call_id == start.call_id, "a call's id never changes")
        self._closed[event.index] = part

    def _end_step(self, event: StepEnd) -> None:
        self._require(self._in_step, "a step has exactly one step.end")
        self._require(not self._open, "a step closes its parts before step.end")
        parts = tuple(part for _, part in sorted(self._closed.items()))
        self._require(event.message.content == parts, "the message holds exactly the step's parts")
        failed = event.status == "failed"
        self._require(failed == (event.error is not None), "a step has an error exactly when it failed")
        self._require(not (failed and event.reason), "a failed step has no reason")
        self._in_step, self._last_end = False, event
        self._closed.clear()

    def _tool_event(self, event: OfTool) -> None:
        id = event.call_id
        self._require(id in self._unanswered, "tool events come between a call's content.end and its result")
        if isinstance(event, ToolWaiting):
            self._require(not self._in_step, "a call is said to wait after step.end")
            self._unanswered.discard(id)
            return
        self._require(
            isinstance(event, ToolStart) != (id in self._running), "a tool starts once, before its progress"
        )
        self._running.add(id)
        if isinstance(event, ToolEvent):
            self._sub_agents.setdefault(id, GrammarCheck()).feed(event.event)
        elif isinstance(event, ToolEnd):
            self._running.discard(id)
            if id in self._sub_agents:
                self._sub_agents.pop(id).flush()

    def _require_all_closed(self, what: str) -> None:
        self._require(not self._in_step, f"a step ends with step.end before {what}")
        self._require(not self._open, f"a part ends with content.end before {what}")

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise ProtocolError(f'Broken rule: "{rule}", at event {self._count}: {repr(self._event)[:300]}')
