from decimal import Decimal

from msgspec.structs import replace

from rxllm.catalog.pricing import OwnRates, cost_of, own_rates
from rxllm.operators.misuse import after_compare
from rxllm.protocol.events import Event, Labelled, StepEnd, StepStart
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.usage import Cost
from rxllm.runtime.prices import load_prices_ahead
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator

_ZERO = Decimal(0)
_NOTHING = Cost(total=_ZERO, input=_ZERO, output=_ZERO, cache_read=_ZERO, cache_write=_ZERO)


def accumulate_cost(rates: OwnRates = None) -> Operator[Event, Event]:
    """Sets `cost` and a running `total_cost` on each `step.end`, failed attempts included.

    `rates` are your own, for every model or by model name. A cost that the provider reports wins.
    """
    return operator(lambda: _Costing(rates))


class RunningCost:
    """Adds up steps. One that is only noted is priced when the total is asked for."""

    def __init__(self, rates: OwnRates = None) -> None:
        self._rates = rates
        self._total: Cost | None = _NOTHING
        self._noted: list[tuple[StepStart, StepEnd]] = []

    def add(self, start: StepStart, end: StepEnd, known: Cost | None = None) -> Cost | None:
        usage = billed_usage(start, end)
        if usage is None:
            return None
        cost = known or cost_of(usage, start, self._rates, end.message.response_model)
        self._total = self._total and cost and self._total + cost
        return cost

    def note(self, start: StepStart, end: StepEnd) -> None:
        # The usage is settled now, so that no step's input is kept alive.
        self._noted.append((replace(start, input=None), replace(end, usage=billed_usage(start, end))))

    def total(self) -> Cost | None:
        for start, end in self._noted:
            self.add(start, end, end.cost)
        self._noted.clear()
        return self._total


class _Costing(Stage[Event, Event]):
    passes_deltas = True

    def __init__(self, rates: OwnRates) -> None:
        self._rates = rates
        self._start = StepStart()
        self._running = RunningCost(rates)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            event = replace(
                event, cost=self._running.add(self._start, event), total_cost=self._running.total()
            )
        elif type(event) is StepStart:
            self._start = event
            if not own_rates(event, self._rates):
                load_prices_ahead(self)
        elif isinstance(event, Labelled):
            self.fail(after_compare("accumulate_cost"))
        self.emit(event)
