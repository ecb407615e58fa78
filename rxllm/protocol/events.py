"""What a stream emits. docs/events.md gives the grammar, and `grammar.py` checks it.

The events of tools and loops are defined here. Those of steps and parts are imported from their own files.
"""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message, WaitReason
from rxllm.protocol.part_events import ContentEnd as ContentEnd
from rxllm.protocol.part_events import ContentStart as ContentStart
from rxllm.protocol.part_events import ReasoningDelta as ReasoningDelta
from rxllm.protocol.part_events import RefusalDelta as RefusalDelta
from rxllm.protocol.part_events import TextDelta as TextDelta
from rxllm.protocol.part_events import ToolCallDelta as ToolCallDelta
from rxllm.protocol.parts import Part, ToolCall, ToolResult
from rxllm.protocol.showable import Showable
from rxllm.protocol.step_events import BaseEvent
from rxllm.protocol.step_events import Bill as Bill
from rxllm.protocol.step_events import Purpose as Purpose
from rxllm.protocol.step_events import Raw as Raw
from rxllm.protocol.step_events import StepEnd as StepEnd
from rxllm.protocol.step_events import StepStart as StepStart
from rxllm.protocol.step_events import Timings as Timings
from rxllm.protocol.step_events import UsageUpdate as UsageUpdate
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Usage

Item = TypeVar("Item")


class Nested:
    """Wraps an event of another stream, which has its own steps. `lane` tells such streams apart."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def lane(self) -> str: ...
        @property
        def event(self) -> Any: ...


class ToolStart(BaseEvent, frozen=True, tag="tool.start"):
    """`tool.start`: a tool begins to run.

    Attributes:
        call_id: The id of the call.

    Example:
        ```python
        from rxllm import ToolStart, pipelines, sources

        def tide() -> str:
            return "Noon."

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        async for event in pipelines.loop(model, "Tide?", tools=[tide]):
            if isinstance(event, ToolStart):
                print(event.call_id)
        ```
    """

    type: ClassVar[Literal["tool.start"]] = "tool.start"
    call_id: str


class ToolProgress(BaseEvent, frozen=True, gc=True, tag="tool.progress"):
    """`tool.progress`: a tool that is a generator has yielded a value.

    Attributes:
        call_id: The id of the call.
        value: What it yielded.

    Example:
        ```python
        from rxllm import ToolProgress, pipelines, sources

        def tide():
            yield "Looking."
            yield "Noon."

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        async for event in pipelines.loop(model, "Tide?", tools=[tide]):
            if isinstance(event, ToolProgress):
                print(event.value)
        ```
    """

    type: ClassVar[Literal["tool.progress"]] = "tool.progress"
    call_id: str
    value: Any


class ToolEvent(BaseEvent, Nested, frozen=True, gc=True, tag="tool.event"):
    """`tool.event`: an event of a sub-agent, which is a stream that a tool returned.

    Attributes:
        call_id: The id of the call.
        event: The sub-agent's event.

    Example:
        ```python
        from rxllm import ToolEvent, pipelines, sources

        def tide():
            return pipelines.loop(sources.fake("Noon."), "Read the tide table.")

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        async for event in pipelines.loop(model, "Tide?", tools=[tide]):
            if isinstance(event, ToolEvent):
                print(event.event.type)
        ```
    """

    type: ClassVar[Literal["tool.event"]] = "tool.event"
    call_id: str
    event: "Event"

    @property
    def lane(self) -> str:
        """The call's id, under the name that all nested events share."""
        return self.call_id


class ToolEnd(BaseEvent, frozen=True, tag="tool.end"):
    """`tool.end`: a tool has ended. Its result comes later, in the order of the calls.

    Attributes:
        call_id: The id of the call.
        name: The tool's name.
        duration: The seconds that it ran.
        error: Why it failed, if it did.
        bills: The `start` and `usage` of each request of the tool whose events are not in this stream.

    Example:
        ```python
        from rxllm import ToolEnd, pipelines, sources

        def tide() -> str:
            return "Noon."

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        async for event in pipelines.loop(model, "Tide?", tools=[tide]):
            if isinstance(event, ToolEnd):
                print(event.name, event.duration)
        ```
    """

    type: ClassVar[Literal["tool.end"]] = "tool.end"
    call_id: str
    name: str
    duration: float
    error: str | None = None
    bills: tuple[Bill, ...] = ()


class ToolWaiting(BaseEvent, frozen=True, tag="tool.waiting"):
    """`tool.waiting`: a call gets no result in this run.

    Attributes:
        call: The call.
        reason: What it waits for, such as "approval", the client's "answer", or its "sub-agent".

    Example:
        ```python
        from rxllm import ToolWaiting, tool, pipelines, sources

        @tool(approval=True)
        def tide() -> str:
            return "Noon."

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        async for event in pipelines.loop(model, "Tide?", tools=[tide]):
            if isinstance(event, ToolWaiting):
                print(event.call.name, event.reason)
        ```
    """

    type: ClassVar[Literal["tool.waiting"]] = "tool.waiting"
    call: ToolCall
    reason: WaitReason

    @property
    def call_id(self) -> str:
        """The id of the call."""
        return self.call.id


class UserInput(BaseEvent, frozen=True, tag="input"):
    """`input`: a message from a loop's `inbox` joins the conversation.

    Attributes:
        message: The message.

    Example:
        ```python
        import reactivex

        from rxllm import UserInput, pipelines, sources

        model = sources.fake("At noon.")
        async for event in pipelines.loop(model, "Tide?", inbox=reactivex.of("In Orla.")):
            if isinstance(event, UserInput):
                print(event.message.text)
        ```
    """

    type: ClassVar[Literal["input"]] = "input"
    message: Message


class LoopEnd(BaseEvent, Showable, frozen=True, tag="loop.end"):
    """`loop.end`: the last event of `pipelines.loop`, and what awaiting a loop gives.

    Attributes:
        reason: Why it ended, such as "stop", "waiting" or "failed". docs/loop.md lists them.
        detail: More about that, for a person to read.
        transcript: The whole conversation, even if it was compacted for the model.
        compacted: The conversation to go on from.
        pending: The calls that wait for a decision.
        undelivered: Messages from the inbox that came too late to be sent.
        total_cost: The cost of the run, if its prices are known.
        usage: The tokens of the run.

    Example:
        ```python
        from rxllm import pipelines, sources

        end = await pipelines.loop(sources.fake("At noon."), "Tide?")
        assert (end.reason, end.transcript[-1].text) == ("stop", "At noon.")
        ```
    """

    type: ClassVar[Literal["loop.end"]] = "loop.end"
    reason: str
    detail: str | None = None
    transcript: Transcript = Transcript()
    compacted: Transcript = Transcript()
    pending: tuple[ToolCall, ...] = ()
    undelivered: tuple[Message, ...] = ()
    total_cost: Cost | None = None
    usage: Usage | None = None


Delta = TextDelta | ReasoningDelta | RefusalDelta | ToolCallDelta
OfTool = ToolStart | ToolProgress | ToolEvent | ToolEnd | ToolWaiting
Event = (
    StepStart | ContentStart | Delta | ContentEnd | UsageUpdate | StepEnd | OfTool | UserInput | LoopEnd | Raw
)


class Labelled(Struct, Nested, frozen=True):
    """An event of one of the streams that `sources.compare` merged.

    Attributes:
        label: The name of its stream.
        event: The event.

    Example:
        ```python
        from rxllm import sources

        async for item in sources.compare({"first": sources.chat(sources.fake("At noon."), "Tide?")}):
            print(item.label, item.event.type)
        ```
    """

    label: str
    event: Event

    @property
    def lane(self) -> str:
        """The label, under the name that all nested events share."""
        return self.label


FREQUENT_EVENTS = frozenset((TextDelta, ReasoningDelta, ToolCallDelta, UsageUpdate))  # nearly all of a stream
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
    """A copy of `item` whose innermost event is `event`."""
    outer: Any = item
    if isinstance(item, Nested):
        event = replace(outer, event=with_innermost(outer.event, event))
    return event  # type: ignore[return-value]


def whole_part(index: int, part: Part) -> tuple[ContentStart, ContentEnd]:
    """The events of a part that has no deltas."""
    if isinstance(part, ToolCall | ToolResult):
        call_id = part.id if isinstance(part, ToolCall) else part.call_id
        return ContentStart(index, part.type, call_id, part.name), ContentEnd(index, part)
    return ContentStart(index, part.type), ContentEnd(index, part)


def event_to_json(event: Event) -> str:
    """Returns an event as one line of JSON.

    Args:
        event: Any event.

    Example:
        ```python
        from rxllm import TextDelta, event_to_json

        assert event_to_json(TextDelta(0, "Hi")) == '{"type":"text.delta","index":0,"delta":"Hi"}'
        ```
    """
    return dumps(event).decode()


def event_from_json(text: str | bytes) -> Event:
    """Reads what `event_to_json` wrote.

    Args:
        text: The JSON. If it is not an event, this raises `msgspec.DecodeError`.

    Example:
        ```python
        from rxllm import TextDelta, event_from_json

        assert event_from_json('{"type":"text.delta","index":0,"delta":"Hi"}') == TextDelta(0, "Hi")
        ```
    """
    return _decoder().decode(text)


@cache
def _decoder() -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(Event)
