"""The request for a summary, and how its step shows in the loop's stream."""

from msgspec.structs import replace

from rxllm.operators.failing import as_failed
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    ReasoningDelta,
    StepEnd,
    StepStart,
    TextDelta,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, Reasoning, Text
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import operator

_IS_SUMMARY = {"summary": True}


def summary_request(instructions: str, summary_so_far: str, passage: str, room: int) -> Transcript:
    """Asks for a summary of `passage` and of the passages before it. `room` is in characters."""
    earlier = f"<earlier>\n{summary_so_far}\n</earlier>\n\n" if summary_so_far else ""
    # The length is asked for in words. `max_tokens` would cut off the summary, or the reasoning before it.
    words = max(min(room // 40, 3000), 30)
    ask = f"Write the summary of all of the above, in at most {words} words."
    text = f"{earlier}<conversation>\n{passage}\n</conversation>\n\n{ask}"
    return Transcript((Message.system(instructions), Message.user(text)))


def cleared_step() -> tuple[StepStart, StepEnd]:
    """Shows that old tool outputs were cleared, which takes no request."""
    message = Message("assistant", status="completed", reason="stop")
    return StepStart(purpose="compaction"), StepEnd(
        "completed", message, reason="stop", purpose="compaction", sent=False
    )


def summary_in(end: StepEnd) -> str:
    parts = (part for part in end.message.content if isinstance(part, Reasoning))
    return "".join(part.text for part in parts if part.provider_data == _IS_SUMMARY).strip()


class _AsCompaction(Stage[Event, Event]):
    """Marks a step as a compaction, and turns its text into reasoning, which nobody takes for the answer."""

    def on_next(self, event: Event) -> None:
        match event:
            case StepStart():
                event = replace(event, purpose="compaction")
            case ContentStart(content_type="text"):
                event = replace(event, content_type="reasoning")
            case TextDelta(index, delta):
                event = ReasoningDelta(index, delta)
            case ContentEnd():
                event = replace(event, content=_as_reasoning(event.content))
            case StepEnd():
                event = _ended(event)
        self.emit(event)


as_compaction = operator(_AsCompaction)


def _as_reasoning(part: Part) -> Part:
    if not isinstance(part, Text):
        return part
    return Reasoning(part.text, provider_data=_IS_SUMMARY, timing=part.timing)


def _ended(end: StepEnd) -> StepEnd:
    message = replace(end.message, content=tuple(map(_as_reasoning, end.message.content)))
    end = replace(end, message=message, purpose="compaction")
    is_whole = end.status == "completed" and end.reason != "refusal"
    if end.status in ("failed", "cancelled") or (is_whole and summary_in(end)):
        return end
    problem = "The model gave no summary" if is_whole else f"The summary was cut short ({end.reason})"
    error = ErrorInfo("invalid-response", f"{problem}, so the conversation was not compacted.")
    return as_failed(end, error)
