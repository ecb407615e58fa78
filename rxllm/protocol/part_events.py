"""The events of one part of a message. Import them from `events.py`."""

from typing import ClassVar, Literal

from rxllm.protocol.part_facts import Logprob
from rxllm.protocol.parts import ContentType, Part
from rxllm.protocol.step_events import BaseEvent


class ContentStart(BaseEvent, frozen=True, tag="content.start"):
    """`content.start`: a part of the message begins.

    Attributes:
        index: The part's place in its message.
        content_type: The part's `type`, such as "text" or "tool-call".
        call_id: For a tool call or its result, the id of the call.
        name: For those, the tool's name. It may change until `content.end`.

    Example:
        ```python
        from rxllm import ContentStart, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, ContentStart):
                print(event.content_type)
        ```
    """

    type: ClassVar[Literal["content.start"]] = "content.start"
    index: int
    content_type: ContentType
    call_id: str | None = None
    name: str | None = None


class TextDelta(BaseEvent, frozen=True, tag="text.delta"):
    """`text.delta`: more of the answer's text.

    Attributes:
        index: The part's place in its message.
        delta: The new text.
        logprobs: Those of its tokens, if `logprobs=` asked for them.

    Example:
        ```python
        from rxllm import TextDelta, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, TextDelta):
                print(event.delta, end="")
        ```
    """

    type: ClassVar[Literal["text.delta"]] = "text.delta"
    index: int
    delta: str
    logprobs: tuple[Logprob, ...] = ()


class ReasoningDelta(BaseEvent, frozen=True, tag="reasoning.delta"):
    """`reasoning.delta`: more of the model's reasoning.

    Attributes:
        index: The part's place in its message.
        delta: The new text.

    Example:
        ```python
        from rxllm import Reasoning, ReasoningDelta, sources

        model = sources.fake([Reasoning("The moon pulls."), "At noon."])
        async for event in sources.chat(model, "Tide?"):
            if isinstance(event, ReasoningDelta):
                print(event.delta, end="")
        ```
    """

    type: ClassVar[Literal["reasoning.delta"]] = "reasoning.delta"
    index: int
    delta: str


class RefusalDelta(BaseEvent, frozen=True, tag="refusal.delta"):
    """`refusal.delta`: more of a refusal to answer.

    Attributes:
        index: The part's place in its message.
        delta: The new text.

    Example:
        ```python
        from rxllm import Refusal, RefusalDelta, sources

        model = sources.fake(Refusal("I cannot say."))
        async for event in sources.chat(model, "Tide?"):
            if isinstance(event, RefusalDelta):
                print(event.delta, end="")
        ```
    """

    type: ClassVar[Literal["refusal.delta"]] = "refusal.delta"
    index: int
    delta: str


class ToolCallDelta(BaseEvent, frozen=True, tag="tool-call.delta"):
    """`tool-call.delta`: more of a call's arguments.

    Attributes:
        index: The part's place in its message.
        call_id: The id of the call.
        delta: The new JSON text.

    Example:
        ```python
        from rxllm import ToolCallDelta, sources

        model = sources.fake(sources.fake_call("tide", port="Orla"))
        async for event in sources.chat(model, "Tide?"):
            if isinstance(event, ToolCallDelta):
                print(event.delta, end="")
        ```
    """

    type: ClassVar[Literal["tool-call.delta"]] = "tool-call.delta"
    index: int
    call_id: str
    delta: str


class ContentEnd(BaseEvent, frozen=True, tag="content.end"):
    """`content.end`: a part is finished.

    Attributes:
        index: The part's place in its message.
        content: The whole part, such as a `Text`, a `ToolCall` or a `ToolResult`.

    Example:
        ```python
        from rxllm import ContentEnd, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, ContentEnd):
                print(event.content)
        ```
    """

    type: ClassVar[Literal["content.end"]] = "content.end"
    index: int
    content: Part
