"""The state of a run, as a fold of its events. The loop goes by it, and `sinks.transcript` gives it."""

from collections.abc import Callable
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.events import ContentEnd, Event, LoopEnd, StepEnd, StepStart, ToolStart
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolResult
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Usage

_ZERO = Decimal(0)
NO_COST = Cost(total=_ZERO, input=_ZERO, output=_ZERO, cache_read=_ZERO, cache_write=_ZERO)


class Bill(Struct, frozen=True):
    """What is needed to price a step later. `start` has no input, so that it keeps no history alive."""

    start: StepStart
    usage: Usage
    response_model: str | None


class RunState(Struct, omit_defaults=True):
    """It is plain data, so it serialises. The latest step stays apart until the next begins."""

    earlier: Transcript | None = None  # the whole conversation before the latest step
    shortened: Transcript | None = None  # the same, once a compaction has made it shorter
    start: StepStart = StepStart()
    end: StepEnd | None = None
    results: list[ToolResult] = []
    started: set[str] = set()  # the calls whose tools have begun
    steps: int = 0  # answers; retries and compactions are not counted
    cost: Cost | None = NO_COST  # of the steps that have been priced; None if a price is unknown
    unpriced: list[Bill] = []

    def feed(self, event: Event) -> None:
        if type(event) is StepStart:
            self._close_turn()
            self.start = event
            if self.earlier is None and event.purpose == "answer":
                self.earlier = event.input or Transcript()
        elif type(event) is StepEnd:
            self.end = event
            self.steps += event.purpose == "answer" and not event.retrying
            self.shortened = event.compacted or self.shortened
            self._bill(event)
        elif type(event) is ContentEnd and type(event.content) is ToolResult:
            self.results.append(event.content)
        elif type(event) is ToolStart:
            self.started.add(event.call_id)
        elif type(event) is LoopEnd and event.transcript:
            self._close_turn()
            self.earlier = event.transcript

    @property
    def transcript(self) -> Transcript:
        return (self.earlier or Transcript()) + self.turn

    @property
    def compacted(self) -> Transcript:
        """The conversation to send next."""
        return self.shortened + self.turn if self.shortened else self.transcript

    @property
    def turn(self) -> list[Message]:
        """The latest answer and its tool results. An abandoned or empty step, or a compaction, has none."""
        end, results = self.end, list(self.results)
        if not end or (end.retrying and not results) or end.purpose != "answer" or not end.message.content:
            return []
        if (
            results or self.started or end.status != "completed"
        ):  # or else the caller may yet answer the calls
            answered = {result.call_id for result in results}
            results += [
                ToolResult(call.id, call.error or UNKNOWN_OUTCOME, call.name, is_error=True)
                for call in end.message.tool_calls
                if call.id not in answered
            ]
        return [end.message, Message.tool(*results)] if results else [end.message]

    def total_cost(self, price: Callable[[Bill], Cost | None]) -> Cost | None:
        """Steps are priced only now, because the price list is slow to load."""
        while self.unpriced:
            self._add(price(self.unpriced.pop()))
        return self.cost

    def _bill(self, end: StepEnd) -> None:
        if end.cost:
            self._add(end.cost)
        elif usage := billed_usage(self.start, end):
            self.unpriced.append(Bill(replace(self.start, input=None), usage, end.message.response_model))

    def _add(self, cost: Cost | None) -> None:
        self.cost = self.cost and cost and self.cost + cost

    def _close_turn(self) -> None:
        if self.turn:
            self.earlier, self.shortened = self.transcript, self.shortened and self.compacted
        self.end, self.results, self.started = None, [], set()
