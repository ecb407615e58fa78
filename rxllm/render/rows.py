"""A stream as a table: one flat dict for each event, all with the same keys."""

from dataclasses import dataclass, field
from typing import Any

from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    Labelled,
    LoopEnd,
    Raw,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
    innermost,
)
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.runtime.sink import Sink

Row = dict[str, Any]
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_BLANK: Row = dict.fromkeys(
    (
        *("time", "label", "step", "model", "type"),
        *("index", "content_type", "call_id", "name", "text"),
        *("status", "reason", "error", *_COUNTS, "cost"),
    )
)


@dataclass
class _Context:
    """The values that a row takes over from earlier events of its stream."""

    step: int = -1
    model: str | None = None
    parts: dict[int, Row] = field(default_factory=dict)
    tool_names: dict[str, str] = field(default_factory=dict)


class Tabulating(Sink[Event | Labelled, list[Row]]):
    """Makes a row of each event. A sub-agent's rows have the id of its call as their label."""

    def start(self) -> None:
        self._rows: list[Row] = []
        self._contexts: dict[str | None, _Context] = {}
        self._clock = self.flow.clock
        self._began = self._clock()
        super().start()

    def on_next(self, item: Event | Labelled) -> None:
        time = self._clock() - self._began
        lanes, event = innermost(item)
        label = "/".join(lanes) if lanes else None
        context = self._contexts.get(label) or self._contexts.setdefault(label, _Context())
        details = _details(event, context)
        step = max(context.step, 0)
        place = {"time": time, "label": label, "step": step, "model": context.model, "type": event.type}
        self._rows.append({**_BLANK, **place, **details})

    def value(self) -> list[Row]:
        return self._rows


def _details(event: Event, context: _Context) -> Row:
    if isinstance(event, Delta):
        return {"index": event.index, **context.parts.get(event.index, {}), "text": event.delta}
    match event:
        case StepStart():
            context.step, context.model = context.step + 1, event.model
        case ContentStart(index, content_type, call_id, name):
            context.parts[index] = {"content_type": content_type, "call_id": call_id, "name": name}
            return {"index": index, **context.parts[index]}
        case ContentEnd(index, part):
            if isinstance(part, ToolCall):
                context.tool_names[part.id] = part.name
            return {"index": index, **context.parts.pop(index, {}), "content_type": part.type, **_whole(part)}
        case UsageUpdate(usage):
            return _counts(usage)
        case StepEnd():
            return {
                "status": event.status,
                "reason": event.reason or (event.error and event.error.kind),
                "error": event.error and event.error.message,
                "cost": event.cost and float(event.cost.total),
                **_counts(event.usage),
            }
        case ToolStart(call_id):
            return {"call_id": call_id, "name": context.tool_names.get(call_id)}
        case ToolProgress(call_id, value):
            return {"call_id": call_id, "name": context.tool_names.get(call_id), "text": str(value)}
        case ToolEnd(call_id, tool_name, _, error):
            return {"call_id": call_id, "name": tool_name, "error": error}
        case ToolWaiting(call, why):
            return {**_whole(call), "status": "waiting", "reason": why}
        case UserInput(message):
            return {"name": message.role, "text": message.text}
        case LoopEnd(reason, detail):
            return {"reason": reason, "text": detail}
        case Raw(detail):
            return {"text": str(detail)}
    return {}


def _whole(part: Part) -> Row:
    match part:
        case Text() | Reasoning() | Refusal():
            return {"text": part.text}
        case ToolCall():
            return {"call_id": part.id, "name": part.name, "text": part.arguments_text, "error": part.error}
        case ToolResult():
            outcome = (
                {"status": "denied"} if part.denied else {"error": part.content if part.is_error else None}
            )
            return {"call_id": part.call_id, "name": part.name, "text": part.content, **outcome}
    return {}


def _counts(usage: Usage | None) -> Row:
    return {name: getattr(usage, name) for name in _COUNTS} if usage else {}
