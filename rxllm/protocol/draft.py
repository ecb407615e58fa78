"""The message so far, worked out from a step's events.

A stage that may need it appends each event to a list, which is cheap. The message is built on demand.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    StepEnd,
    StepStart,
    TextDelta,
    UsageUpdate,
)
from rxllm.protocol.messages import Message, Status
from rxllm.protocol.part_facts import Logprob, PartTiming
from rxllm.protocol.parts import CUT_OFF, TEXT_PARTS, Part, Text, ToolCall
from rxllm.protocol.usage import Usage


class Draft:
    """Reads `events`, a list that its owner goes on appending to. Each event is read once."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self.read = 0
        self._start = StepStart()
        self._usage: Usage | None = None
        self._open: dict[int, tuple[ContentStart, list[str]]] = {}
        self._logprobs: dict[int, list[Logprob]] = {}
        self._closed: dict[int, Part] = {}

    def message(self, upto: int | None = None) -> Message:
        """The message after the first `upto` events. `upto` may not go backwards."""
        self._advance(len(self._events) if upto is None else upto)
        parts = self._closed | self._open_parts("The call is still arriving.")
        return self._message(parts)

    def ending(
        self,
        reason: str | None = None,
        error: ErrorInfo | None = None,
        timings: Mapping[int, PartTiming] = {},
    ) -> tuple[list[ContentEnd], StepEnd]:
        """The events that end the step here: as failed if there is an `error`, or else as cancelled.

        `timings` are for the parts that this cuts off, by index.
        """
        self._advance(len(self._events))
        open = {at: replace(part, timing=timings.get(at)) for at, part in self._open_parts(CUT_OFF).items()}
        for index, logprobs in self._logprobs.items():  # not in `message`, where each call would copy them
            if isinstance(text := open.get(index), Text):
                open[index] = replace(text, logprobs=tuple(logprobs))
        status: Status = "failed" if error else "cancelled"
        reason = None if error else reason
        usage = self._usage and replace(self._usage, estimated=True)
        message = replace(self._message(self._closed | open), status=status, reason=reason, usage=usage)
        ends = [ContentEnd(index, part) for index, part in open.items()]
        return ends, StepEnd(status, message, usage, reason, error, purpose=self._start.purpose)

    def _advance(self, upto: int) -> None:
        for event in self._events[self.read : upto]:
            if isinstance(event, Delta):
                if event.index not in self._open:  # a stock operator dropped its content.start
                    call_id = getattr(event, "call_id", None)
                    kind = event.type.removesuffix(".delta")
                    self._open[event.index] = ContentStart(event.index, kind, call_id), []  # type: ignore[arg-type]
                self._open[event.index][1].append(event.delta)
                if type(event) is TextDelta and event.logprobs:
                    self._logprobs.setdefault(event.index, []).extend(event.logprobs)
            elif isinstance(event, ContentStart):
                self._open[event.index] = event, []
            elif isinstance(event, ContentEnd):
                self._open.pop(event.index, None)
                self._closed[event.index] = event.content
            elif isinstance(event, UsageUpdate):
                self._usage = event.usage
            elif isinstance(event, StepStart):
                self._start = event
        self.read = upto

    def _open_parts(self, why_invalid: str) -> dict[int, Part]:
        parts: dict[int, Part] = {}
        for index, (start, pieces) in self._open.items():
            pieces[:] = ["".join(pieces)]
            if start.content_type in TEXT_PARTS:
                parts[index] = TEXT_PARTS[start.content_type](pieces[0])
            elif start.content_type == "tool-call":
                parts[index] = ToolCall(start.call_id or "", start.name or "", None, pieces[0], why_invalid)
        return parts

    def _message(self, parts: dict[int, Part]) -> Message:
        content = tuple(parts[index] for index in sorted(parts))
        return Message("assistant", content, self._start.model, self._start.provider, usage=self._usage)
