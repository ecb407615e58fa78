from decimal import Decimal

from msgspec.structs import replace

from rxllm.operators.pricing import OwnRates, cost_of, load_prices_ahead, own_rates
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.usage import Cost
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator

_ZERO = Decimal(0)
_NOTHING = Cost(total=_ZERO, input=_ZERO, output=_ZERO, cache_read=_ZERO, cache_write=_ZERO)


def accumulate_cost(rates: OwnRates = None) -> Operator[Event, Event]:
    """Sets `cost` and a running `total_cost` on each `step.end`, failed attempts included.

    `rates` are your own, for every model or by model name. A cost that the provider reports wins.
    """
    return operator(lambda: _Costing(rates))


class _Costing(Stage[Event, Event]):
    def __init__(self, rates: OwnRates) -> None:
        self._rates = rates
        self._start = StepStart()
        self._total: Cost | None = _NOTHING

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            event = self._costed(event)
        elif type(event) is StepStart:
            self._start = event
            if not own_rates(event, self._rates):
                load_prices_ahead(self)
        self.emit(event)

    def _costed(self, end: StepEnd) -> StepEnd:
        cost = None
        if usage := billed_usage(self._start, end):
            cost = cost_of(usage, self._start, self._rates, end.message.response_model)
            self._total = self._total and cost and self._total + cost
        return replace(end, cost=cost, total_cost=self._total)
