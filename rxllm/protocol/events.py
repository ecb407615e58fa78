"""What a stream emits. docs/events.md gives the grammar, and `grammar.py` checks it."""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message, Status, WaitReason
from rxllm.protocol.part_facts import Logprob
from rxllm.protocol.parts import ContentType, Part, ToolCall, ToolResult
from rxllm.protocol.showable import Showable
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Rates, Usage

Item = TypeVar("Item")
Purpose = Literal[
    "answer", "compaction", "resume"
]  # a "resume" step makes no request: it repeats waiting calls


class _Event(Struct, frozen=True, tag_field="type", omit_defaults=True, repr_omit_defaults=True):
    pass


class Nested:
    """Wraps an event of another stream, which has its own steps. `lane` tells such streams apart."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def lane(self) -> str: ...
        @property
        def event(self) -> Any: ...


class StepStart(_Event, frozen=True, tag="step.start"):
    """One model request begins. `context_window` and `rates` override the price list, where set."""

    type: ClassVar[Literal["step.start"]] = "step.start"
    model: str | None = None
    input: Transcript | None = None
    purpose: Purpose = "answer"
    provider: str | None = None
    context_window: int | None = None
    rates: Rates | None = None
    price_id: str | None = None  # the provider's name in the price list
    tool_characters: int = 0  # the size of the tools on offer, for estimates
    max_tokens: int | None = None  # as the user gave it
    cached: bool = False  # the answer comes from `cache=`, so the step is free
    takes_prefill: bool = False  # the model would go on from an assistant's message at the end of the input


class ContentStart(_Event, frozen=True, tag="content.start"):
    type: ClassVar[Literal["content.start"]] = "content.start"
    index: int
    content_type: ContentType
    call_id: str | None = None
    name: str | None = None  # provisional until content.end


class TextDelta(_Event, frozen=True, gc=False, tag="text.delta"):
    type: ClassVar[Literal["text.delta"]] = "text.delta"
    index: int
    delta: str
    logprobs: tuple[Logprob, ...] = ()  # of its tokens, if `logprobs=` asked for them


class ReasoningDelta(_Event, frozen=True, gc=False, tag="reasoning.delta"):
    type: ClassVar[Literal["reasoning.delta"]] = "reasoning.delta"
    index: int
    delta: str


class RefusalDelta(_Event, frozen=True, gc=False, tag="refusal.delta"):
    type: ClassVar[Literal["refusal.delta"]] = "refusal.delta"
    index: int
    delta: str


class ToolCallDelta(_Event, frozen=True, gc=False, tag="tool-call.delta"):
    type: ClassVar[Literal["tool-call.delta"]] = "tool-call.delta"
    index: int
    call_id: str
    delta: str


class ContentEnd(_Event, frozen=True, tag="content.end"):
    type: ClassVar[Literal["content.end"]] = "content.end"
    index: int
    content: Part


class UsageUpdate(_Event, frozen=True, tag="usage"):
    type: ClassVar[Literal["usage"]] = "usage"
    usage: Usage


class Timings(Struct, frozen=True, omit_defaults=True):
    """`started_at` is a reading of the monotonic clock. The spans are seconds from it."""

    started_at: float
    duration: float
    time_to_first_output: float | None = None
    tokens_per_second: float | None = None

    def since(self, later_start: float) -> "Timings":
        """The same, without the wait before the request went out."""
        waited = later_start - self.started_at
        duration, first, rate = (
            max(self.duration - waited, 1e-9),
            self.time_to_first_output,
            self.tokens_per_second,
        )
        return Timings(
            later_start, duration, first and first - waited, rate and rate * self.duration / duration
        )


class StepEnd(_Event, Showable, frozen=True, tag="step.end"):
    type: ClassVar[Literal["step.end"]] = "step.end"
    status: Status
    message: Message
    usage: Usage | None = None
    reason: str | None = None
    error: ErrorInfo | None = None
    timings: Timings | None = None
    purpose: Purpose = "answer"
    cost: Cost | None = None
    total_cost: Cost | None = None
    needs_compaction: bool = False
    retrying: bool = False  # this step's output is abandoned, and another step follows
    sent: bool = True  # false if the step ended before its request went out, and so cost nothing
    retry_in: float | None = None  # seconds until that other step
    compacted: Transcript | None = None  # on the step that finishes a compaction: the shorter conversation
    deferred: bool = False  # the provider took it on as a background response, so a retry would pay twice

    def __post_init__(self) -> None:
        # Whoever saves the message keeps its error, and whoever hides the error hides both copies.
        if self.message.error != self.error:
            force_setattr(self, "message", replace(self.message, error=self.error))


class ToolStart(_Event, frozen=True, tag="tool.start"):
    type: ClassVar[Literal["tool.start"]] = "tool.start"
    call_id: str


class ToolProgress(_Event, frozen=True, tag="tool.progress"):
    type: ClassVar[Literal["tool.progress"]] = "tool.progress"
    call_id: str
    value: Any


class ToolEvent(_Event, Nested, frozen=True, tag="tool.event"):
    """An event of a sub-agent, which is a stream that a tool returned."""

    type: ClassVar[Literal["tool.event"]] = "tool.event"
    call_id: str
    event: "Event"

    @property
    def lane(self) -> str:
        return self.call_id


class ToolEnd(_Event, frozen=True, tag="tool.end"):
    """A tool has ended, after `duration` seconds. Its result comes later, in call order."""

    type: ClassVar[Literal["tool.end"]] = "tool.end"
    call_id: str
    name: str
    duration: float
    error: str | None = None


class ToolWaiting(_Event, frozen=True, tag="tool.waiting"):
    """A call gets no result in this run: it waits for approval, the client's answer, or its sub-agent."""

    type: ClassVar[Literal["tool.waiting"]] = "tool.waiting"
    call: ToolCall
    reason: WaitReason

    @property
    def call_id(self) -> str:
        return self.call.id


class UserInput(_Event, frozen=True, tag="input"):
    """A message from a loop's `inbox` joins the conversation."""

    type: ClassVar[Literal["input"]] = "input"
    message: Message


class LoopEnd(_Event, Showable, frozen=True, tag="loop.end"):
    type: ClassVar[Literal["loop.end"]] = "loop.end"
    reason: str
    detail: str | None = None
    transcript: Transcript = Transcript()  # the whole history, whatever was compacted for the model
    compacted: Transcript = Transcript()  # the conversation to go on from
    pending: tuple[ToolCall, ...] = ()  # the calls that wait for a decision
    undelivered: tuple[Message, ...] = ()  # from the inbox, too late to be sent
    total_cost: Cost | None = None
    usage: Usage | None = None


class Raw(_Event, frozen=True, tag="raw"):
    type: ClassVar[Literal["raw"]] = "raw"
    detail: Any


Delta = TextDelta | ReasoningDelta | RefusalDelta | ToolCallDelta
OfTool = ToolStart | ToolProgress | ToolEvent | ToolEnd | ToolWaiting
Event = (
    StepStart | ContentStart | Delta | ContentEnd | UsageUpdate | StepEnd | OfTool | UserInput | LoopEnd | Raw
)


class Labelled(Struct, Nested, frozen=True):
    """An event of one of several streams that were merged."""

    label: str
    event: Event

    @property
    def lane(self) -> str:
        return self.label


EVENT_TYPES: dict[str, type[Event]] = {event.type: event for event in get_args(Event)}
TEXT_DELTAS: dict[str, type[TextDelta | ReasoningDelta | RefusalDelta]] = {
    "text": TextDelta,
    "reasoning": ReasoningDelta,
    "refusal": RefusalDelta,
}


def innermost(item: Event | Nested) -> tuple[tuple[str, ...], Event]:
    """The lanes that an event is nested in, from the outside in, and the event itself."""
    lanes: tuple[str, ...] = ()
    while isinstance(item, Nested):
        lanes, item = (*lanes, item.lane), item.event
    return lanes, item


def with_innermost(item: Item, event: object) -> Item:
    """`event`, nested as `item` is."""
    outer: Any = item
    nested: Any = (
        replace(outer, event=with_innermost(outer.event, event)) if isinstance(item, Nested) else event
    )
    return nested  # type: ignore[no-any-return]


def whole_part(index: int, part: Part) -> tuple[ContentStart, ContentEnd]:
    """The events of a part that has no deltas."""
    if isinstance(part, ToolCall | ToolResult):
        call_id = part.id if isinstance(part, ToolCall) else part.call_id
        return ContentStart(index, part.type, call_id, part.name), ContentEnd(index, part)
    return ContentStart(index, part.type), ContentEnd(index, part)


def event_to_json(event: Event) -> str:
    return dumps(event).decode()


def event_from_json(text: str | bytes) -> Event:
    return _decoder().decode(text)


@cache
def _decoder() -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(Event)
