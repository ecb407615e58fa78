from decimal import Decimal
from functools import partial
from threading import Lock

from msgspec.structs import replace

from rxllm.catalog import prices
from rxllm.catalog.pricing import OwnRates, cost_of
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Delta, Event, StepEnd, StepStart, UsageUpdate, innermost
from rxllm.protocol.tokens import billed_usage, estimated_usage
from rxllm.protocol.usage import Dollars, Usage
from rxllm.protocol.usage import dollars as to_decimal
from rxllm.runtime.flow import Stop
from rxllm.runtime.loops import running_loop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stream import Operator, operator

_REASON = "budget"
_ESTIMATE_EVERY = 32  # characters of output


class Budget:
    """An allowance, in dollars or in tokens, that any number of streams on any threads may share.

    `rates` are your own prices, as for `accumulate_cost`.
    """

    def __init__(
        self, *, dollars: Dollars | None = None, tokens: int | None = None, rates: OwnRates = None
    ) -> None:
        if (dollars is None) == (tokens is None):
            raise MisuseError("A Budget is in dollars or in tokens: give one of the two.")
        self.unit = "tokens" if dollars is None else "dollars"
        self.limit = to_decimal((tokens if dollars is None else dollars) or 0)
        if not self.limit.is_finite() or self.limit < 0:
            raise MisuseError(f"A Budget cannot be {self.limit} {self.unit}.")
        self.rates = rates
        self.spent = Decimal(0)  # settled amounts, and the estimates for steps that are running
        self._lock = Lock()
        self._spenders: set[_Spending] = set()

    @property
    def remaining(self) -> Decimal:
        return max(self.limit - self.spent, Decimal(0))

    @property
    def exhausted(self) -> bool:
        return self.spent >= self.limit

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

    def _reserve(self, amount: Decimal) -> bool:
        with self._lock:
            fits = self.spent + amount < self.limit
            if fits:
                self.spent += amount
        return fits

    def _charge(self, amount: Decimal) -> None:
        with self._lock:
            before, self.spent = self.exhausted, self.spent + amount
            running = tuple(self._spenders) if self.exhausted and not before else ()
        for spender in running:
            spender.halt()


@in_specs("operator", "allowance")
def budget(allowance: Budget) -> Operator[Event, Event]:
    """Charges the stream to a `Budget`. Once that is spent, steps end as `cancelled`, with reason "budget".

    A step is charged by estimate while it runs, and settled from its reported usage. One whose input alone
    would not fit is refused before its request is sent.
    """
    if not isinstance(allowance, Budget):
        raise MisuseError(f"budget takes Budget(dollars=...) or Budget(tokens=...), not {allowance!r}.")
    return operator(lambda: _Spending(allowance))


class _Step:
    """What one running step has been charged so far."""

    def __init__(self, start: StepStart) -> None:
        self.start, self.usage = start, estimated_usage(start, None, 0)
        self.charged = Decimal(0)
        self.characters = self.estimated_at = 0


class _Spending(Stopping):
    def __init__(self, allowance: Budget) -> None:
        self._budget = allowance
        self._steps: dict[tuple[str, ...], _Step] = {}  # by lane

    def begin(self) -> None:
        allowance = self._budget
        if allowance.unit == "dollars" and not prices.loaded() and running_loop():
            # The price must be known before the request goes out.
            self.flow.spawn(load_prices()).add_done_callback(lambda _: self.guarded(self.begin))
            return
        allowance._spenders.add(self)
        self.on_close(partial(allowance._spenders.discard, self))
        if allowance.exhausted:
            self.stop(Stop(_REASON))
        super().begin()

    def halt(self) -> None:
        self.stop(Stop(_REASON, gentle=not self._steps))  # tools that are running cost no tokens

    def on_next(self, item: Event) -> None:
        lane, event = innermost(item)
        if type(event) is StepStart:
            self.guarded(partial(self._start_step, lane, event))
        elif type(event) is StepEnd and (step := self._steps.pop(lane, None)):
            self._settle(step, billed_usage(step.start, event), event.message.response_model)
            if self._budget.exhausted:
                self.halt()
        super().on_next(item)
        if step := self._steps.get(lane):
            self._estimate(step, event)

    def _start_step(self, lane: tuple[str, ...], start: StepStart) -> None:
        if start.model is None and start.purpose == "compaction":  # no request lies behind it
            return
        step = _Step(start)
        amount = self._budget._amount(step.usage, start)
        self._steps[lane] = step
        if self._budget._reserve(amount):
            step.charged = amount
        else:
            self.stop(Stop(_REASON))

    def _estimate(self, step: _Step, event: Event) -> None:
        if isinstance(event, Delta):
            step.characters += len(event.delta)
        elif type(event) is UsageUpdate:
            step.usage = replace(
                event.usage, input_tokens=event.usage.input_tokens or step.usage.input_tokens
            )
        if type(event) is UsageUpdate or step.characters - step.estimated_at >= _ESTIMATE_EVERY:
            step.estimated_at = step.characters
            self._settle(step, estimated_usage(step.start, step.usage, step.characters))

    def _settle(self, step: _Step, usage: Usage | None, response_model: str | None = None) -> None:
        amount = self._budget._amount(usage, step.start, response_model) if usage else Decimal(0)
        change, step.charged = amount - step.charged, amount
        self._budget._charge(change)
