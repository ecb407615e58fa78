"""Takes out of a stream what a client should not see. The events stay in a valid order."""

from collections.abc import Iterable
from typing import Literal, Never, get_args

from msgspec.structs import replace

from rxllm.parsing.machine import Machine
from rxllm.protocol.errors import ErrorInfo, ErrorKind, MisuseError, unknown_name
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    Labelled,
    LoopEnd,
    Raw,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    StepStart,
    TextDelta,
    ToolCallDelta,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, ToolResult
from rxllm.protocol.transcript import Transcript

Private = Literal["input", "transcript", "raw", "errors", "compaction", "steering"]

TOOL_FAILED = "The tool failed."
_NEUTRAL: dict[ErrorKind, str] = {
    "auth": "The server could not sign in to the model's provider.",
    "rate-limit": "Too many requests. Try again later.",
    "overloaded": "The model is overloaded. Try again later.",
    "context-overflow": "The conversation is too long for the model.",
    "invalid-request": "The request was not accepted.",
    "not-found": "What was asked for was not found.",
    "network": "A connection on the server's side failed.",
    "timeout": "The answer took too long.",
    "truncated-stream": "The answer was cut short.",
    "invalid-response": "The model's answer could not be read.",
}


def neutral(error: ErrorInfo) -> ErrorInfo:
    return ErrorInfo(error.kind, _NEUTRAL.get(error.kind, "Something went wrong on the server's side."))


def revealed(names: Private | Iterable[Private]) -> frozenset[Private]:
    chosen = frozenset([names] if isinstance(names, str) else names)
    for name in chosen.difference(get_args(Private)):
        raise unknown_name("thing to reveal", name, get_args(Private))
    return chosen


class PrivacyFilter(Machine[Event, Event]):
    def __init__(self, reveal: frozenset[Private]) -> None:
        super().__init__()
        self._reveal = reveal
        self.in_summary = False
        self._sub_agents: dict[str, PrivacyFilter] = {}

    def feed(self, event: Event) -> None:
        if type(event) is TextDelta and not self.in_summary:
            self.emit(event)
        elif (public := self._public(event)) is not None:
            self.emit(public)

    def _public(self, event: Event) -> Event | None:
        reveal = self._reveal
        if isinstance(event, StepStart):
            self.in_summary = event.purpose == "compaction" and "compaction" not in reveal
            return replace(
                event, input=self._history(event.input) if event.input and "input" in reveal else None
            )
        if isinstance(event, StepEnd):
            return self.step_end(event)
        if self.in_summary:
            return None
        match event:  # every type is named, so that a new one cannot pass unseen
            case Raw():
                return event if "raw" in reveal else None
            case ContentEnd():
                return ContentEnd(event.index, self._part(event.content))
            case ToolEvent():
                inner = self._sub_agent(event.call_id)._public(event.event)
                return inner and ToolEvent(event.call_id, inner)
            case ToolProgress():
                return ToolProgress(event.call_id, self._sub_agent(event.call_id)._progress(event.value))
            case ToolEnd():
                self._sub_agents.pop(event.call_id, None)
                error = TOOL_FAILED if event.error and "errors" not in reveal else event.error
                return replace(event, error=error, bills=())
            case UserInput():
                return event if "steering" in reveal else UserInput(Message("user"))
            case LoopEnd():
                return self._loop_end(event)
            case TextDelta() | ReasoningDelta() | RefusalDelta() | ToolCallDelta():
                return event
            case ContentStart() | UsageUpdate() | ToolStart() | ToolWaiting():
                return event
        _not_an_event(event)

    def step_end(self, end: StepEnd) -> StepEnd:
        content = () if self.in_summary else tuple(map(self._part, end.message.content))
        self.in_summary = False
        # The fingerprint is a hash of the input, against which a guess at the input could be checked.
        fingerprint = end.message.fingerprint if "input" in self._reveal else None
        error = end.error if end.error is None or "errors" in self._reveal else neutral(end.error)
        message = replace(end.message, content=content, fingerprint=fingerprint)
        compacted = end.compacted if self._reveal >= {"transcript", "compaction"} else None
        return replace(end, message=message, error=error, compacted=compacted)

    def _loop_end(self, end: LoopEnd) -> LoopEnd:
        reveal = self._reveal
        return LoopEnd(
            end.reason,
            end.detail if "errors" in reveal else None,
            self._history(end.transcript) if "transcript" in reveal else Transcript(),
            self._history(end.compacted) if reveal >= {"transcript", "compaction"} else Transcript(),
            end.pending,
            end.undelivered if "steering" in reveal else (),
            end.total_cost,
            end.usage,
        )

    def _history(self, transcript: Transcript) -> Transcript:
        if "errors" in self._reveal:
            return transcript
        return Transcript(tuple(replace(m, error=neutral(m.error)) if m.error else m for m in transcript))

    def _sub_agent(self, call_id: str) -> "PrivacyFilter":
        return self._sub_agents.get(call_id) or self._sub_agents.setdefault(
            call_id, PrivacyFilter(self._reveal)
        )

    def _progress(self, value: object) -> object:
        """A tool may run a stream of its own and yield the events, alone or inside other values."""
        if isinstance(value, Event):
            return self._public(value)
        if isinstance(value, Labelled):
            return {"label": value.label, "event": self._sub_agent(value.label)._progress(value.event)}
        if isinstance(value, dict):
            return {key: self._progress(item) for key, item in value.items()}
        return [self._progress(item) for item in value] if isinstance(value, list | tuple) else value

    def _part(self, part: Part) -> Part:
        if type(part) is ToolResult and part.is_error and "errors" not in self._reveal:
            return ToolResult(part.call_id, TOOL_FAILED, part.name, is_error=True)  # it quotes the exception
        if type(part) is ProviderPart and part.kind == "compaction" and "compaction" not in self._reveal:
            return ProviderPart(part.kind, {})  # Anthropic and OpenAI can compact on their own side
        return part


def _not_an_event(item: Never) -> Never:
    raise MisuseError(f"Expected a stream of events, and got a {type(item).__name__}.")
