"""A cap on what streams may spend.

Before a request is sent, its input is charged and room for its answer is reserved. As the answer arrives, the
reservation turns into spending, and at the end the reported usage replaces the estimate.
"""

from collections import defaultdict
from decimal import Decimal, InvalidOperation
from functools import partial
from math import inf
from typing import Any

from msgspec.structs import replace

from rxllm.catalog import prices
from rxllm.catalog.pricing import OwnRates, cost_of
from rxllm.operators.limiting.limiter import Limiter, Verdict
from rxllm.operators.limiting.metering import Metering
from rxllm.operators.limiting.request import ZERO, Request
from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.store import LimitStore
from rxllm.protocol.usage import Dollars, Usage
from rxllm.protocol.usage import dollars as to_decimal
from rxllm.runtime.flow import Stop
from rxllm.runtime.iterables import Pulling
from rxllm.runtime.loops import running_loop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stage import Staged
from rxllm.runtime.stream import Operator, operator

_TEMPLATE_TOKENS = 10  # a server wraps the messages in some tokens of its own
_SPENT = Stop("budget")

# The output tokens to reserve for a request with no `max_tokens`.
_BEFORE_ANY_ANSWER = 32_768
_AT_LEAST = 4096


class _Answers:
    """The lengths, in tokens, of one model's answers so far."""

    def __init__(self) -> None:
        self.finished = self.shortest = self.longest = 0

    def note(self, tokens: int, end: StepEnd | None) -> None:
        self.longest = max(self.longest, tokens)
        if end and end.status in ("completed", "incomplete"):
            self.shortest = min(self.shortest, tokens) if self.finished else tokens
            self.finished += 1

    @property
    def to_reserve(self) -> int:
        return max(2 * self.longest, _AT_LEAST if self.finished else _BEFORE_ANY_ANSWER)

    @property
    def likely_least(self) -> int:
        """The fewest tokens to expect. It is 0 until two answers have finished: one is too few to go by."""
        return self.shortest if self.finished > 1 else 0


class Budget(Limiter):
    """An allowance, in dollars or in tokens, that any number of streams on any threads may share.

    Args:
        dollars: The cap in dollars.
        tokens: The cap in tokens, input and output together. Give this or `dollars`.
        rates: Your own prices, as for `accumulate_cost`.
        store: Where workers share the budget. What was spent stays there for ever.
        key: The budget's name in `store`.

    Example:
        ```python
        from rxllm import Budget, sinks, sources
        from rxllm import operators as ops

        budget = Budget(tokens=10_000)
        await sources.chat(sources.fake("Hello."), "Hi").pipe(ops.budget(budget), sinks.result())
        print(budget.spent, budget.remaining)
        ```
    """

    _rank = 1

    spec_options = ("dollars", "tokens", "rates")

    def __init__(
        self,
        *,
        dollars: Dollars | None = None,
        tokens: int | None = None,
        rates: OwnRates = None,
        store: LimitStore | None = None,
        key: str | None = None,
    ) -> None:
        if (dollars is None) == (tokens is None):
            raise MisuseError("A Budget is in dollars or in tokens: give one of the two.")
        self.unit, amount = ("tokens", tokens) if dollars is None else ("dollars", dollars)
        try:
            self.limit = to_decimal(amount or 0)
        except InvalidOperation:
            raise MisuseError(f"A Budget cannot be {amount!r} {self.unit}.") from None
        if not self.limit.is_finite() or self.limit < 0:
            raise MisuseError(f"A Budget cannot be {self.limit} {self.unit}.")
        super().__init__(store, key, f"budget:{self.unit}")
        self.rates = rates
        self._answers: defaultdict[str | None, _Answers] = defaultdict(_Answers)  # by model

    @property
    def spent(self) -> Decimal:
        """Settled amounts, and estimates for running steps. With a store, as of its last use or `refresh`."""
        return self._counters.get("spent", ZERO)

    @property
    def remaining(self) -> Decimal:
        """What is not yet spent, whether or not it is reserved."""
        return max(self.limit - self.spent, ZERO)

    @property
    def exhausted(self) -> bool:
        """Whether all of it is spent."""
        return self.spent >= self.limit

    async def refresh(self) -> None:
        """Brings `spent` up to date with the other workers. Raises `StreamError` if the store fails."""
        if self.store is not None and (failure := await self._flush()):
            raise StreamError(failure)

    def __repr__(self) -> str:
        return f"Budget({self.spent} of {self.limit} {self.unit} spent)"

    def _amount(self, usage: Usage, start: StepStart, response_model: str | None = None) -> Decimal:
        if self.unit == "tokens":
            return Decimal(usage.total_tokens)
        if cost := cost_of(usage, start, self.rates, response_model):
            return cost.total
        raise MisuseError(
            f"No price is known for {start.model}, so a Budget in dollars cannot hold it. "
            "Give `rates` to the Budget or the Model, or count tokens."
        )

    def _with_output(self, request: Request, tokens: int) -> Decimal:
        return self._amount(replace(request.input, output_tokens=tokens), request.start)

    def _prepare(self, request: Request) -> None:
        if request.state == "new":
            request.input_amount = self._amount(request.input, request.start)
        tokens = request.max_tokens or self._answers[request.start.model].to_reserve
        if tokens != request.expected_output:
            request.expected_output = tokens
            request.expected = self._with_output(request, tokens + _TEMPLATE_TOKENS)

    def _judge(self, request: Request, reserved: Decimal, ahead: list[Decimal]) -> Verdict:
        left, promised = self.limit - self.spent, sum(ahead, reserved)
        if request.input_amount >= left:
            return _SPENT
        if request.expected <= max(left - promised, ZERO):
            return 0
        if promised:
            return inf  # it waits until the others have given back what they do not use
        # No other request is running, so it gets what is left, unless even a short answer would not fit.
        least = min(self._answers[request.start.model].likely_least, request.expected_output)
        return 0 if self._with_output(request, least) <= left else _SPENT

    def _start(self, request: Request) -> None:
        self._spend(request, request.input_amount)
        self._cut_if_spent()

    def _charge(self, request: Request, usage: Usage | None, end: StepEnd | None) -> None:
        # A step's end is reported twice: by its step.end event, and by the request itself.
        if request.has_ended and usage is request.usage:
            return
        response_model = end.message.response_model if end else None
        amount = self._amount(usage, request.start, response_model) if usage else ZERO
        if usage and not request.has_ended:
            self._answers[request.start.model].note(usage.output_tokens or 0, end)
        if amount > request.expected:  # it has outgrown its reservation, and may go on for as long again
            request.expected = 2 * amount
        request.usage, request.has_ended = usage, end is not None
        self._spend(request, amount)
        self._cut_if_spent()

    def _spend(self, request: Request, amount: Decimal) -> None:
        self._count("spent", amount - request.charged)
        request.charged = amount
        self._reserve(request, request.expected - amount)

    def _review(self) -> None:
        # A stalled stream reserves nothing: its consumer may be waiting for another request on this budget.
        for request in self._running:
            self._reserve(request, ZERO if request.is_stalled else request.expected - request.charged)
        self._cut_if_spent()

    def _cut_if_spent(self) -> None:
        if self.spent >= self.limit:
            self._cut_running(_SPENT)

    def _cut_running(self, stop: Stop) -> None:
        for request in tuple(self._running):
            if not request.has_ended:
                request.stop(stop)


@in_specs("operator", "allowance")
def budget(allowance: Budget) -> Operator[Event, Event]:
    """Charges a stream to a `Budget`, with its retries, summaries, sub-agents and its tools' requests.

    A request that fits only without the others' reservations waits for them. One that does not fit at all is
    refused before it is sent, and running steps are cut once everything is spent. Both end as `cancelled`,
    with the reason "budget". An answer from the cache is free.

    Args:
        allowance: The budget to charge.

    Example:
        ```python
        from rxllm import Budget, sinks, sources
        from rxllm import operators as ops

        answer = sources.chat(sources.fake("Hello."), "A prompt that is too long for this budget.")
        end = await answer.pipe(ops.budget(Budget(tokens=5)), sinks.result())
        assert (end.status, end.reason, end.sent) == ("cancelled", "budget", False)
        ```
    """
    if not isinstance(allowance, Budget):
        raise MisuseError(f"budget takes Budget(dollars=...) or Budget(tokens=...), not {allowance!r}.")
    return operator(lambda: _Spending(allowance))


class _Spending(Metering):
    follows_output = True

    def __init__(self, allowance: Budget) -> None:
        super().__init__(allowance)
        self._budget = allowance

    def begin(self) -> None:
        if self._budget.unit == "dollars" and not prices.loaded() and running_loop():
            # The price must be known before the request goes out.
            self.flow.spawn(load_prices()).add_done_callback(lambda _: self.guarded(self.begin))
            return
        if self._budget.exhausted and self.source and _reads_an_iterator(self.source):
            self.stop(_SPENT)
        super().begin()


def _reads_an_iterator(source: Staged[Any]) -> bool:
    """Whether the chain begins with an iterator, such as an SDK's stream.

    Its first read may send a request, and no gate could refuse that. So it must be stopped beforehand.
    """
    while source._source is not None:
        source = source._source
    stage = source._stage.func if isinstance(source._stage, partial) else source._stage
    return isinstance(stage, type) and issubclass(stage, Pulling)
