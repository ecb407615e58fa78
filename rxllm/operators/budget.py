from decimal import Decimal
from functools import partial
from threading import Lock

from msgspec.structs import replace

from rxllm.catalog import prices
from rxllm.catalog.pricing import OwnRates, cost_of
from rxllm.operators.misuse import after_compare
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Delta, Event, Labelled, StepEnd, StepStart, UsageUpdate
from rxllm.protocol.tokens import billed_usage, estimated_usage
from rxllm.protocol.usage import Dollars, Usage
from rxllm.protocol.usage import dollars as to_decimal
from rxllm.runtime.flow import Stop
from rxllm.runtime.loops import running_loop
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
            self.spent += amount * fits
        return fits

    def _charge(self, amount: Decimal) -> None:
        with self._lock:
            before, self.spent = self.exhausted, self.spent + amount
            running = tuple(self._spenders) if self.exhausted and not before else ()
        for spender in running:
            spender.halt()


def budget(allowance: Budget) -> Operator[Event, Event]:
    """Charges the stream to a `Budget`. Once that is spent, steps end as `cancelled`, with reason "budget".

    A step is charged by estimate while it runs, and settled from its reported usage. One whose input alone
    would not fit is refused before its request is sent.
    """
    if not isinstance(allowance, Budget):
        raise MisuseError(f"budget takes Budget(dollars=...) or Budget(tokens=...), not {allowance!r}.")
    return operator(lambda: _Spending(allowance))


class _Spending(Stopping):
    watches_events = True

    def __init__(self, allowance: Budget) -> None:
        self._budget = allowance
        self._start = StepStart()
        self._charged = Decimal(0)
        self._usage = Usage()
        self._characters = self._estimated_at = 0
        self._between_steps = False

    def begin(self) -> None:
        allowance = self._budget
        if allowance.unit == "dollars" and not prices.loaded() and (loop := running_loop()):
            # The price must be known before the request goes out.
            loop.run_in_executor(None, prices.load).add_done_callback(lambda _: self.guarded(self.begin))
            return
        allowance._spenders.add(self)
        self.on_close(partial(allowance._spenders.discard, self))
        if allowance.exhausted:
            self.upstream.request_stop(Stop(_REASON))
        super().begin()

    def halt(self) -> None:
        self.stop(Stop(_REASON, gentle=self._between_steps))  # tools that are running cost no tokens

    def step_started(self, start: StepStart) -> None:
        self._start, self._between_steps = start, False
        self._characters = self._estimated_at = 0
        self._usage = estimated_usage(start, None, 0)
        if start.model is None and start.purpose == "compaction":  # no request lies behind it
            return
        try:
            amount = self._budget._amount(self._usage, start)
        except MisuseError as error:
            self.fail(error)
            return
        if self._budget._reserve(amount):
            self._charged = amount
        else:
            self.stop(Stop(_REASON))

    def saw(self, event: Event) -> None:
        if isinstance(event, Delta):
            self._characters += len(event.delta)
            if self._characters - self._estimated_at < _ESTIMATE_EVERY:
                return
        elif type(event) is UsageUpdate:
            self._usage = replace(
                event.usage, input_tokens=event.usage.input_tokens or self._usage.input_tokens
            )
        else:
            if isinstance(event, Labelled):
                self.fail(after_compare("budget"))
            return
        self._estimated_at = self._characters
        self._settle(
            self._budget._amount(estimated_usage(self._start, self._usage, self._characters), self._start)
        )

    def step_ended(self, end: StepEnd) -> StepEnd:
        self._between_steps = True
        usage = billed_usage(self._start, end)
        self._settle(
            self._budget._amount(usage, self._start, end.message.response_model) if usage else Decimal(0)
        )
        self._charged = Decimal(0)
        if self._budget.exhausted:
            self.halt()
        return end

    def _settle(self, amount: Decimal) -> None:
        change, self._charged = amount - self._charged, amount
        self._budget._charge(change)
