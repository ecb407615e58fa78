"""The events of a step as a whole. Import them from `events.py`."""

from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.messages import Message, Status
from rxllm.protocol.showable import Showable
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Rates, Usage

Purpose = Literal["answer", "compaction", "resume"]


class BaseEvent(Struct, frozen=True, gc=False, tag_field="type", omit_defaults=True, repr_omit_defaults=True):
    """The base of all events.

    Events, messages and parts are immutable and hold only plain data, so they cannot be in a reference cycle.
    `gc=False` hides them from the garbage collector, whose pauses would otherwise grow with each result that
    a program keeps. An event that may hold one of the program's own objects sets `gc=True`.
    """


class StepStart(BaseEvent, frozen=True, tag="step.start"):
    """`step.start`: one request to a model begins.

    Attributes:
        model: Its name, as "provider/id".
        input: The conversation that is sent.
        purpose: "answer", "compaction", or "resume", which takes up waiting calls and makes no request.
        provider: The provider's name.
        context_window: The model's input limit, where that overrides the price list.
        rates: The model's prices, where they override the price list.
        price_id: The provider's name in the price list.
        tool_characters: The size of the tools on offer, for estimates.
        max_tokens: The limit on the output, as you gave it.
        cached: Whether the answer comes from `cache=`, and so is free.
        takes_prefill: Whether the model would continue an assistant's message that ends the input.

    Example:
        ```python
        from rxllm import StepStart, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, StepStart):
                print(event.model)
        ```
    """

    type: ClassVar[Literal["step.start"]] = "step.start"
    model: str | None = None
    input: Transcript | None = None
    purpose: Purpose = "answer"
    provider: str | None = None
    context_window: int | None = None
    rates: Rates | None = None
    price_id: str | None = None
    tool_characters: int = 0
    max_tokens: int | None = None
    cached: bool = False
    takes_prefill: bool = False


class Bill(Struct, frozen=True):
    """What is needed to price a step later. `start` has no input, so that it keeps no history alive."""

    start: StepStart
    usage: Usage
    response_model: str | None


class UsageUpdate(BaseEvent, frozen=True, tag="usage"):
    """`usage`: the provider has reported new counts before the end of the step.

    Attributes:
        usage: The counts so far.

    Example:
        ```python
        from rxllm import UsageUpdate, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, UsageUpdate):
                print(event.usage.output_tokens)
        ```
    """

    type: ClassVar[Literal["usage"]] = "usage"
    usage: Usage


class Timings(Struct, frozen=True, gc=False, omit_defaults=True):
    """How long a step took.

    Attributes:
        started_at: When the request went out, by `time.monotonic()`.
        duration: Seconds from then to the step's end.
        time_to_first_output: Seconds from then to the first output, if there was any.
        tokens_per_second: The output tokens, divided by `duration`.

    Example:
        ```python
        from rxllm import sinks, sources

        end = await sources.chat(sources.fake("At noon."), "Tide?").pipe(sinks.result())
        assert end.timings and end.timings.duration > 0
        ```
    """

    started_at: float
    duration: float
    time_to_first_output: float | None = None
    tokens_per_second: float | None = None

    def since(self, later_start: float) -> "Timings":
        """The same timings, without the wait before the request went out.

        Args:
            later_start: When it went out, by `time.monotonic()`.
        """
        waited = later_start - self.started_at
        duration = max(self.duration - waited, 1e-9)
        first, rate = self.time_to_first_output, self.tokens_per_second
        return Timings(
            later_start, duration, first and first - waited, rate and rate * self.duration / duration
        )


class StepEnd(BaseEvent, Showable, frozen=True, tag="step.end"):
    """`step.end`: the request has ended, in whatever way. Each step has exactly one.

    Attributes:
        status: "completed", "incomplete", "cancelled" or "failed".
        message: All that arrived.
        usage: The tokens that it used, if known.
        reason: Why it ended, such as "stop", "length" or "tool-calls". A failed step has none.
        error: Why it failed.
        timings: How long it took.
        purpose: As in its `step.start`.
        cost: Its cost, which `ops.accumulate_cost` sets.
        total_cost: The cost of the stream so far, which that operator sets too.
        needs_compaction: Whether `ops.take_until_compaction` found the conversation too long.
        retrying: Whether its output is abandoned, and another step follows.
        sent: False if it ended before its request went out, and so cost nothing.
        retry_in: Seconds until the step that follows.
        compacted: On the step that finishes a compaction, the shorter conversation.
        deferred: Whether the provider took it on as a background response, or may have. It is never retried.

    Example:
        ```python
        from rxllm import StepEnd, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?"):
            if isinstance(event, StepEnd):
                print(event.status, event.message.text)
        ```
    """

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
    retrying: bool = False
    sent: bool = True
    retry_in: float | None = None
    compacted: Transcript | None = None
    deferred: bool = False

    def __post_init__(self) -> None:
        # The message has a copy of the error, so that it is saved too. Hiding the error must hide both.
        if self.message.error != self.error:
            force_setattr(self, "message", replace(self.message, error=self.error))


class Raw(BaseEvent, frozen=True, gc=True, tag="raw"):
    """`raw`: one of the provider's own events. It comes only with `include_raw=True`.

    Attributes:
        detail: Its parsed JSON.

    Example:
        ```python
        from rxllm import Raw, sources

        async for event in sources.chat(sources.fake("At noon."), "Tide?", include_raw=True):
            if isinstance(event, Raw):
                print(event.detail)
        ```
    """

    type: ClassVar[Literal["raw"]] = "raw"
    detail: Any
