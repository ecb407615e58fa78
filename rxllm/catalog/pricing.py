"""The cost and the context window of a step: the user's own figures, or else the price list's."""

from collections.abc import Mapping
from functools import reduce
from operator import add

from msgspec.structs import asdict, replace

from rxllm.catalog import prices
from rxllm.protocol.events import Bill, StepStart
from rxllm.protocol.usage import Cost, Rates, Usage

OwnRates = Rates | Mapping[str, Rates] | None


def model_id(start: StepStart) -> str | None:
    """The step's model without its provider."""
    return start.model and start.model.removeprefix(f"{start.provider}/")


def own_rates(start: StepStart, given: OwnRates) -> Rates | None:
    """The user's rates for the step: those that were `given`, or else those of its `Model`."""
    if given is None or isinstance(given, Rates):
        return given or start.rates
    return given.get(start.model or "") or given.get(model_id(start) or "") or start.rates


def rates_of(start: StepStart, response_model: str | None = None, tier: str | None = None) -> Rates | None:
    """The price list's current rates for the step's model, at a service tier."""
    return prices.rates(start.price_id or start.provider, response_model, model_id(start), service_tier=tier)


def cost_of(
    usage: Usage, start: StepStart, given: OwnRates, response_model: str | None = None
) -> Cost | None:
    """The cost that the provider reported, or else the cost at the rates. `None` if neither is known."""
    if usage.requests:  # their sum could reach a tier that none of them did, and would pay one fee
        costs = [cost for each in usage.requests if (cost := cost_of(each, start, given, response_model))]
        return reduce(add, costs) if len(costs) == len(usage.requests) else None
    computed = _at_rates(usage, start, given, response_model)
    reported = usage.reported_cost
    if reported is None:
        return computed
    if usage.estimated:  # the report came before the end, so it is only a floor
        return computed if computed and computed.total >= reported else Cost(total=reported, estimated=True)
    # Parts that do not add up to what the provider charged would be wrong.
    if computed and computed.total == reported:
        return replace(computed, estimated=False)
    return Cost(total=reported)


def _at_rates(usage: Usage, start: StepStart, given: OwnRates, response_model: str | None) -> Cost | None:
    rates = own_rates(start, given) or rates_of(start, response_model, usage.service_tier)
    if rates is None:
        return None
    if not usage.advisors:
        return rates.cost(usage)
    cost = rates.cost(_without_advisors(usage))
    for advisor in usage.advisors:
        name = f"{start.provider}/{advisor.model}" if start.provider else advisor.model
        # The rates of a `Model` are for that model alone.
        known = _at_rates(advisor, replace(start, model=name, rates=None), given, None)
        cost += known or rates.cost(replace(advisor, estimated=True))
    return cost


def _without_advisors(usage: Usage) -> Usage:
    shared = asdict(reduce(add, usage.advisors))
    own = {
        name: max((getattr(usage, name) or 0) - count, 0)
        for name, count in shared.items()
        if count and name.endswith("_tokens")
    }
    return replace(usage, **own)


def context_window_of(start: StepStart, response_model: str | None = None) -> int | None:
    """The window of the step's `Model`, or else the price list's."""
    return start.context_window or prices.context_window(
        start.price_id or start.provider, model_id(start), response_model
    )


def price_bill(bill: Bill) -> Cost | None:
    return cost_of(bill.usage, bill.start, None, bill.response_model)
