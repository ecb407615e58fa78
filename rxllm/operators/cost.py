from msgspec.structs import replace

from rxllm.catalog.pricing import OwnRates, cost_of, own_rates
from rxllm.protocol.events import Bill, Event, LoopEnd, StepEnd, StepStart, ToolEnd, innermost, with_innermost
from rxllm.protocol.run_state import NO_COST, bill_of
from rxllm.protocol.usage import Cost
from rxllm.runtime.naming import in_specs
from rxllm.runtime.prices import load_prices_ahead
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


@in_specs("operator", "rates")
def accumulate_cost(rates: OwnRates = None) -> Operator[Event, Event]:
    """Sets `cost` and a running `total_cost` on each `step.end`, failed attempts included.

    A cost that the provider reports is used as it is. If a model's price is unknown, both are `None`.

    Args:
        rates: Your own prices: one `Rates` for every model, or a dict of them by model name.

    Example:
        ```python
        from rxllm import Rates, operators as ops, sinks, sources

        answer = sources.chat(sources.fake("At noon."), "When?")
        end = await answer.pipe(ops.accumulate_cost(Rates(input=3, output=15)), sinks.result())
        print(end.cost, end.total_cost)
        ```
    """
    return operator(lambda: _Costing(rates))


class _Costing(Stage[Event, Event]):
    """A nested stream has a total of its own, and counts toward that of each stream around it."""

    passes_deltas = True

    def __init__(self, rates: OwnRates) -> None:
        self._rates = rates
        self._starts: dict[tuple[str, ...], StepStart] = {}
        self._totals: dict[tuple[str, ...], Cost | None] = {}

    def on_next(self, item: Event) -> None:
        lane, event = innermost(item)
        if type(event) is StepEnd:
            bill = bill_of(self._starts.pop(lane, StepStart()), event)
            cost = self._add(lane, bill) if bill else None
            item = with_innermost(item, replace(event, cost=cost, total_cost=self._totals.get(lane, NO_COST)))
        elif type(event) is ToolEnd:
            for bill in event.bills:
                self._add(lane, bill)
        elif type(event) is LoopEnd:
            item = with_innermost(item, replace(event, total_cost=self._totals.get(lane, NO_COST)))
        elif type(event) is StepStart:
            self._starts[lane] = event
            if not own_rates(event, self._rates):
                load_prices_ahead(self)
        self.emit(item)

    def _add(self, lane: tuple[str, ...], bill: Bill) -> Cost | None:
        cost = cost_of(bill.usage, bill.start, self._rates, bill.response_model)
        for depth in range(len(lane) + 1):
            total = self._totals.get(lane[:depth], NO_COST)
            self._totals[lane[:depth]] = None if total is None or cost is None else total + cost
        return cost
